"""What every validator of bearer tokens shares (RFC 6750)."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Self

from aiohttp import hdrs
lazy from aiohttp import web

from ..protocol.errors import UsageError
from .caller import Caller
from .claims import scopes_in
from .errors import ScopeError, TokenError

# RFC 6749, section 3.3. Scopes go into a header, so nothing else may.
_SCOPE = re.compile(r"[!#-\[\]-~]+")


def scope_names(scopes: Iterable[str] | None) -> tuple[str, ...]:
    names = tuple(scopes.split() if isinstance(scopes, str) else scopes or ())
    for name in names:
        if not (isinstance(name, str) and _SCOPE.fullmatch(name)):
            raise UsageError(f"{name!r} is not a scope: one has no spaces, quotes or backslashes")
    return names


def bearer_token(authorization: str) -> str | None:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def caller_from(claims: Mapping[str, Any], subject: Any, issuer: Any, tenant: Any) -> Caller:
    if not (isinstance(subject, str) and subject.strip()):
        raise TokenError("the token names no subject")
    # A tenant that cannot be read must not fall together with having none.
    if not (isinstance(issuer, str | None) and type(tenant) in (str, int, type(None))):
        raise TokenError("the token's issuer or tenant is not a string")
    tenant = "" if tenant is None else str(tenant)
    act = claims.get("act")
    actor = str(act.get("sub") or "") if isinstance(act, Mapping) else ""
    try:
        f"{subject}{issuer}{tenant}{actor}".encode()
    except UnicodeEncodeError:
        raise TokenError("the token's identity is not valid text") from None
    return Caller(subject, issuer or "", tenant, scopes_in(claims), claims, actor)


def first_claim(claims: Mapping[str, Any], *names: str) -> Any:
    return next((claims[name] for name in names if claims.get(name) not in (None, "")), None)


class TokenValidator(ABC):
    """Give one to a server as `auth=`, or to a client as `token_validator=`."""

    bearer_format: str | None = None

    def __init__(self, required_scopes: Iterable[str] | None) -> None:
        self.required_scopes = scope_names(required_scopes)

    async def __call__(self, request: web.Request) -> Caller | None:
        """None if the request has no bearer token."""
        token = bearer_token(request.headers.get(hdrs.AUTHORIZATION, ""))
        return None if token is None else await self.validate(token)

    @abstractmethod
    async def validate(self, token: str) -> Caller:
        """Raises `TokenError`, or `TransportError` if it cannot tell just now."""

    @abstractmethod
    async def close(self) -> None:
        """Lets go of connections. A server does this as it stops; later use opens new ones."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def _check_scopes(self, caller: Caller) -> Caller:
        if missing := [name for name in self.required_scopes if name not in caller.scopes]:
            raise ScopeError(f"the token lacks the scope {' '.join(missing)}")
        return caller
