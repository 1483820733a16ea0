"""An agent's gRPC port: it opens, drains and closes with the agent."""

import asyncio
import ipaddress

import grpc
from yarl import URL

from ..._util.supervisor import current_supervisor
from ..._util.urls import is_loopback_host, is_unspecified_host
from ...auth.socket_owner import SocketOwners
from ...protocol.errors import UsageError
from ...stores.base import LARGE_BYTES
from ..options import Options
from .request import Port
from .service import Service

# An agent with no certificate does not load cryptography.
lazy from ...auth.keys import certificate_pair

# As much as over HTTP, which has room for the largest tokens.
_MAX_METADATA_BYTES = 32 * 1024
_UNLIMITED = 2**31 - 1
_PING_MILLISECONDS = 30_000
# For answers that are on their way out when the last task has closed.
_LAST_WRITES_SECONDS = 1.0
_UNTIL_CLOSED_SECONDS = 86_400.0


def _credentials(options: Options) -> grpc.ServerCredentials | None:
    certificate, key = options.get("grpc_certificate"), options.get("grpc_key")
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise UsageError("TLS for gRPC needs both `grpc_certificate` and `grpc_key`")
    return grpc.ssl_server_credentials([certificate_pair(key, certificate)])


class Listener:
    def __init__(self, options: Options) -> None:
        port, host = options.get("grpc_port"), options.get("grpc_host") or "127.0.0.1"
        if not (type(port) is int and 0 <= port < 2**16):
            raise UsageError("`grpc_port` must be from 0 to 65535, or None")
        try:
            self._host = host if host == "localhost" else str(ipaddress.ip_address(host))
        except ValueError:
            raise UsageError(f"`grpc_host` must be an IP address, not {host!r}") from None
        # Until it has opened, 0 stands for a free one.
        self.port = self._asked_port = port
        self._address = options.get("grpc_address")
        self._credentials = _credentials(options)
        self._owners = SocketOwners()
        self._server: grpc.aio.Server | None = None
        self._draining: asyncio.Task[None] | None = None

    def address_beside(self, http_url: str | None) -> str | None:
        """`host:port` for a card that gives that URL. None if its callers cannot reach us."""
        if self._address:
            return self._address
        host, theirs = self._host, http_url and URL(http_url).host
        if is_unspecified_host(host):
            host = theirs or "localhost"
        elif is_loopback_host(host) and theirs and not is_loopback_host(theirs):
            return None
        return _joined(host, self.port) if self.port else None

    async def open(self, service: Service) -> None:
        supervisor = current_supervisor()
        if supervisor and not self._asked_port:
            raise UsageError("workers must share one `grpc_port`, so it cannot be 0")
        settings = {
            # Otherwise a second agent could take the same port, and half of the calls.
            "grpc.so_reuseport": int(supervisor is not None),
            "grpc.max_receive_message_length": min(
                int(service.handler.limits.max_body_bytes), _UNLIMITED
            ),
            "grpc.max_metadata_size": _MAX_METADATA_BYTES,
            "grpc.absolute_max_metadata_size": _MAX_METADATA_BYTES,
            # gRPC would cancel calls when over 1,000 arrive together. The engine has the limits.
            "grpc.server.max_pending_requests": _UNLIMITED,
            "grpc.server.max_pending_requests_hard_limit": _UNLIMITED,
            # gRPC would buffer megabytes of each call before its caller has been checked. The probe
            # would widen that window again.
            "grpc.http2.lookahead_bytes": LARGE_BYTES,
            "grpc.http2.bdp_probe": 0,
            "grpc.keepalive_time_ms": _PING_MILLISECONDS,
        }
        server = grpc.aio.server(handlers=[service.rpc_handler()], options=list(settings.items()))
        address = _joined(self._host, self._asked_port)
        try:
            if self._credentials:
                self.port = server.add_secure_port(address, self._credentials)
            else:
                self.port = server.add_insecure_port(address)
        except RuntimeError as error:
            raise UsageError(
                f"cannot listen for gRPC on {address}: the port is in use or not allowed, or this "
                "machine has no such address"
            ) from error
        service.port = Port(self._host, self.port, self._owners)
        await server.start()
        self._server = server

    def drain(self) -> None:
        """Refuses new calls, and lets those under way go on."""
        if self._server and not self._draining:
            self._draining = asyncio.create_task(self._server.stop(_UNTIL_CLOSED_SECONDS))

    async def close(self) -> None:
        server, draining, self._server, self._draining = self._server, self._draining, None, None
        if server:
            await server.stop(_LAST_WRITES_SECONDS)
        if draining:
            await draining
        self._owners.close()


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
