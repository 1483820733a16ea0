"""Posts push notifications, and keeps callers from aiming them at private addresses (13.2)."""

import logging
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import aiohttp

from .._util.arguments import listed
from .._util.timeouts import PeerTimeout
from .._util.urls import http_url, web_url
from ..auth.fetching import NETWORK_ERRORS
from ..protocol.errors import InvalidParamsError, UsageError
from ..protocol.operations import TaskPushNotificationConfig
from ..protocol.rest import MEDIA_TYPE
from ..protocol.wire import PUSH_TOKEN_HEADER, V1, VERSION_HEADER
from .webhook import Webhook

logger = logging.getLogger("a2a_aio.push")

TIMEOUT_SECONDS = 10
_SLOWEST_BYTES_A_SECOND = 1_000_000
_MAX_FIELD_LENGTH = 8000

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Not public, though `is_global` says that they are in some Python versions. The last is Azure's.
_SPECIAL = [ip_network(text) for text in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")]


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        # These forms carry an IPv4 address, which is where they lead.
        if carried := address.ipv4_mapped or address.sixtofour:
            return is_public(carried)
        if address in _NAT64:
            return is_public(IPv4Address(int(address) & 0xFFFFFFFF))
        return address in _GLOBAL_UNICAST and address.is_global and not address.teredo
    is_special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not is_special


class PushNotifications:
    """Webhooks reach public addresses, and the names, addresses and networks in `allow_hosts`."""

    def __init__(self, allow_hosts: Iterable[str] = ()) -> None:
        self._names: set[str | None] = set()
        self._networks = []
        for host in listed(allow_hosts):
            try:
                self._networks.append(ip_network(host.strip("[] "), strict=False))
            except ValueError:
                if not host or any(mark in host for mark in ":/*@ "):
                    raise UsageError(
                        f"{host!r} in `allow_hosts` is not a name, an address or a network"
                    ) from None
                self._names.add(host.lower())

    def allows_name(self, host: str | None) -> bool:
        return host in self._names

    def allows_address(self, text: str) -> bool:
        address = ip_address(text)
        plain = getattr(address, "ipv4_mapped", None) or address
        return is_public(address) or any(plain in network for network in self._networks)


class _NotAllowed(OSError):
    pass


class Poster:
    """Owns the HTTP sessions that an agent's webhooks are posted through."""

    def __init__(self, settings: PushNotifications) -> None:
        self._settings = settings
        # One that checks each address, and one for the names that are allowed wherever they lead.
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def check(self, config: TaskPushNotificationConfig) -> None:
        """Refuses early what can be seen to be wrong. A name is judged when it is connected to."""
        url = web_url(config.url)
        if not (url and (host := url.host)) or url.user or url.password:
            raise InvalidParamsError("a push config's `url` must be http(s), with no user in it")
        for value in (config.url, *_secret_headers(config).values()):
            if len(value) > _MAX_FIELD_LENGTH or not (value.isascii() and value.isprintable()):
                raise InvalidParamsError(
                    "a push config's `url`, `token` and `authentication` must be printable "
                    f"ASCII, and at most {_MAX_FIELD_LENGTH} characters"
                )
        is_local = f".{host.rstrip('.')}".endswith(".localhost")
        try:
            is_allowed = self._settings.allows_address("127.0.0.1" if is_local else host)
        except ValueError:
            return
        if not (is_allowed or self._settings.allows_name(host)):
            raise InvalidParamsError(
                "a push config's `url` must be a public address, or one in the agent's allow_hosts"
            )

    def _checked_socket(self, address: tuple[Any, ...]) -> socket.socket:
        """This sees the address that is really used, whatever DNS said before."""
        if not self._settings.allows_address(address[4][0]):
            raise _NotAllowed("not a public address")
        return socket.socket(*address[:3])

    def _session(self, is_trusted: bool) -> aiohttp.ClientSession:
        if is_trusted not in self._sessions:
            factory = None if is_trusted else self._checked_socket
            self._sessions[is_trusted] = aiohttp.ClientSession(
                # Idle connections are open files too, so they are not kept for long.
                connector=aiohttp.TCPConnector(
                    limit=0, socket_factory=factory, keepalive_timeout=2
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(None),
            )
        return self._sessions[is_trusted]

    async def post(self, hook: Webhook, body: bytes) -> tuple[str, bool]:
        """Gives how it went, and whether it is worth another try."""
        config, url = hook.config, http_url(hook.config.url, "url")
        headers = {
            "Content-Type": MEDIA_TYPE if hook.version == V1.version else "application/json",
            VERSION_HEADER: hook.version,
            **_secret_headers(config),
        }
        session = self._session(self._settings.allows_name(url.host))
        try:
            async with (
                PeerTimeout(TIMEOUT_SECONDS + len(body) / _SLOWEST_BYTES_A_SECOND),
                session.post(url, data=body, headers=headers, allow_redirects=False) as reply,
            ):
                if reply.status < 300:
                    return "delivered", False
                problem, may_pass = f"HTTP {reply.status}", reply.status in (408, 425, 429)
                may_pass |= reply.status >= 500
        except (*NETWORK_ERRORS, ValueError) as error:
            is_refused = isinstance(error.__cause__, _NotAllowed)
            problem = "not a public address" if is_refused else type(error).__name__
            may_pass = not (is_refused or isinstance(error, ValueError))
        # Not the URL, which may hold a secret.
        logger.warning("Webhook %r of task %s failed: %s", config.id, config.task_id, problem)
        return problem, may_pass

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()


def _secret_headers(config: TaskPushNotificationConfig) -> dict[str, str]:
    headers = {PUSH_TOKEN_HEADER: config.token} if config.token else {}
    if (login := config.authentication) and login.credentials:
        headers["Authorization"] = f"{login.scheme or 'Bearer'} {login.credentials}"
    return headers
