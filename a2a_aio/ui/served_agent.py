"""The agents of `serve --ui`, which their pages call through the server's own socket.

Such a call comes from this machine and this user, whoever the visitor is. So the visitor's own
request must pass the agent's gate first, and a call for a stranger is marked as forwarded.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import hdrs, web
from msgspec.structs import replace
from yarl import URL

from .._util.urls import web_url
from ..auth import TokenValidator
from ..client import A2AClient
from ..client.discovery import find_card
from ..client.endpoints import Pins
from ..client.transports.http import Http
from ..protocol.errors import HttpRefusal, UsageError
from ..protocol.wire import V03, V1
from ..server.http.agent import HttpAgent
from ..server.http.app import agents_of
from .card_view import card_view
from .page import Page
from .visitors import is_local

PATH = "/ui"


class ServedAgent:
    """Holds nothing between requests, so visitors share nothing and any worker can serve them."""

    def __init__(self, agent: HttpAgent, prefix: str, has_middlewares: bool) -> None:
        self._agent = agent
        self._prefix = prefix
        gate = agent.gate
        reads_only_tokens = type(gate.validator).__call__ is TokenValidator.__call__
        has_own_function = gate.is_open and not (gate.is_public or reads_only_tokens)
        # The app's own code might trust a request for its address, which a header cannot undo.
        self._is_local_only = has_own_function or has_middlewares

    def check_visitor(self, request: web.Request) -> None:
        if self._is_local_only and not is_local(request):
            raise HttpRefusal(
                403,
                "this app has a middleware or an `auth` function, which might trust the page's "
                "calls as local, so the page is only for local callers; use `a2a-aio ui URL`",
            )

    def _url(self, request: web.Request) -> str:
        """From the socket, since a visitor can write any `Host`."""
        if (address := request.get_extra_info("sockname")) is None:
            raise HttpRefusal(400, "the connection has closed")
        return f"{URL.build(scheme='http', host=address[0], port=address[1])}{self._prefix}"

    async def card(self, request: web.Request) -> dict[str, Any]:
        """With the addresses that the visitor would find in it, and judged from where they are."""
        origin = web_url(request.headers.get(hdrs.ORIGIN, "")) or URL(self._url(request))
        forwarded = {"X-Forwarded-Host": origin.raw_authority, "X-Forwarded-Proto": origin.scheme}
        http = Http(
            self._url(request),
            auth_token=None,
            credentials=None,
            token_validator=None,
            headers=forwarded,
            trusted_origins=(),
            session=None,
            extensions=(),
        )
        try:
            found = await find_card(http, None)
        finally:
            await http.close()
        served_at = origin.join(found.served_at.relative())
        return card_view(replace(found, served_at=served_at), http, Pins())

    @asynccontextmanager
    async def client_for(self, request: web.Request) -> AsyncIterator[A2AClient]:
        await self._agent.gate.admit(request)
        checks = self._agent.handler.checks
        speaks_1 = V1 in checks.wires
        async with A2AClient(
            self._url(request),
            # The card may name a public address, which the visitor's token should not travel to.
            rpc_path=self._agent.rpc_path,
            version=(V1 if speaks_1 else V03).version,
            tenant=checks.tenant if speaks_1 else None,
            headers=None if is_local(request) else {"Via": "1.1 a2a-aio-ui"},
        ) as client:
            # This tells the client what kind of server it calls, and does not move the endpoint.
            await client.get_agent_card()
            yield client


def _agents_in(
    app: web.Application, mount: str, has_middlewares: bool
) -> Iterator[tuple[str, ServedAgent]]:
    has_middlewares = has_middlewares or bool(app.middlewares)
    for server in agents_of(app):
        if (agent := server._agent).cards.has_routes:
            yield mount + agent.prefix, ServedAgent(agent, mount + agent.prefix, has_middlewares)
    for resource in app.router.resources():
        info = resource.get_info()
        if "app" in info and "prefix" in info:
            yield from _agents_in(info["app"], info["prefix"], has_middlewares)


def add_pages(app: web.Application) -> None:
    """Each agent gets a page under its prefix. With none at the root, the first has that too."""
    agents = dict(_agents_in(app, "", False))
    if not agents:
        raise UsageError("--ui found no agent with routes of its own in this application")
    agents.setdefault("", next(iter(agents.values())))
    taken = {resource.canonical.rstrip("/") for resource in app.router.resources()}
    for prefix, agent in agents.items():
        if prefix + PATH in taken:
            raise UsageError(f"--ui needs the path {prefix + PATH}, which the application uses")
        Page(agent).setup(app, prefix + PATH)
