"""Asks an isA auth service about each token."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from .._util.sessions import LoopSessions
from .._util.urls import secure_url
from ..protocol.errors import TransportError
from .bearer import TokenValidator, caller_from, first_claim
from .caller import Caller
from .errors import TokenError
from .fetching import fetch_json, lent_session, new_session

_REFUSALS = (400, 401, 403, 422)
_JSON = {"Content-Type": "application/json"}


class AuthServiceValidator(TokenValidator):
    """Nothing is cached, so a token that the service revokes stops working at once."""

    def __init__(self, base_url: str, *, required_scopes: Iterable[str] | None = None) -> None:
        super().__init__(required_scopes)
        self._url = secure_url(base_url, "base_url") / "api/v1/auth/verify-token"
        self._sessions = LoopSessions(partial(new_session, self._url))
        self._asking = 0
        self._is_closing = False

    async def validate(self, token: str) -> Caller:
        if not (token and token.isascii()):
            raise TokenError("the token is not well-formed")
        status, answer = await self._ask({"token": token, "provider": "isa_user"})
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

    async def _ask(self, question: dict[str, str]) -> tuple[int, dict[str, Any]]:
        session = lent_session() or await self._sessions.get()
        self._asking += 1
        try:
            return await fetch_json(session, self._url, msgspec.json.encode(question), _JSON)
        finally:
            self._asking -= 1
            if self._is_closing:
                await self.close()

    async def close(self) -> None:
        # Others may share this validator, so the last question under way does the closing.
        self._is_closing = self._asking > 0
        if not self._is_closing:
            await self._sessions.close()
