"""Chooses among a card's interfaces (8.3.2): the endpoints to try, best first. No I/O."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from urllib.parse import unquote, unquote_plus

import msgspec
from msgspec.structs import replace
from yarl import URL

from .._util.extras import extra
from .._util.urls import origin, shown
from ..protocol.card import GRPC, JSONRPC, REST, AgentInterface
from ..protocol.errors import (
    InvalidAgentResponseError,
    UnsupportedOperationError,
    UsageError,
    VersionNotSupportedError,
)
from ..protocol.identity import our_server_in_card
from ..protocol.wire import V03, V1, Wire, minor_version, wire_for
from .discovery import FoundCard, base_of, grpc_url, reachable, without_send_path
from .transports.base import Endpoint
from .transports.http import Http


class Pins(msgspec.Struct, frozen=True):
    """What the user has decided. The card decides the rest."""

    wire: Wire | None = None
    binding: str | None = None
    tenant: str | None = None


def pins_for(version: str | None, binding: str | None, tenant: str | None) -> Pins:
    try:
        wire = wire_for(str(version)) if version else None
    except VersionNotSupportedError as error:
        raise UsageError(error.message) from error
    known = _binding_named(str(binding)) if binding else None
    if binding and not known:
        raise UsageError(f"`binding` must be {JSONRPC!r}, {REST!r} or {GRPC!r}, not {binding!r}")
    if known == GRPC:
        with extra("grpc"):
            import_module(".transports.grpc.transport", __package__)
    if tenant is not None and not (tenant and isinstance(tenant, str)):
        raise UsageError("`tenant` must be a string that is not empty")
    if known in (REST, GRPC) or tenant:
        # 0.3 has no place for a tenant, so falling back to it would reach the wrong tasks.
        if wire is V03:
            raise UsageError(f"{'`tenant`' if tenant else known} needs version 1.0, not 0.3")
        wire = V1
    return Pins(wire, known, tenant)


def _binding_named(name: str) -> str | None:
    letters = "".join(filter(str.isalpha, name.upper()))
    if letters.startswith(JSONRPC):
        return JSONRPC
    return {"HTTPJSON": REST, "REST": REST, GRPC: GRPC}.get(letters)


@cache
def _has_grpc() -> bool:
    """Without importing it, which takes a while."""
    return all(find_spec(name) for name in ("grpc", "google")) and bool(
        find_spec("google.protobuf")
    )


def endpoints_at(url: URL, pins: Pins) -> list[Endpoint]:
    """With no card, 0.3 goes first: some old servers take 1.0's methods and misread its parts."""
    if pins.binding == REST:
        url = without_send_path(url)
    wires = (pins.wire,) if pins.wire else (V03, V1)
    return [Endpoint(url, wire, pins.tenant, pins.binding or JSONRPC) for wire in wires]


def endpoints_of(found: FoundCard, http: Http, pins: Pins) -> list[Endpoint]:
    if not found.card.supported_interfaces:
        if found.served_at.path.endswith(".json") and found.served_at == http.url:
            raise InvalidAgentResponseError(f"the card at {shown(http.url)} names no endpoint")
        return endpoints_at(http.url, pins)
    offers = _offers(found, http, pins)
    if pins.wire:
        offers = [offer for offer in offers if offer.wire is pins.wire] or offers
    if pins.tenant:
        offers = [offer for offer in offers if offer.tenant == pins.tenant] or offers
    if found.given_as:
        # The user has named one of them, and the others may be other deployments.
        offers = [offer for offer in offers if offer.url == without_send_path(http.url)] or offers
    best = offers[0]
    if best.binding == JSONRPC:
        best = next((it for it in offers if it.binding == JSONRPC and it.wire is V1), best)
    if best.binding != GRPC:
        # A restart must not leave a client on gRPC, whose numbers are not quite JSON's.
        offers = [offer for offer in offers if offer.binding != GRPC]
    ranked = [best, *(each for each in offers if _leads_to_same_tasks(each, best, http.url))]
    if pins.wire:
        ranked = [replace(it, wire=pins.wire, tenant=pins.tenant or it.tenant) for it in ranked]
    elif best.binding == JSONRPC:
        # Cards misstate their version.
        ranked.append(replace(best, wire=V03 if best.wire is V1 else V1))
    return list(dict.fromkeys(ranked))


