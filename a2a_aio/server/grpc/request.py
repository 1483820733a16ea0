"""A gRPC call, in the shape in which an `auth` function or a validator reads a request."""

import os
import sys
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote

from multidict import CIMultiDict

from ..._util.urls import is_loopback_host
from ...auth.loopback import ROOT_UID, looks_foreign
from ...auth.socket_owner import SocketOwners


class Port(NamedTuple):
    """Where an agent listens, and the means to tell who has connected there."""

    host: str
    number: int
    owners: SocketOwners


class GrpcRequest(dict[str, Any]):
    """A function that reads anything else of aiohttp's request fails, which lets no one in."""

    __slots__ = ("_context", "_port", "headers", "path")

    method = "POST"
    query: ClassVar[Mapping[str, str]] = frozendict()
    cookies = query

    def __init__(self, context: Any, path: str, port: Port) -> None:
        self.path = path
        metadata = context.invocation_metadata() or ()
        self.headers = CIMultiDict([pair for pair in metadata if type(pair[1]) is str])
        self._context = context
        self._port = port

    def _peer(self) -> tuple[str, int]:
        """gRPC writes it as `ipv4:127.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
        host, _, port = self._context.peer().partition(":")[2].rpartition(":")
        return unquote(host).strip("[]"), int(port or 0)

    @property
    def remote(self) -> str:
        return self._peer()[0]

    def is_local(self, origins: Collection[str] = ()) -> bool:
        """Raises `OSError` if the system will not say which user is calling.

        Each call asks afresh, since gRPC does not say when another connection takes over a port.
        """
        theirs, (host, port, owners) = self._peer(), self._port
        if not is_loopback_host(theirs[0]) or looks_foreign(self.headers, origins):
            return False
        if sys.platform != "linux":
            return True
        # gRPC does not say which of several addresses was called. A caller on loopback has the
        # address that it calls, and with any other guess no socket is found.
        is_one_address = host[-1].isdigit() and is_loopback_host(host)
        ours = host if is_one_address else theirs[0], port
        return owners.uid_at(theirs, ours) in (os.geteuid(), ROOT_UID)
