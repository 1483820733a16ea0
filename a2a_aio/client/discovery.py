"""From the URL that a user gave to the agent's card and its endpoints."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from ipaddress import ip_address

import msgspec
from yarl import URL

from ..protocol.card import CARD_PATHS, JSONRPC, AgentCard
from ..protocol.errors import (
    InvalidAgentResponseError,
    ProtocolError,
    TransportError,
    UnsupportedOperationError,
    VersionNotSupportedError,
)
from ..protocol.reading import convert_card, parse
from ..protocol.wire import V03, V1, VERSION_HEADER, Wire, minor_version
from .http import Headers, Http, describe, read_body, shown

MAX_CARD_BYTES = 8 * 2**20
CARD_SECONDS = 30

_CARD_HEADERS = {"accept": "application/json", VERSION_HEADER.lower(): V1.version}
# These say nothing about whether there is a card, so no conclusion may be kept.
_PASSING_TROUBLE = (408, 429, 502, 503, 504)


class Endpoint(msgspec.Struct, frozen=True):
    url: URL
    wire: Wire
    tenant: str | None = None


class FoundCard(msgspec.Struct, frozen=True):
    card: AgentCard
    served_at: URL
    # The URL that the user gave, where the card shows that to be the endpoint.
    endpoint: URL | None = None


class NoCardError(TransportError):
    """The host answers, but has no card for this agent."""


def under(base: URL, path: str) -> URL:
    joined = f"{base.raw_path.rstrip('/')}/{path.lstrip('/')}"
    return base.with_path(joined, encoded=True, keep_query=True)


def _base_of(url: URL) -> URL:
    return url.with_path(url.raw_path.partition("/.well-known/")[0], encoded=True, keep_query=True)


def _places(url: URL) -> Iterator[tuple[URL, bool]]:
    """Where a card may be, and whether a card in that place is surely this agent's."""
    is_card_url = "/.well-known/" in url.path or url.path.endswith(".json")
    if is_card_url:
        yield url, True
        return
    yield from ((under(url, path), True) for path in CARD_PATHS)
    segments = [segment for segment in url.raw_path.split("/") if segment]
    for depth in reversed(range(len(segments))):
        parent = url.with_path("/".join(segments[:depth]), encoded=True, keep_query=True)
        yield from ((under(parent, path), False) for path in CARD_PATHS)
    if segments:
        yield url, True


async def find_card(http: Http, headers: Headers | None) -> FoundCard:
    refusal: TransportError | None = None
    for place, is_ours in _places(http.url):
        try:
            found = await _fetch(http, place, headers)
        except NoCardError as error:
            if refusal is None or (error.status in (401, 403) and refusal.status == 404):
                refusal = error
            continue
        if claimed := found if is_ours else _claimed(found, http):
            return claimed
    assert refusal is not None
    raise NoCardError(f"no agent card for {shown(http.url)}: {refusal}", status=refusal.status)


async def _fetch(http: Http, url: URL, headers: Headers | None) -> FoundCard:
    try:
        async with asyncio.timeout(CARD_SECONDS):
            response = await http.request(url, _CARD_HEADERS, None, headers)
            body = await read_body(response, MAX_CARD_BYTES)
    except TimeoutError as error:
        raise TransportError(f"no answer from {shown(url)} in {CARD_SECONDS} s") from error
    if response.status != 200:
        kind = TransportError if response.status in _PASSING_TROUBLE else NoCardError
        raise kind(describe(response), status=response.status)
    try:
        card = convert_card(parse(body))
    except (ProtocolError, ValueError, RecursionError):
        card = AgentCard()
    if not (card.name or card.supported_interfaces):
        raise NoCardError(f"{describe(response)}, which is not a card", status=response.status)
    return FoundCard(card, response.url)


def _claimed(found: FoundCard, http: Http) -> FoundCard | None:
    """A card above the user's path may be another agent's: it must name that path."""
    given = http.url.path.rstrip("/")
    prefix = _base_of(found.served_at).path.rstrip("/")
    for interface in found.card.supported_interfaces:
        path = _reachable(interface.url, found.served_at, http).path.rstrip("/")
        # An agent behind a proxy may not know the prefix that it is served under.
        if given in (path, prefix + path):
            is_rpc = _is_jsonrpc(interface.protocol_binding)
            return FoundCard(found.card, found.served_at, http.url if is_rpc else None)
        if path.startswith(f"{given}/"):
            return found
    return None


def _is_jsonrpc(binding: str) -> bool:
    return binding.upper().replace("-", "").replace("_", "").startswith(JSONRPC)


def _names_its_own_machine(url: URL, served_at: URL) -> bool:
    try:
        address = ip_address(url.host or "")
    except ValueError:
        return url.host in ("localhost", None)
    return address.is_unspecified or (address.is_loopback and url.host != served_at.host)


def _reachable(text: str, served_at: URL, http: Http) -> URL:
    """A card's URL as seen from here. Agents often publish the address that they bind to."""
    text = text.strip()
    try:
        if "://" not in text:
            first = text.partition("/")[0]
            has_host = first == "localhost" or ":" in first or "." in first.strip(".")
            url = under(_base_of(served_at), "").join(URL(f"//{text}" if has_host else text))
        else:
            url = URL(text).with_user(None)
            is_secure_enough = url.scheme in ("https", served_at.scheme)
            if is_secure_enough and (
                http.trusts(url) or not _names_its_own_machine(url, served_at)
            ):
                return url
        return served_at.origin().join(url.relative())
    except ValueError:
        return _base_of(served_at)


def endpoints_at(url: URL, version: Wire | None) -> list[Endpoint]:
    """With no card, 0.3 goes first: some old servers take 1.0's methods and misread its parts."""
    return [Endpoint(url, wire) for wire in ((version,) if version else (V03, V1))]


def endpoints_of(found: FoundCard, http: Http, version: Wire | None) -> list[Endpoint]:
    """The endpoints to try, best first. Cards misstate their version, so both are listed."""
    interfaces = found.card.supported_interfaces
    if not interfaces:
        if found.served_at.path.endswith(".json") and found.served_at == http.url:
            raise InvalidAgentResponseError(f"the card at {shown(http.url)} names no endpoint")
        return endpoints_at(http.url, version)
    spoken = [item for item in interfaces if _is_jsonrpc(item.protocol_binding)]
    if not spoken:
        offered = ", ".join(sorted({item.protocol_binding for item in interfaces}))
        raise UnsupportedOperationError(f"the agent offers only {offered}; this needs {JSONRPC}")
    offers: dict[Wire, Endpoint] = {}
    for interface in spoken:
        major = minor_version(interface.protocol_version.lstrip("vV")).partition(".")[0]
        wire = V03 if major in ("0", "") else V1
        if major.isdigit() and major not in ("0", "1") and len(spoken) > 1:
            continue
        url = _reachable(interface.url, found.served_at, http)
        if found.endpoint and (not offers or url.path == found.endpoint.path):
            url = found.endpoint
        offers.setdefault(wire, Endpoint(url, wire, interface.tenant))
    if not offers:
        raise VersionNotSupportedError("the agent offers neither A2A 1.0 nor 0.3")
    best = offers.get(V1) or offers[V03]
    wires = [version] if version else [best.wire, V03 if best.wire is V1 else V1]
    return [offers.get(wire) or Endpoint(best.url, wire, best.tenant) for wire in wires]
