"""Keeps track of where one agent is, and of what its card says."""

import asyncio
from functools import partial

from .._util.urls import shown, under
from ..protocol.card import GRPC, IDEMPOTENCY, AgentCard
from ..protocol.errors import A2AError, TransportError, UsageError
from ..protocol.identity import OurServer, our_server_in_card
from .discovery import FoundCard, NoCardError, find_card
from .endpoints import Pins, endpoints_at, endpoints_of
from .transports.base import Endpoint, Headers
from .transports.http import Http
lazy from ..auth.signing import CardVerifier


class AgentLocator:
    """Owns the card and the endpoints. An `AgentConnection` asks it, and tells it what worked."""

    def __init__(
        self, http: Http, pins: Pins, rpc_path: str | None, verifier: CardVerifier | None
    ) -> None:
        if rpc_path and verifier:
            raise UsageError("`rpc_path` skips the card, so `card_key` would check nothing")
        self.pins = pins
        self.verifier = verifier
        # Best first. Empty until the agent has been found.
        self.endpoints = endpoints_at(under(http.url, rpc_path), pins) if rpc_path else []
        self.found: FoundCard | None = None
        # Why the endpoints are only a guess, if they are.
        self.why_guessed: str | None = None
        self.honours_keys = False
        self.our_server: OurServer | None = None
        self._http = http
        self._follows_card = not rpc_path
        self._searches, self._was_found_again = 0, False
        self._lock: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None
        http.login.get_card = partial(self.card, None)

    async def card(self, headers: Headers | None, *, refresh: bool = False) -> AgentCard:
        if refresh or self.found is None:
            found = await find_card(self._http, headers)
            if self.verifier:
                self.verifier.verify(found.json)
            self._adopt(found)
            return found.card
        return self.found.card

    def _adopt(self, found: FoundCard) -> None:
        before, self.found = self.found, found
        extensions = found.card.capabilities.extensions
        self.honours_keys = any(each.uri == IDEMPOTENCY for each in extensions)
        self.our_server = our_server_in_card(found.card)
        is_same = before and before.card.supported_interfaces == found.card.supported_interfaces
        if self._follows_card and not is_same:
            self.endpoints = []

    async def find(self, headers: Headers | None) -> list[Endpoint]:
        """Calls that arrive together share one search."""
        async with self._search_lock():
            if self.endpoints:
                return self.endpoints
            try:
                await self.card(headers)
            except NoCardError as error:
                if self.verifier:
                    raise
                self.why_guessed, self.endpoints = (
                    str(error),
                    endpoints_at(self._http.url, self.pins),
                )
                return self.endpoints
            except TransportError as error:
                if self.pins.binding == GRPC and error.status is None and not error.did_nothing:
                    advice = "the URL must be the agent's HTTP one, or have rpc_path='/' beside it"
                    raise TransportError(f"{error}; {advice}") from error
                raise
            assert self.found is not None
            try:
                self.endpoints = endpoints_of(self.found, self._http, self.pins)
            except A2AError:
                # The next card may offer something that this client speaks.
                self.found = None
                raise
            self.why_guessed = None
            if not self.found.card.supported_interfaces:
                self.why_guessed = (
                    f"the document at {shown(self.found.served_at)} names no endpoint"
                )
            return self.endpoints

    async def look_again(self, headers: Headers | None) -> bool:
        """Whether the card could be fetched afresh. If not, all stays as it was."""
        if not (self._follows_card and self.found):
            return False
        searches = self._searches
        async with self._search_lock():
            if searches == self._searches:
                try:
                    await self.card(headers, refresh=True)
                    self._was_found_again = True
                except A2AError:
                    self._was_found_again = False
                self._searches += 1
            return self._was_found_again

    def note_server(self, server: OurServer) -> None:
        """Takes what a stream's header says, which is newer than the card and says less."""
        known = self.our_server or server
        if known is server or known.heartbeat_seconds != server.heartbeat_seconds:
            self.our_server = OurServer(server.heartbeat_seconds, known.is_in_memory)

    def forget_guess(self) -> None:
        """The card may be there next time."""
        self.endpoints, self.found = [], None

    def prefer(self, endpoint: Endpoint) -> None:
        self.endpoints = [endpoint, *(each for each in self.endpoints if each != endpoint)]

    def _search_lock(self) -> asyncio.Lock:
        loop, held = asyncio.get_running_loop(), self._lock
        if held is None or held[0] is not loop:
            self._lock = held = loop, asyncio.Lock()
        return held[1]