def _leads_to_same_tasks(offer: Endpoint, best: Endpoint, given: URL) -> bool:
    """Not if it lacks the best endpoint's tenant, or the query that the user gave for it."""
    query = given.raw_query_string
    loses_query = query in best.url.raw_query_string and query not in offer.url.raw_query_string
    return offer.tenant == best.tenant and not loses_query


def _version(interface: AgentInterface) -> str:
    return minor_version(interface.protocol_version.lstrip("vV"))


def _major(interface: AgentInterface) -> str:
    return _version(interface).partition(".")[0]


def _is_later_than_ours(interface: AgentInterface) -> bool:
    return _major(interface) not in ("0", "") and _version(interface) != V1.version


def _offers(found: FoundCard, http: Http, pins: Pins) -> list[Endpoint]:
    """The card's interfaces that we can use, in its order. Later versions than ours go last."""
    interfaces = found.card.supported_interfaces
    spoken = []
    for interface in interfaces:
        binding = _binding_named(interface.protocol_binding)
        wire = V03 if _major(interface) in ("0", "") else V1
        is_allowed = pins.binding in (None, binding) and (binding != GRPC or _has_grpc())
        if binding and is_allowed and (binding == JSONRPC or V03 not in (wire, pins.wire)):
            spoken.append((interface, binding, wire))
    if not spoken:
        names = {f"{item.protocol_binding} {item.protocol_version}" for item in interfaces}
        needed = pins.binding or (JSONRPC if pins.wire is V03 else f"{JSONRPC}, or {REST}")
        lacks_extra = (
            any(name.upper().startswith(f"{GRPC} 1") for name in names) and not _has_grpc()
        )
        advice = "; for gRPC, pip install 'a2a-aio[grpc]'" if lacks_extra else ""
        raise UnsupportedOperationError(
            f"the agent offers only {', '.join(sorted(names))}; this needs "
            f"{needed.replace(REST, f'{REST} 1.0').replace(GRPC, f'{GRPC} 1.0')}{advice}"
        )
    offers = []
    spoken.sort(key=lambda each: _is_later_than_ours(each[0]))
    for interface, binding, wire in spoken:
        major = _major(interface)
        if major.isdigit() and major not in ("0", "1") and len(spoken) > 1:
            continue
        if binding == GRPC:
            offers.append(_grpc_endpoint(interface, found, http))
            continue
        url = _url_of(interface, binding, found, http)
        offers.append(Endpoint(url, wire, interface.tenant or None, binding))
    if not offers:
        raise VersionNotSupportedError("the agent offers neither A2A 1.0 nor 0.3")
    return sorted(offers, key=lambda offer: _is_last_resort(offer, http))


def _is_last_resort(offer: Endpoint, http: Http) -> bool:
    """gRPC is, where it would go without the user's session, or could take no credentials."""
    is_trusted = offer.is_vouched_for or http.trusts(offer.url)
    return offer.binding == GRPC and (http.has_users_session or not is_trusted)


def _grpc_endpoint(interface: AgentInterface, found: FoundCard, http: Http) -> Endpoint:
    """gRPC nearly always has a port of its own, so a trusted host's card may name one."""
    server = our_server_in_card(found.card)
    url = grpc_url(interface.url, found.served_at, bool(server and server.has_grpc_tls), http)
    is_vouched_for = url.host == found.served_at.host and http.trusts(found.served_at)
    return Endpoint(url, V1, interface.tenant or None, GRPC, is_vouched_for)


def _url_of(interface: AgentInterface, binding: str, found: FoundCard, http: Http) -> URL:
    """Where a card names the place that the user gave, the user's spelling and query are kept."""
    is_given = interface.url == found.given_as
    url = http.url if is_given else reachable(interface.url, found.served_at, http)
    url, given = without_send_path(url) if binding == REST else url, base_of(http.url)
    if is_given or origin(url) != origin(given) or _segments(url) != _segments(given):
        return url
    # A server may tell a path from the same with a slash at its end, so there the card is right.
    path = given.raw_path.rstrip("/") + ("/" if url.raw_path.endswith("/") else "")
    cards_own = [
        pair
        for pair in url.raw_query_string.split("&")
        if unquote_plus(pair.partition("=")[0]) not in given.query
    ]
    query = "&".join(filter(None, [given.raw_query_string, *cards_own]))
    return URL.build(
        scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True
    )


def _segments(url: URL) -> list[str]:
    return [unquote(segment) for segment in url.raw_path.rstrip("/").split("/")]
