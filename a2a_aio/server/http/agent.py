"""What the routes of one agent share."""

from collections.abc import Callable
from contextlib import AsyncExitStack

from aiohttp import hdrs
from aiohttp_sse import EventSourceResponse
from multidict import CIMultiDict, istr

from ..._util.arguments import listed, url_path
from ..._util.extras import extra
from ...engine.context import Handler
from ...protocol.card import IDEMPOTENCY
from ...protocol.errors import UsageError
from ...protocol.identity import SERVER_HEADER, OurServer
from ...protocol.wire import V1
from ...skills import skill_set_of
from ...stores import is_in_memory
from ..card import build_card, extensions_of, with_complete_skills, with_security
from ..handler import RequestHandler
from ..heartbeat import Heartbeat
from ..options import Options, seconds_of
from ..skill_checks import with_typed_skills
from .connections import Connections
from .discovery import Cards, base_of
from .gate import Gate
from .headers import origins_of

# These need the extra `grpc`.
lazy from ..grpc.listener import Listener
lazy from ..grpc.service import Service


class HttpAgent:
    """Owns a request handler, and what stands around it: a gate, cards, connections, gRPC."""

    def __init__(self, handler: Handler, options: Options) -> None:
        extensions = extensions_of(options)
        self.heartbeat_interval = seconds_of(
            "heartbeat_interval", options.get("heartbeat_interval", 15)
        )
        self._identity = server = OurServer(
            self.heartbeat_interval,
            is_in_memory(options.get("store")),
            has_grpc_tls=bool(options.get("grpc_certificate")),
        )
        self.stream_headers = _stream_headers(server.header())
        card, url = build_card(handler, options, extensions, server), options.get("url")
        self.rpc_path = url_path(options.get("rpc_path", "/a2a")) or "/"
        self.prefix = ""
        self.origins = origins_of(listed(options.get("cors")))
        base_url = base_of(url, self.rpc_path) if url else None
        urls = [*listed(url), *(interface.url for interface in card.supported_interfaces)]
        # A gRPC address has no scheme.
        urls = [
            each if "//" in each else f"//{each}"
            for each in urls + listed(options.get("grpc_address"))
        ]
        self.gate = Gate(options.get("auth"), urls, self.origins)
        card = with_security(card, self.gate.validator, options.get("token_url"))
        if skill_set := skill_set_of(handler):
            card = with_complete_skills(with_typed_skills(card, skill_set))
        self.handler = RequestHandler(handler, options, card, self.gate.is_open)
        self.grpc = None if options.get("grpc_port") is None else self._grpc_listener(options)
        self._grpc_skips_middlewares = options.get("grpc_skips_middlewares") is True
        self.cards = Cards(
            card,
            self.handler.checks,
            base_url,
            self.rpc_path,
            options.get("signing_key"),
            host_passes_keys=any(each.uri == IDEMPOTENCY for each in extensions),
            grpc_address=self.grpc.address_beside if self.grpc else None,
        )
        self.heartbeat = Heartbeat()
        self.connections = Connections(self.handler.limits)

    def _grpc_listener(self, options: Options) -> Listener:
        if V1 not in self.handler.checks.wires:
            raise UsageError("gRPC is served in A2A 1.0 only, which `versions` leaves out")
        with extra("grpc"):
            from ..grpc.listener import Listener
        return Listener(options)

    def check_grpc_may_skip_host(self) -> None:
        if self.grpc and not self._grpc_skips_middlewares:
            raise UsageError(
                "gRPC calls do not pass the middlewares or routes of the app, which may guard this "
                "agent; if its own `auth` is guard enough, give `grpc_skips_middlewares=True`"
            )

    async def start(self, heartbeat: Heartbeat) -> None:
        await self.handler.start(self.prefix)
        self.gate.open()
        self.connections.is_draining = False
        self.heartbeat = heartbeat

    async def open_grpc(self, has_app_started: Callable[[], bool]) -> None:
        if self.grpc:
            service = Service(
                handler=self.handler,
                admit=self.gate.admit_grpc,
                finish_card=self.cards.for_grpc_call,
                dispatcher=self.handler.check_running().dispatcher,
                heartbeat=self.heartbeat,
                identity=self._identity,
                has_app_started=has_app_started,
            )
            await self.grpc.open(service)
            self.cards.forget()

    async def drain(self) -> None:
        """Takes no new work, and gives running tasks the grace period."""
        self.connections.drain()
        if self.grpc:
            self.grpc.drain()
        if engine := self.handler.running_engine:
            await engine.drain()

    async def stop(self) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.gate.close)
            stack.push_async_callback(self.handler.stop)
            if self.grpc:
                # Its callers get their last answers while the store is still open.
                stack.push_async_callback(self.grpc.close)
                await self.drain()


def _stream_headers(identity: str) -> CIMultiDict[str]:
    headers = EventSourceResponse(headers={SERVER_HEADER: identity}).headers
    # Whether the connection stays open is aiohttp's to say.
    del headers[hdrs.CONNECTION]
    return CIMultiDict([(istr(name), value) for name, value in headers.items()])
