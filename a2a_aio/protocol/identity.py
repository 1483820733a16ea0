"""How a server of this library says so: in its card, and on each stream for callers with no card.

A client may then take its snapshots as exact, and its answers as being where the specification
puts them.
"""

import math
from typing import Any

import msgspec

from .card import AgentCard, AgentExtension

SERVER_EXTENSION = "urn:a2a-aio:server:1"
SERVER_HEADER = "A2A-Server"

_NAME = "a2a-aio"
_HEARTBEAT = "heartbeatSeconds"
_IN_MEMORY = "inMemory"
_GRPC_TLS = "grpcTls"


class OurServer(msgspec.Struct, frozen=True):
    # None if it promises no heartbeats.
    heartbeat_seconds: float | None = None
    # Whether a restart forgets its tasks, and the idempotency keys that led to them.
    is_in_memory: bool = False
    # A gRPC address has no scheme to say this.
    has_grpc_tls: bool = False

    def extension(self) -> AgentExtension:
        said = {
            _HEARTBEAT: self.heartbeat_seconds,
            _IN_MEMORY: self.is_in_memory,
            _GRPC_TLS: self.has_grpc_tls,
        }
        params = {name: value for name, value in said.items() if value} or None
        return AgentExtension(SERVER_EXTENSION, f"This agent runs on {_NAME}.", params=params)

    def header(self) -> str:
        return f"{_NAME}; {_HEARTBEAT}={self.heartbeat_seconds or 0}"


def _seconds(heartbeat: Any) -> float | None:
    try:
        seconds = float(heartbeat)
    except TypeError, ValueError, OverflowError:
        return None
    return seconds if 0 < seconds < math.inf else None


def our_server_in_card(card: AgentCard) -> OurServer | None:
    for extension in card.capabilities.extensions:
        if extension.uri == SERVER_EXTENSION:
            params = extension.params or {}
            flags = params.get(_IN_MEMORY) is True, params.get(_GRPC_TLS) is True
            return OurServer(_seconds(params.get(_HEARTBEAT)), *flags)
    return None


def our_server_in_header(value: str) -> OurServer | None:
    name, _, heartbeat = value.partition(f"; {_HEARTBEAT}=")
    return OurServer(_seconds(heartbeat)) if name == _NAME else None
