"""Serves an agent's card, for the address that each caller used."""

import hashlib
import re
import time
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache, partial
from typing import Any

import msgspec
from aiohttp import hdrs, web
from msgspec.structs import replace
from yarl import URL

from ..._util.arguments import Pem
from ..._util.urls import is_unspecified_host, web_url
from ...protocol import v03
from ...protocol.card import GRPC, JSONRPC, REST, AgentCard, AgentCardSignature, AgentInterface
from ...protocol.errors import UsageError
from ...protocol.wire import V03, V1, VERSION_HEADER, encode, minor_version
from ..capabilities import CapabilityChecks
from ..card import for_hosts_route
from .headers import requested_version

# An agent that signs nothing does not load cryptography.
lazy from ...auth.keys import private_key
lazy from ...auth.signing import sign_card

_HOST = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?", re.ASCII)
_PATH = re.compile(r"(?:/[\w.~%-]+)+", re.ASCII)
_VARY = f"{VERSION_HEADER}, Forwarded, X-Forwarded-Host, X-Forwarded-Proto, X-Forwarded-Prefix"
_OFFERS = ((JSONRPC, V1), (REST, V1), (GRPC, V1), (JSONRPC, V03))


def base_of(url: str, rpc_path: str) -> str:
    """The agent's base URL, from either that or its JSON-RPC URL."""
    parsed = web_url(url)
    if parsed is None or is_unspecified_host(parsed.host):
        raise UsageError(f"`url` must be an http(s) address that callers can reach, not {url!r}")
    path = parsed.raw_path.rstrip("/").removesuffix(rpc_path.rstrip("/"))
    return str(parsed.with_path(path, encoded=True)).rstrip("/")


def _address_used(request: web.Request) -> str:
    """Proxy headers are believed: they change only the card that their own sender gets."""

    def first(header: str) -> str:
        return request.headers.get(header, "").partition(",")[0].strip()

    forwarded = request.forwarded[0] if request.forwarded else {}
    scheme = (forwarded.get("proto") or first(hdrs.X_FORWARDED_PROTO)).lower()
    host = forwarded.get("host") or first(hdrs.X_FORWARDED_HOST) or first(hdrs.HOST)
    if not _HOST.fullmatch(host) or host.startswith(("0.0.0.0", "[::]")):
        local = request.get_extra_info("sockname")
        is_network = isinstance(local, tuple)
        host = URL.build(host=local[0], port=local[1]).raw_authority if is_network else "localhost"
    prefix = first("X-Forwarded-Prefix").rstrip("/")
    return (
        f"{scheme if scheme in ('http', 'https') else request.scheme}://{host}"
        f"{prefix if _PATH.fullmatch(prefix) else ''}"
    )


def _as_json(card: AgentCard, serves_03: bool) -> v03.Json:
    json: v03.Json = msgspec.to_builtins(card)
    return v03.add_card_fields(json, card) if serves_03 else json


def _signer(pem: Pem) -> Callable[[dict[str, Any]], list[AgentCardSignature]]:
    return partial(sign_card, key=private_key(pem))


