"""The gRPC channels of one event loop. An `https` URL stands for TLS, and `http` for none."""

import asyncio
import ssl
from collections import Counter
from pathlib import Path
from typing import Any, Self

import grpc
from yarl import URL

from ...._util.urls import Origin, origin
from ....protocol.errors import TransportError
from ..bodies import MAX_RESPONSE_BYTES
from ..http import CONNECT_SECONDS
from .failures import address_of

_SETTINGS = [
    ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
    # Channels would otherwise share a connection, and with it a wait after each failed try.
    ("grpc.use_local_subchannel_pool", 1),
    # By default, servers hang up on a client that pings more often than every five minutes.
    ("grpc.keepalive_time_ms", 330_000),
    # As over HTTP, where the client takes no proxy from the environment.
    ("grpc.enable_http_proxy", 0),
]
# Any method will do that runs nothing. Most servers answer that they do not have this one.
_PROBE = "/grpc.health.v1.Health/Check"
_NO_CONNECTION = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def open_channel(url: URL) -> grpc.aio.Channel:
    if url.scheme == "http":
        return grpc.aio.insecure_channel(f"dns:///{address_of(url)}", _SETTINGS)
    # The authorities that HTTPS trusts, `SSL_CERT_FILE` included. gRPC has a list of its own.
    authorities = ssl.get_default_verify_paths().cafile
    credentials = grpc.ssl_channel_credentials(
        Path(authorities).read_bytes() if authorities else None
    )
    return grpc.aio.secure_channel(f"dns:///{address_of(url)}", credentials, _SETTINGS)


async def connect(channel: Any, url: URL) -> None:
    """gRPC reports a call that never left as it does a cut one, so a harmless one goes first."""
    try:
        await channel.unary_unary(_PROBE)(b"", timeout=CONNECT_SECONDS)
    except grpc.aio.AioRpcError as error:
        if error.code() in _NO_CONNECTION:
            problem = f"no answer from {address_of(url)} over gRPC: {error.details()}"
            raise TransportError(problem, did_nothing=True) from None


class Channels:
    """One channel to each place. One that fails is replaced, since gRPC would go on using it.

    It stays open for the calls that it still carries, as to an agent that is shutting down.
    """

    def __init__(self) -> None:
        self._current: dict[Origin, grpc.aio.Channel] = {}
        self._users: Counter[grpc.aio.Channel] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        channels, self._users, self._current = self._users, Counter(), {}
        await asyncio.gather(*self._closing, *(channel.close() for channel in channels))

    async def take(self, url: URL) -> grpc.aio.Channel:
        """A connected channel, to `give_back` when its call is over."""
        if (channel := self._current.get(origin(url))) is None:
            self._current[origin(url)] = channel = open_channel(url)
        self._users[channel] += 1
        if channel.get_state() is not grpc.ChannelConnectivity.READY:
            try:
                await connect(channel, url)
            except BaseException:
                self.give_back(channel, url, has_failed=True)
                raise
        return channel

    def give_back(self, channel: grpc.aio.Channel, url: URL, has_failed: bool) -> None:
        if channel not in self._users:
            return
        self._users[channel] -= 1
        if has_failed and self._current.get(origin(url)) is channel:
            del self._current[origin(url)]
        if not self._users[channel] and channel not in self._current.values():
            del self._users[channel]
            self._closing.add(closing := asyncio.create_task(channel.close()))
            closing.add_done_callback(self._closing.discard)
