"""Decides who is calling, before a request's body is read."""

import inspect
import logging
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

from aiohttp import hdrs, web

from ..._util.urls import is_loopback_url
from ...auth import Authenticator, Public, ScopeError, TokenError, TokenValidator
from ...auth.bearer import bearer_token
from ...auth.caller import ANONYMOUS, Caller
from ...auth.loopback import is_local_caller, looks_foreign
from ...protocol.errors import HttpRefusal, TransportError, UsageError
from ...protocol.jsonrpc import write_error
from ..capabilities import challenge

logger = logging.getLogger("a2a_aio.server")

_WAYS_TO_OPEN = "give it a validator as `auth=`, or `auth=Public()` to let anyone call"
_LOCAL_ONLY = (
    "this agent serves only direct loopback callers, and on Linux only those of its own user or "
    f"root; to open it up, {_WAYS_TO_OPEN}"
)


_HTTP_ERRORS: dict[int, type[web.HTTPException]] = {
    401: web.HTTPUnauthorized,
    403: web.HTTPForbidden,
    503: web.HTTPServiceUnavailable,
}


# Says whether a request is from our own user, given the origins whose pages may call.
LocalCheck = Callable[[Any, Collection[str]], bool]


def _is_local(check: LocalCheck, request: Any, origins: Collection[str] = ()) -> bool:
    try:
        return check(request, origins)
    except OSError as error:
        # Not a 403, since the cause may pass: the process may only be out of file descriptors.
        logger.error("Neither netlink nor /proc/net/tcp says which user is calling: %s", error)
        message = f"this agent cannot tell which user is calling; if that lasts, {_WAYS_TO_OPEN}"
        raise HttpRefusal(503, message, {"Retry-After": "5"}) from None


class Gate:
    def __init__(
        self, auth: Authenticator | Public | None, urls: list[str], origins: Collection[str]
    ) -> None:
        is_function = callable(auth) and not isinstance(auth, type)
        if not (is_function or isinstance(auth, Public | None)):
            raise UsageError("`auth` takes a validator, an async function or `Public()`")
        for url in urls:
            if auth is None and not is_loopback_url(url):
                raise UsageError(
                    f"an agent with no `auth` serves only loopback callers, so no one could reach "
                    f"it at {url}; {_WAYS_TO_OPEN}"
                )
        if auth is None and "*" in origins:
            raise UsageError(f"`cors` would let any web page call this agent; {_WAYS_TO_OPEN}")
        self._origins = origins
        # An authenticator may let strangers in as anonymous, just as `Public()` does.
        self.is_open = auth is not None
        self.is_public = isinstance(auth, Public)
        self.validator = auth if isinstance(auth, TokenValidator) else None
        self._authenticator = None if isinstance(auth, Public) else auth
        self._excuses_loopback = False

    def open(self) -> None:
        setting = os.environ.get("A2A_AUTH_REQUIRED", "").strip().lower()
        self._excuses_loopback = setting in ("false", "0", "no", "off")
        if self._excuses_loopback and self._authenticator:
            logger.warning(
                "A2A_AUTH_REQUIRED is false: direct loopback callers get in with no token"
            )

    async def close(self) -> None:
        if self.validator:
            await self.validator.close()

    async def admit(self, request: web.Request, check: LocalCheck = is_local_caller) -> Caller:
        """Raises `HttpRefusal`, or an HTTP error from the user's own function."""
        if self._authenticator is None:
            if self.is_open or _is_local(check, request, self._origins):
                return ANONYMOUS
            raise HttpRefusal(403, _LOCAL_ONLY)
        try:
            pending = self._authenticator(request)
            if not inspect.isawaitable(pending):
                raise UsageError("the function given as `auth` must be `async def`")
            caller = await pending
            if isinstance(caller, Caller):
                return caller
            if caller is not None:
                raise UsageError("the function given as `auth` must return a Caller or None")
        except web.HTTPException:
            raise
        except Exception as error:
            raise self._refusal_for(error) from None
        has_credentials = hdrs.AUTHORIZATION in request.headers
        if self._excuses_loopback and not has_credentials and _is_local(check, request):
            return ANONYMOUS
        raise self._refusal_of_strangers()

    async def admit_grpc(self, request: Any) -> Caller:
        """Takes what the gRPC binding has in place of aiohttp's request."""
        try:
            return await self.admit(request, type(request).is_local)
        except web.HTTPException as refusal:
            status = refusal.status if refusal.status in (401, 429, 503) else 403
            names = hdrs.RETRY_AFTER, hdrs.WWW_AUTHENTICATE
            kept = {str(name): refusal.headers[name] for name in names if name in refusal.headers}
            raise HttpRefusal(status, refusal.reason, kept) from None

    async def _admit_by_headers(self, headers: Mapping[str, str]) -> Caller:
        validator = self.validator
        # A subclass with a `__call__` of its own may check more of a request than its token.
        if validator is None or type(validator).__call__ is not TokenValidator.__call__:
            raise UsageError("this agent's `auth` reads requests, so pass `request=` or `caller=`")
        token = bearer_token(headers.get(hdrs.AUTHORIZATION, ""))
        if token is None:
            raise self._refusal_of_strangers()
        try:
            return await validator.validate(token)
        except web.HTTPException:
            raise
        except Exception as error:
            raise self._refusal_for(error) from None

    def _refusal_of_strangers(self) -> HttpRefusal:
        needed = "a bearer token" if self.validator else "credentials"
        return challenge(401, f"this agent needs {needed}")

    def _refusal_for(self, error: Exception) -> HttpRefusal:
        reason = str(error)
        if isinstance(error, ScopeError):
            scope = " ".join(self.validator.required_scopes) if self.validator else ""
            details = {"error": "insufficient_scope", "error_description": reason, "scope": scope}
            return challenge(403, reason, **details)
        if isinstance(error, TokenError):
            details = {"error": "invalid_token", "error_description": reason}
            return challenge(401, reason, **details)
        is_outage = isinstance(error, TransportError)
        logger.error("A caller could not be checked: %s", error, exc_info=not is_outage and error)
        return HttpRefusal(503, "credentials cannot be checked just now", {"Retry-After": "5"})

    async def admit_embedded(
        self,
        request: web.Request | None,
        caller: Caller | None,
        headers: Mapping[str, str] | None = None,
    ) -> Caller:
        """For a route of the user's own, which may have found out the caller itself.

        `headers`, which must ignore case, stand in for the request of another web framework.
        """
        if caller is not None:
            if not isinstance(caller, Caller) or (self._authenticator and caller.is_anonymous):
                raise UsageError("`caller` must be a Caller, with a subject if there is `auth`")
            return caller
        try:
            if request is not None:
                return await self.admit(request)
            if self._authenticator and headers is not None:
                return await self._admit_by_headers(headers)
            if headers and not self.is_open and looks_foreign(headers, self._origins):
                raise HttpRefusal(403, _LOCAL_ONLY)
        except HttpRefusal as refusal:
            raise _HTTP_ERRORS[refusal.http_status](
                text=write_error(None, refusal).decode(),
                content_type="application/json",
                headers=refusal.headers,
            ) from None
        if self._authenticator:
            raise UsageError("this agent has `auth`, so pass `request=`, `headers=` or `caller=`")
        return ANONYMOUS
