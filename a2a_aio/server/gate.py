"""Decides who is calling, before a request's body is read."""

from __future__ import annotations

from aiohttp import web

from ..auth.access import Authenticator, Public
from ..auth.loopback import is_direct_loopback, is_loopback_url
from ..engine.context import Call
from ..protocol.caller import Caller
from ..protocol.errors import ProtocolError, UsageError
from ..protocol.jsonrpc import write_error

_WAYS_TO_OPEN = "give it a validator as `auth=`, or `auth=Public()` to let anyone call"
_ANONYMOUS_CALL = Call()
_REFUSED = -32000


def refusal(kind: type[web.HTTPException], message: str) -> web.HTTPException:
    body = write_error(None, ProtocolError(message, code=_REFUSED))
    return kind(text=body.decode(), content_type="application/json")


class Gate:
    def __init__(self, auth: Authenticator | Public | None, urls: list[str]) -> None:
        if isinstance(auth, type) or not (isinstance(auth, Public | None) or callable(auth)):
            raise UsageError("`auth` takes a validator, an async function or `Public()`")
        for url in urls:
            if auth is None and not is_loopback_url(url):
                raise UsageError(
                    f"an agent with no `auth` serves only loopback callers, so no one could reach "
                    f"it at {url}; {_WAYS_TO_OPEN}"
                )
        # An authenticator may let strangers in as anonymous, just as `Public()` does.
        self.is_open = auth is not None
        self._authenticator = None if isinstance(auth, Public) else auth

    async def admit(self, request: web.Request) -> Call:
        """Raises the HTTP error that refuses the request."""
        if self._authenticator:
            caller = await self._authenticator(request)
            if caller is None:
                raise refusal(web.HTTPUnauthorized, "this agent needs credentials")
            return Call(caller, caller.key)
        if self.is_open or is_direct_loopback(request):
            return _ANONYMOUS_CALL
        raise refusal(
            web.HTTPForbidden,
            f"this agent serves only direct loopback callers; to open it up, {_WAYS_TO_OPEN}",
        )

    async def admit_embedded(self, request: web.Request | None, caller: Caller | None) -> Call:
        """For a route of the user's own, which may have found out the caller itself."""
        if caller is not None:
            return Call(caller, caller.key)
        if request is not None:
            return await self.admit(request)
        if self._authenticator:
            raise UsageError("this agent has `auth`, so pass `request=` or `caller=`")
        return _ANONYMOUS_CALL
