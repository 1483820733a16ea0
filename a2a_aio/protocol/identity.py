"""How a server of this library says so: in its card, and on each stream for callers with no card.

A client may then take its snapshots as exact, and its answers as being where the specification
puts them.
"""

from __future__ import annotations

import math
from typing import Any

import msgspec

from .card import AgentCard, AgentExtension

SERVER_EXTENSION = "urn:a2a-aio:server:1"
SERVER_HEADER = "A2A-Server"

_NAME = "a2a-aio"
_HEARTBEAT = "heartbeatSeconds"


class OurServer(msgspec.Struct, frozen=True):
    # None if it promises no heartbeats.
    heartbeat_seconds: float | None = None

    def extension(self) -> AgentExtension:
        params = {_HEARTBEAT: self.heartbeat_seconds} if self.heartbeat_seconds else None
        return AgentExtension(SERVER_EXTENSION, f"This agent runs on {_NAME}.", params=params)

    def header(self) -> str:
        return f"{_NAME}; {_HEARTBEAT}={self.heartbeat_seconds or 0}"


def _stating(heartbeat: Any) -> OurServer:
    try:
        seconds = float(heartbeat)
    except (TypeError, ValueError, OverflowError):
        return OurServer()
    return OurServer(seconds if 0 < seconds < math.inf else None)


def our_server_in_card(card: AgentCard) -> OurServer | None:
    for extension in card.capabilities.extensions:
        if extension.uri == SERVER_EXTENSION:
            return _stating((extension.params or {}).get(_HEARTBEAT))
    return None


def our_server_in_header(value: str) -> OurServer | None:
    name, _, heartbeat = value.partition(f"; {_HEARTBEAT}=")
    return _stating(heartbeat) if name == _NAME else None