class Cards:
    def __init__(
        self,
        card: AgentCard,
        checks: CapabilityChecks,
        base_url: str | None,
        rpc_path: str,
        signing_key: Pem | None,
        *,
        host_passes_keys: bool,
        grpc_address: Callable[[str | None], str | None] | None,
    ) -> None:
        # Whether the developer has declared that a route of their own hands us its headers.
        self.host_passes_keys = host_passes_keys
        # Whether the library's own routes have been added to an app.
        self.has_routes = False
        self._for_host: dict[bool, AgentCard] = {}
        self._card = card
        self._checks = checks
        self._base_url = base_url
        self._rpc_path = rpc_path
        self._grpc_address = grpc_address
        self._modified = formatdate(time.time(), usegmt=True)
        self._render = lru_cache(maxsize=32)(self._render_afresh)
        self._sign = None if signing_key is None else _signer(signing_key)
        if self._sign:
            if not base_url:
                raise UsageError(
                    "`signing_key` needs `url`, or any caller could get its own address signed"
                )
            # A card that cannot be signed fails now, and not at its first request.
            self._render(base_url, V03 in checks.wires)

    def forget(self) -> None:
        """For when an address has changed."""
        self._for_host.clear()
        self._render.cache_clear()

    def _placed(self, card: AgentCard, url: str | None, bindings: tuple[str, ...]) -> AgentCard:
        """With the interfaces that it lists, or else with ours. A configured `url` wins.

        A gRPC port is always listed, if the card's readers can reach it.
        """
        checks = self._checks
        addresses: dict[str, str | None] = dict.fromkeys(bindings, url)
        addresses[GRPC] = self._grpc_address(url) if self._grpc_address else None
        ours = [
            AgentInterface(address, binding, wire.version, checks.tenant if wire is V1 else None)
            for binding, wire in _OFFERS
            if wire in checks.wires and (address := addresses.get(binding))
        ]
        listed = [
            replace(each, url=url)
            if url and self._base_url and each.protocol_binding in bindings
            else each
            for each in card.supported_interfaces
        ]
        if listed and all(each.protocol_binding != GRPC for each in listed):
            listed += [each for each in ours if each.protocol_binding == GRPC]
        return replace(card, supported_interfaces=listed or ours)

    def _at_our_routes(self, card: AgentCard, base_url: str) -> AgentCard:
        return self._placed(card, base_url + self._rpc_path, (JSONRPC, REST))

    def _at_hosts_route(self, card: AgentCard, url: str | None) -> AgentCard:
        """Such a route speaks only JSON-RPC."""
        card = for_hosts_route(card, self.host_passes_keys)
        return self._placed(card, url, (JSONRPC,))

    def _for_request(self, card: AgentCard, request: web.Request | None) -> AgentCard:
        if self._base_url:
            if self.has_routes:
                return self._at_our_routes(card, self._base_url)
            return self._at_hosts_route(card, self._base_url + self._rpc_path)
        if request is None:
            return self._at_hosts_route(card, None)
        if not self.has_routes:
            return self._at_hosts_route(card, _address_used(request) + request.rel_url.raw_path)
        path = request.rel_url.raw_path.removesuffix("/extendedAgentCard").rstrip("/")
        mount, found, _ = path.rpartition(self._rpc_path.rstrip("/") or "//")
        return self._at_our_routes(card, _address_used(request) + (mount if found else path))

    def _signed(self, card: AgentCard, serves_03: bool) -> AgentCard:
        if self._sign is None:
            return card
        signatures = self._sign(_as_json(card, serves_03))
        return replace(card, signatures=[*signatures, *card.signatures])

    def for_call(self, card: AgentCard, request: web.Request | None) -> AgentCard:
        """An extended card, for the address at which its request came in."""
        return self._signed(self._for_request(card, request), V03 in self._checks.wires)

    def for_grpc_call(self, card: AgentCard) -> AgentCard:
        """An extended card. A gRPC call does not say where the agent's HTTP routes are."""
        base_url = self._base_url if self.has_routes else None
        card = self._at_our_routes(card, base_url) if base_url else self._placed(card, None, ())
        return self._signed(card, serves_03=False)

    def for_host(self) -> AgentCard:
        """The public card, signed as its own JSON, which has no fields of 0.3."""
        if self.has_routes not in self._for_host:
            card = self._signed(self._for_request(self._card, None), serves_03=False)
            self._for_host[self.has_routes] = card
        return self._for_host[self.has_routes]

    def _render_afresh(self, base_url: str, serves_03: bool) -> tuple[bytes, str]:
        card = self._signed(self._at_our_routes(self._card, base_url), serves_03)
        body = encode(_as_json(card, serves_03))
        return body, hashlib.sha256(body).hexdigest()[:32]

    async def handle(self, own_path: str, request: web.Request) -> web.Response:
        # What stands before our own path is the prefix, whoever mounted us there.
        mount = request.rel_url.raw_path.removesuffix(own_path)
        base_url = self._base_url or _address_used(request) + mount
        asks_for_1 = minor_version(requested_version(request.headers, request) or "") == V1.version
        wires = self._checks.wires
        body, etag = self._render(base_url, V03 in wires and not (asks_for_1 and V1 in wires))
        headers = {
            hdrs.ETAG: f'"{etag}"',
            hdrs.LAST_MODIFIED: self._modified,
            hdrs.CACHE_CONTROL: "max-age=300",
            hdrs.VARY: _VARY,
        }
        if any(known.value in (etag, "*") for known in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, headers=headers, content_type="application/json")
