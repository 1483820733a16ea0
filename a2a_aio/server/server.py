"""`A2AServer` and `create_app`: the options, the routes, and starting and stopping."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Self, TypedDict, Unpack

from aiohttp import web
from msgspec import UNSET, UnsetType

from ..auth.access import Authenticator, Public
from ..engine.context import Handler, check_handler
from ..engine.engine import Engine
from ..engine.limits import Limits
from ..engine.loaders import Loader, with_loaders
from ..protocol.caller import Caller
from ..protocol.card import CARD_PATHS, AgentCard, AgentSkill
from ..protocol.errors import UsageError
from ..stores import store_for
from . import embedded
from .card import CardRoute, base_of, build_card, with_security
from .embedded import Body, Payload
from .gate import Gate
from .heartbeat import Heartbeat
from .rpc import RpcRoute
from .service import Service


class Options(TypedDict, total=False):
    """What `A2AServer` and `create_app` take. `docs/serving.md` describes each."""

    name: str | None
    description: str | None
    url: str | None
    skills: Iterable[AgentSkill | Mapping[str, Any]] | None
    card: AgentCard | None
    store: str | None
    namespace: str | None
    auth: Authenticator | Public | None
    token_url: str | None
    heartbeat_interval: float | None
    rpc_path: str
    card_path: str | None
    limits: Limits | None
    context_loaders: Mapping[str, Loader] | None


class A2AServer:
    """A handler as an A2A agent, to set up in an aiohttp app or to run with `async with`."""

    def __init__(self, handler: Handler, **options: Unpack[Options]) -> None:
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise UsageError(
                f"there is no option `{unknown[0]}`; use {', '.join(Options.__annotations__)}"
            )
        check_handler(handler)
        card = build_card(
            handler,
            options.get("card"),
            options.get("name"),
            options.get("description"),
            options.get("skills"),
        )
        self.namespace = options.get("namespace") or card.name
        self._close_handler = getattr(handler, "aclose", None)
        loaders = options.get("context_loaders")
        self._handler = with_loaders(handler, loaders) if loaders else handler
        self._store = store_for(options.get("store"), self.namespace)
        self._rpc_path = _path(options.get("rpc_path", "/a2a")) or "/"
        self._card_paths = {*CARD_PATHS, _path(options.get("card_path") or CARD_PATHS[0])}
        url = options.get("url")
        self._base_url = base_of(url, self._rpc_path) if url else None
        urls = [interface.url for interface in card.supported_interfaces]
        gate = Gate(options.get("auth"), [url, *urls] if url else urls)
        if options.get("token_url") and isinstance(options.get("auth"), Public | None):
            raise UsageError("`token_url` says where to get tokens; `auth` is what checks them")
        self.card = with_security(card, gate.validator, options.get("token_url"))
        limits = options.get("limits") or Limits()
        if not isinstance(limits, Limits):
            raise UsageError("`limits` must be a Limits, such as `Limits(max_body_bytes=2**20)`")
        self._service = Service(
            self.card,
            gate,
            limits,
            _interval(options.get("heartbeat_interval", 15)),
        )
        self._rpc = RpcRoute(self._service)
        self._alone: _Host | None = None

    def setup(self, app: web.Application, *, prefix: str = "", routes: bool = True) -> None:
        """Starts and stops with `app`, and adds the agent's routes to it under `prefix`."""
        if _HOST_KEY not in app:
            app[_HOST_KEY] = host = _Host()
            app.cleanup_ctx.append(host.run)
            app.on_shutdown.append(host.drain)
        prefix = _path(prefix)
        app[_HOST_KEY].add(self, prefix + self._rpc_path if routes else None)
        if not routes:
            return
        endpoint = (prefix + self._rpc_path).rstrip("/")
        for path in filter(None, (endpoint, endpoint + "/")):
            app.router.add_post(path, self._rpc.handle)
        cards = CardRoute(self.card, self._base_url, self._rpc_path)
        for path in sorted(self._card_paths):
            app.router.add_get(prefix + path, partial(cards.handle, path))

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
        return (await self._service.gate.admit(request)).caller

    def wants_stream(self, body: Body, *, request: web.Request | None = None) -> bool:
        """Whether a request is one for `stream_rpc_events`, rather than for `handle_rpc`."""
        return embedded.wants_stream(self._service, body, request)

    async def handle_rpc(
        self, body: Body, *, request: web.Request | None = None, caller: Caller | None = None
    ) -> Payload:
        """Answers one JSON-RPC request. A caller who is refused raises aiohttp's HTTP error."""
        return await embedded.handle_rpc(self._service, body, request, caller)

    def stream_rpc_events(
        self,
        body: Body,
        *,
        request: web.Request | None = None,
        caller: Caller | None = None,
        heartbeat_interval: float | UnsetType | None = UNSET,
    ) -> AsyncGenerator[Payload, None]:
        """Yields the JSON-RPC response for each event of a stream, heartbeats included."""
        service = self._service
        interval = service.heartbeat_interval if heartbeat_interval is UNSET else heartbeat_interval
        return embedded.stream_rpc_events(service, body, request, caller, _interval(interval))

    async def _start(self, heartbeat: Heartbeat) -> None:
        service = self._service
        if service.running_engine:
            raise UsageError(f"the agent {self.card.name!r} is running already")
        engine = Engine(self._handler, self._store, service.limits, service.gate.is_open)
        await engine.start()
        service.gate.open()
        service.running_engine, service.heartbeat = engine, heartbeat

    async def _stop(self) -> None:
        try:
            await self._service.check_running().stop()
        finally:
            self._service.running_engine = None
            await self._service.gate.close()
            if self._close_handler:
                await self._close_handler()


