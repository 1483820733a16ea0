"""Asks an isA auth service about each token."""

from __future__ import annotations

from collections.abc import Iterable

import aiohttp

from ..protocol.caller import Caller
from ..protocol.errors import TransportError
from .bearer import TokenValidator, caller_from, first_claim
from .errors import TokenError
from .fetching import fetch_json, new_session, secure_url

_REFUSALS = (400, 401, 403, 422)


class AuthServiceValidator(TokenValidator):
    """Nothing is cached, so a token that the service revokes stops working at once."""

    def __init__(self, base_url: str, *, required_scopes: Iterable[str] | None = None) -> None:
        super().__init__(required_scopes)
        self._url = secure_url(base_url, "base_url") / "api/v1/auth/verify-token"
        self._session: aiohttp.ClientSession | None = None

    async def validate(self, token: str) -> Caller:
        if not (token and token.isascii()):
            raise TokenError("the token is not well-formed")
        self._session = self._session or new_session()
        question = {"token": token, "provider": "isa_user"}
        status, answer = await fetch_json(self._session, "POST", self._url, json=question)
        if status in _REFUSALS or (status == 200 and answer.get("valid") is False):
            raise TokenError("the auth service does not accept the token")
        if status != 200 or answer.get("valid") is not True:
            raise TransportError(f"the auth service answered HTTP {status}, with no verdict")
        subject = first_claim(answer, "user_id", "sub")
        tenant = first_claim(answer, "tenant_id", "organization_id")
        # It may echo the token, and claims reach handlers and their logs.
        claims = {name: value for name, value in answer.items() if value != token}
        # No issuer: moving the service to another address must not orphan anyone's tasks.
        caller = caller_from(claims, str(subject) if type(subject) is int else subject, "", tenant)
        return self._check_scopes(caller)

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()
