"""`A2AServer` and `create_app`: an agent's place in an aiohttp app."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Self, Unpack

from aiohttp import web
from msgspec import UNSET, UnsetType

from ..._util.arguments import url_path
from ..._util.open_files import raise_open_file_limit
from ..._util.supervisor import Supervisor, current_supervisor
from ...admin import Tasks
from ...auth.caller import Caller
from ...engine.context import Handler, check_handler
from ...protocol.card import CARD_PATHS, AgentCard
from ...protocol.errors import UsageError
from ...stores.memory import MemoryStore
from ..default_auth import with_default_auth
from ..heartbeat import Heartbeat
from ..options import Options, check_options, seconds_of
from . import embedded
from .agent import HttpAgent
from .embedded import Body, Payload
from .exchange import route_handler
from .header_size import allow_large_headers
from .headers import AddedHeaders
from .health import health_routes
from .rest import rest_routes
from .rpc import RpcExchange


class A2AServer:
    """A handler as an A2A agent, to set up in an aiohttp app or to run with `async with`."""

    def __init__(self, handler: Handler, **options: Unpack[Options]) -> None:
        options = with_default_auth(options)
        check_options(options)
        check_handler(handler)
        self._agent = HttpAgent(handler, options)
        self.namespace = self._agent.handler.namespace
        self.tasks = Tasks(self._agent.handler.engine_for_operator)
        self._card_paths = {*CARD_PATHS, url_path(options.get("card_path") or CARD_PATHS[0])}
        self._rpc = route_handler(RpcExchange, self._agent)
        self._headers = AddedHeaders(self._agent.handler.checks, self._agent.origins)
        self._alone: _Host | None = None

    @property
    def card(self) -> AgentCard:
        """The card, to serve from a route of your own. It has interfaces if `url` is set."""
        return self._agent.cards.for_host()

    @property
    def grpc_port(self) -> int | None:
        """With `grpc_port=0`, it is the port that was picked, once the agent has started."""
        return self._agent.grpc.port if self._agent.grpc else None

    def setup(self, app: web.Application, *, prefix: str = "", routes: bool = True) -> None:
        """Starts and stops with `app`, and adds the agent's routes to it under `prefix`."""
        if _HOST_KEY not in app:
            app[_HOST_KEY] = host = _Host()
            app.cleanup_ctx.append(host.run)
            app.on_shutdown.append(host.drain)
            allow_large_headers(app)
        agent = self._agent
        agent.prefix = prefix = url_path(prefix)
        app[_HOST_KEY].add(self, prefix + agent.rpc_path if routes else None)
        if not routes:
            return
        agent.cards.has_routes = True
        endpoint = (prefix + agent.rpc_path).rstrip("/")
        own = [web.post(path, self._rpc) for path in (endpoint, endpoint + "/") if path]
        for path in sorted(self._card_paths):
            own.append(web.get(prefix + path, partial(agent.cards.handle, path)))
        # Never at the root, where the host app has routes of these names.
        own += health_routes(agent, endpoint if agent.rpc_path != "/" else prefix + "/a2a")
        self._headers.add_routes(app, own + rest_routes(agent, endpoint))

    async def __aenter__(self) -> Self:
        host = _Host()
        host.add(self, None)
        await host.start()
        self._alone = host
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        host, self._alone = self._alone, None
        if host:
            await host.stop()

    async def authenticate(self, request: web.Request) -> Caller:
        """Puts a route of your own behind this agent's auth. Raises aiohttp's HTTP error."""
        return await self._agent.gate.admit_embedded(request, None)

    def wants_stream(
        self,
        body: Body,
        *,
        request: web.Request | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bool:
        """Whether a request is one for `stream_rpc_events`, rather than for `handle_rpc`."""
        return embedded.wants_stream(self._agent, body, request, headers)

    async def handle_rpc(
        self,
        body: Body,
        *,
        request: web.Request | None = None,
        headers: Mapping[str, str] | None = None,
        caller: Caller | None = None,
    ) -> Payload:
        """Answers one JSON-RPC request. A caller who is refused raises aiohttp's HTTP error."""
        return await embedded.handle_rpc(self._agent, body, request, headers, caller)

    def stream_rpc_events(
        self,
        body: Body,
        *,
        request: web.Request | None = None,
        headers: Mapping[str, str] | None = None,
        caller: Caller | None = None,
        heartbeat_interval: float | UnsetType | None = UNSET,
    ) -> AsyncGenerator[Payload]:
        """Yields the JSON-RPC response for each event of a stream, heartbeats included."""
        agent = self._agent
        interval = agent.heartbeat_interval if heartbeat_interval is UNSET else heartbeat_interval
        return embedded.stream_rpc_events(
            agent, body, request, headers, caller, seconds_of("heartbeat_interval", interval)
        )


class _Host:
    """The agents of one app. They share a heartbeat, and one grace period at shutdown."""

    def __init__(self) -> None:
        self.servers: dict[str, A2AServer] = {}
        self._endpoints: set[str | None] = set()
        self._stack = AsyncExitStack()
        self._heartbeat = Heartbeat()

    def add(self, server: A2AServer, endpoint: str | None) -> None:
        if server.namespace in self.servers:
            raise UsageError(
                f"two agents of this app use the namespace {server.namespace!r}, and would share "
                "their tasks; give each its own `name` or `namespace`"
            )
        if endpoint and endpoint in self._endpoints:
            raise UsageError(f"two agents of this app answer at {endpoint}; give each a `prefix`")
        port = server.grpc_port
        if port and any(other.grpc_port == port for other in self.servers.values()):
            raise UsageError(f"two agents of this app have the `grpc_port` {port}")
        self.servers[server.namespace] = server
        self._endpoints.add(endpoint)

    async def start(self, has_app_started: Callable[[], bool] = lambda: True) -> None:
        async with AsyncExitStack() as stack:
            heartbeat = self._heartbeat
            heartbeat.start()
            stack.push_async_callback(heartbeat.stop)
            for server in self.servers.values():
                await server._agent.start(heartbeat)
                stack.push_async_callback(server._agent.stop)
                await server._agent.open_grpc(has_app_started)
            self._stack = stack.pop_all()

    async def stop(self) -> None:
        await self._stack.aclose()

    def _prepare_worker(self, supervisor: Supervisor) -> None:
        stores = (server._agent.handler.store for server in self.servers.values())
        if supervisor.worker_count > 1 and any(isinstance(it, MemoryStore) for it in stores):
            raise UsageError(
                "with memory://, each worker would know only its own tasks; use a sqlite://, "
                "redis:// or postgresql:// store, or leave out --workers"
            )
        if supervisor.is_gunicorn:
            raise_open_file_limit()

    async def run(self, app: web.Application) -> AsyncIterator[None]:
        if supervisor := current_supervisor():
            self._prepare_worker(supervisor)
        for server in self.servers.values():
            # The router of a sub-app is frozen by now, and its parent's middlewares are unknown.
            if app.middlewares or app.router.frozen or not server._agent.cards.has_routes:
                server._agent.check_grpc_may_skip_host()
        # Start-up hooks may follow this one. aiohttp freezes the app once they have all run.
        await self.start(lambda: app.frozen)
        yield
        await self.stop()

    async def drain(self, app: web.Application) -> None:
        await asyncio.gather(*(server._agent.drain() for server in self.servers.values()))
        await self._heartbeat.cut_stragglers()


_HOST_KEY = web.AppKey("a2a_aio.host", _Host)


def agents_of(app: web.Application) -> list[A2AServer]:
    """The agents that have been set up in an app."""
    return list(app[_HOST_KEY].servers.values()) if _HOST_KEY in app else []


def create_app(handler: Handler, **options: Unpack[Options]) -> web.Application:
    """An aiohttp app that is one agent. It answers JSON-RPC at `/` as well as at `rpc_path`."""
    app = web.Application()
    server = A2AServer(handler, **options)
    server.setup(app)
    if server._agent.rpc_path != "/":
        server._headers.add_routes(app, [web.post("/", server._rpc)])
    app.on_startup.append(partial(_add_front_page, server._agent.handler.card.name))
    return app


async def _add_front_page(name: str, app: web.Application) -> None:
    """Only as the app starts, so that any route which its owner has added for `/` stands."""

    async def front_page(request: web.Request) -> web.Response:
        text = f"This is the A2A agent {name}. Its card is at {CARD_PATHS[0]}\n"
        return web.Response(text=text, headers={"X-Content-Type-Options": "nosniff"})

    def may_take_root(route: web.AbstractRoute) -> bool:
        path = route.resource.canonical if route.resource else ""
        return route.method in ("GET", "*") and (path in ("", "/") or path.startswith("/{"))

    # The router of a sub-app is frozen by now.
    if not (app.router.frozen or any(map(may_take_root, app.router.routes()))):
        app.router.add_get("/", front_page)
