"""What the routes of one agent share."""

from __future__ import annotations

from ..._util.arguments import listed, url_path
from ...engine.context import Handler
from ...protocol.card import IDEMPOTENCY
from ...protocol.identity import SERVER_HEADER, OurServer
from ...skills import skill_set_of
from ...stores import is_in_memory
from ..card import build_card, extensions_of, with_complete_skills, with_security
from ..handler import RequestHandler
from ..options import Options, seconds_of
from ..skill_checks import with_typed_skills
from .connections import Connections
from .discovery import Cards, base_of
from .gate import Gate
from .headers import origins_of
from .heartbeat import Heartbeat


class HttpAgent:
    """Owns a request handler, and what HTTP puts around it: a gate, cards and connections."""

    def __init__(self, handler: Handler, options: Options) -> None:
        extensions = extensions_of(options)
        self.heartbeat_interval = seconds_of(
            "heartbeat_interval", options.get("heartbeat_interval", 15)
        )
        server = OurServer(self.heartbeat_interval, is_in_memory(options.get("store")))
        self.stream_headers = {SERVER_HEADER: server.header()}
        card, url = build_card(handler, options, extensions, server), options.get("url")
        self.rpc_path = url_path(options.get("rpc_path", "/a2a")) or "/"
        self.prefix = ""
        self.origins = origins_of(listed(options.get("cors")))
        base_url = base_of(url, self.rpc_path) if url else None
        urls = [*listed(url), *(interface.url for interface in card.supported_interfaces)]
        self.gate = Gate(options.get("auth"), urls, self.origins)
        card = with_security(card, self.gate.validator, options.get("token_url"))
        if skill_set := skill_set_of(handler):
            card = with_complete_skills(with_typed_skills(card, skill_set))
        self.handler = RequestHandler(handler, options, card, self.gate.is_open)
        self.cards = Cards(
            card,
            self.handler.checks,
            base_url,
            self.rpc_path,
            options.get("signing_key"),
            host_passes_keys=any(each.uri == IDEMPOTENCY for each in extensions),
        )
        self.heartbeat = Heartbeat()
        self.connections = Connections(self.handler.limits)

    async def start(self, heartbeat: Heartbeat) -> None:
        await self.handler.start(self.prefix)
        self.gate.open()
        self.connections.is_draining = False
        self.heartbeat = heartbeat

    async def stop(self) -> None:
        try:
            await self.handler.stop()
        finally:
            await self.gate.close()