class _Host:
    """The agents of one app. They share a heartbeat, and one grace period at shutdown."""

    def __init__(self) -> None:
        self.servers: dict[str, A2AServer] = {}
        self._endpoints: set[str | None] = set()
        self._stack = AsyncExitStack()

    def add(self, server: A2AServer, endpoint: str | None) -> None:
        if server.namespace in self.servers:
            raise UsageError(
                f"two agents of this app use the namespace {server.namespace!r}, and would share "
                "their tasks; give each its own `name` or `namespace`"
            )
        if endpoint and endpoint in self._endpoints:
            raise UsageError(f"two agents of this app answer at {endpoint}; give each a `prefix`")
        self.servers[server.namespace] = server
        self._endpoints.add(endpoint)

    async def start(self) -> None:
        async with AsyncExitStack() as stack:
            heartbeat = Heartbeat()
            heartbeat.start()
            stack.push_async_callback(heartbeat.stop)
            for server in self.servers.values():
                await server._start(heartbeat)
                stack.push_async_callback(server._stop)
            self._stack = stack.pop_all()

    async def stop(self) -> None:
        await self._stack.aclose()

    async def run(self, app: web.Application) -> AsyncIterator[None]:
        await self.start()
        yield
        await self.stop()

    async def drain(self, app: web.Application) -> None:
        engines = (server._service.running_engine for server in self.servers.values())
        await asyncio.gather(*(engine.drain() for engine in engines if engine))


_HOST_KEY = web.AppKey("a2a_aio.host", _Host)


def agents_of(app: web.Application) -> list[A2AServer]:
    """The agents that have been set up in an app."""
    return list(app[_HOST_KEY].servers.values()) if _HOST_KEY in app else []


def create_app(handler: Handler, **options: Unpack[Options]) -> web.Application:
    """An aiohttp app that is one agent. It answers JSON-RPC at `/` as well as at `rpc_path`."""
    app = web.Application()
    server = A2AServer(handler, **options)
    server.setup(app)
    if server._rpc_path != "/":
        app.router.add_post("/", server._rpc.handle)
    return app


def _path(path: str) -> str:
    """With one slash before it and none after; the root is empty."""
    return f"/{path.strip('/')}".rstrip("/")


def _interval(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise UsageError("`heartbeat_interval` must be a positive number of seconds, or None")
    return seconds
