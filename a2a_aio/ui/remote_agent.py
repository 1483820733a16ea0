"""The agent of `a2a-aio ui`: any agent, called for the user who ran the command."""

import secrets
import sys
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from aiohttp import web

from ..client import A2AClient
from ..client.discovery import find_card
from ..client.endpoints import Pins
from ..client.transports.http import Http, with_token
from ..protocol.errors import HttpRefusal
from ..protocol.wire import VERSION_HEADER
from .agent import token_of
from .card_view import card_view
from .visitors import is_local

SECRET_HEADER = "X-Page-Secret"
# Only Linux says which user is at the other end of a connection.
HAS_PEER_CHECK = sys.platform == "linux"


class RemoteAgent:
    """Owns the command's client, whose credentials and place in the network are its user's alone.

    `http` fetches the card as it was served, since the client gives one that is already mended.
    """

    def __init__(self, client: A2AClient, http: Http, pins: Pins) -> None:
        # For the fragment of the page's address, which a browser sends to no server by itself.
        self.secret = None if HAS_PEER_CHECK else secrets.token_urlsafe(24)
        self._client = client
        self._http = http
        self._pins = pins

    async def aclose(self) -> None:
        try:
            await self._client.close()
        finally:
            await self._http.close()

    def check_visitor(self, request: web.Request) -> None:
        if not is_local(request):
            raise HttpRefusal(
                403,
                "this page is only for the user who ran `a2a-aio ui`, at the address it printed",
            )
        given = request.headers.get(SECRET_HEADER, "")
        if self.secret and not (given.isascii() and secrets.compare_digest(given, self.secret)):
            raise HttpRefusal(403, "open the whole address that `a2a-aio ui` printed, with its #")

    async def card(self, request: web.Request) -> dict[str, Any]:
        wire = self._pins.wire
        headers = with_token({VERSION_HEADER: wire.version} if wire else None, token_of(request))
        return card_view(await find_card(self._http, headers), self._http, self._pins)

    def client_for(self, request: web.Request) -> AbstractAsyncContextManager[A2AClient]:
        return nullcontext(self._client)
