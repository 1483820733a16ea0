"""Which bearer token a request carries, and whether it is worth sending."""

import re
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import aiohttp
from yarl import URL

from ...auth import ClientCredentials, TokenError, TokenValidator
from ...auth.bearer import bearer_token
from ...auth.caller import User
from ...auth.credentials import expiry_of
from ...auth.fetching import lending
from ...protocol.card import AgentCard
from ...protocol.errors import TransportError, UsageError

_SCOPES_ASKED = re.compile(r'error="insufficient_scope".*\bscope="([^"]+)"')


@contextmanager
def _before_the_request() -> Iterator[None]:
    """Whatever another service has done, the agent has had no request to act on."""
    try:
        yield
    except TransportError as error:
        error.did_nothing = True
        raise


class Login:
    def __init__(
        self,
        credentials: ClientCredentials | None,
        validator: TokenValidator | None,
        trusts: Callable[[URL], bool],
        session: aiohttp.ClientSession | None,
    ) -> None:
        self.credentials = credentials
        self.get_card: Callable[[], Awaitable[AgentCard]] | None = None
        self._validator = validator
        self._trusts = trusts
        self._session = session
        self._from_card: tuple[URL, tuple[str, ...]] | None = None

    async def check(self, authorization: str) -> None:
        token = bearer_token(authorization)
        if token is None:
            return
        if self._validator:
            with _before_the_request(), lending(self._session):
                await self._validator.validate(token)
        if expiry_of(token) <= time.time():
            raise TokenError("the token has expired")

    async def authorization(self, user: User | None = None, refused: str = "") -> str:
        """From the client credentials. `refused` is the header that has just got a 401."""
        assert self.credentials is not None and self.get_card is not None
        with _before_the_request():
            if not (self.credentials.token_url or self._from_card):
                self._from_card = self._flow_in(await self.get_card())
            url, scopes = self._from_card or (None, ())
            with lending(self._session):
                credentials, spent = self.credentials, bearer_token(refused)
                if user:
                    return f"Bearer {await credentials._token_for(user, url, spent)}"
                return f"Bearer {await credentials.token(url, scopes, refused=spent)}"

    async def widened(self, challenge: str) -> str | None:
        """A token with the scopes that a 403 asks for, as a skill may, if they are ours to have.

        Only for scopes that came from the card. Those that the user has chosen stand.
        """
        asked = _SCOPES_ASKED.search(challenge)
        if not (asked and self._from_card and self.credentials) or self.credentials.scopes:
            return None
        url, scopes = self._from_card
        wider = tuple(dict.fromkeys([*scopes, *asked[1].split()]))
        with suppress(TokenError), _before_the_request(), lending(self._session):
            token = await self.credentials.token(url, wider)
            self._from_card = url, wider
            return f"Bearer {token}"
        return None

    def _flow_in(self, card: AgentCard) -> tuple[URL, tuple[str, ...]]:
        problem = "the agent's card names no token URL, so give the credentials a `token_url`"
        for name, scheme in card.security_schemes.items():
            oauth2 = scheme.oauth2_security_scheme
            flow = oauth2 and oauth2.flows.client_credentials
            if not (flow and flow.token_url):
                continue
            try:
                url = URL(flow.token_url).with_user(None)
                if self._trusts(url):
                    needs = (need.schemes.get(name) for need in card.security_requirements)
                    return url, next((tuple(scopes.items) for scopes in needs if scopes), ())
                problem = (
                    f"the agent's card would send the client's secret to {url.origin()}; give the "
                    "credentials a `token_url`, or add that origin to trusted_origins"
                )
            except ValueError:
                continue
        raise UsageError(problem)

    async def close(self) -> None:
        if self._validator:
            await self._validator.close()
