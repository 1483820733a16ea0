"""What a page needs of the one agent that it is for."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from aiohttp import hdrs, web

from ..auth.bearer import bearer_token
from ..client import A2AClient


class Agent(Protocol):
    """No method takes an address from a request, so a visitor cannot choose whom it calls."""

    def check_visitor(self, request: web.Request) -> None:
        """Raises `HttpRefusal` unless this visitor may use the backend at all."""

    async def card(self, request: web.Request) -> dict[str, Any]:
        """The card as the page draws it."""

    def client_for(self, request: web.Request) -> AbstractAsyncContextManager[A2AClient]:
        """A client that has no more access than this visitor. It has not got their token."""


def token_of(request: web.Request) -> str | None:
    """The token from the page's field. It is passed to each call, and kept nowhere."""
    return bearer_token(request.headers.get(hdrs.AUTHORIZATION, ""))
