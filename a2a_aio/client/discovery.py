"""From the URL that a user gave to the agent's card."""

import asyncio
import re
from collections.abc import Iterator
from ipaddress import ip_address
from typing import Any

import msgspec
from yarl import URL

from .._util.urls import shown, under, url_as_given
from ..protocol.card import CARD_PATHS, AgentCard
from ..protocol.errors import (
    ProtocolError,
    TransportError,
)
from ..protocol.reading import convert_card, parse
from ..protocol.wire import V1, VERSION_HEADER
from .transports.base import Headers
from .transports.bodies import describe, read_body, refusal
from .transports.http import Http

MAX_CARD_BYTES = 8 * 2**20
CARD_SECONDS = 30

_SEND_PATH = re.compile("/message(:|%3[Aa])(send|stream)/?$")
_CARD_HEADERS = {"accept": "application/json", VERSION_HEADER.lower(): V1.version}
# These say nothing about whether there is a card, so no conclusion may be kept.
_PASSING_TROUBLE = (408, 429, 502, 503, 504)


class FoundCard(msgspec.Struct, frozen=True):
    card: AgentCard
    json: dict[str, Any]
    served_at: URL
    # The card's own name for the URL that the user gave, where that is an endpoint.
    given_as: str | None = None


class NoCardError(TransportError):
    """The host answers, but has no card for this agent."""


def base_of(url: URL) -> URL:
    return url.with_path(url.raw_path.partition("/.well-known/")[0], encoded=True, keep_query=True)


def without_send_path(url: URL) -> URL:
    """Some cards give the URL of a REST operation, where they should give the base of them all."""
    base, found = _SEND_PATH.subn("", url.raw_path)
    return url.with_path(base, encoded=True, keep_query=True) if found else url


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
    """A card that names no endpoint is the last resort. Other tools use these paths too."""
    reasons: list[NoCardError] = []
    without_endpoint: FoundCard | None = None
    for place, is_this_agents in _places(http.url):
        try:
            found = await _fetch(http, place, headers)
        except NoCardError as error:
            reasons.append(error)
            continue
        if not is_this_agents:
            if claimed := _claimed(found, http):
                return claimed
        elif found.card.supported_interfaces:
            return found
        else:
            without_endpoint = without_endpoint or found
    if without_endpoint:
        return without_endpoint
    # A refusal, or a document of another kind, says more than a path with nothing at it.
    reason = next((each for each in reasons if each.status in (200, 401, 403)), reasons[0])
    raise NoCardError(f"no agent card for {shown(http.url)}: {reason}", status=reason.status)


async def _fetch(http: Http, url: URL, headers: Headers | None) -> FoundCard:
    try:
        async with asyncio.timeout(CARD_SECONDS):
            response = await http.request("GET", url, _CARD_HEADERS, None, headers, is_card=True)
            body = await read_body(response, limit=MAX_CARD_BYTES)
    except TimeoutError as error:
        raise TransportError(f"no answer from {shown(url)} in {CARD_SECONDS} s") from error
    if response.status != 200:
        if response.status in _PASSING_TROUBLE:
            raise refusal(response, describe(response))
        raise NoCardError(describe(response), status=response.status)
    try:
        card = convert_card(json := parse(body))
    except ProtocolError, ValueError, RecursionError:
        card = AgentCard()
    if not (card.name or card.supported_interfaces):
        problem = f"{describe(response)}, which is not a card and names no endpoint"
        raise NoCardError(problem, status=response.status)
    return FoundCard(card, json, response.url)


def _claimed(found: FoundCard, http: Http) -> FoundCard | None:
    """A card above the user's path may be another agent's: it must name that path."""
    given = without_send_path(http.url).path.rstrip("/")
    prefix = base_of(found.served_at).path.rstrip("/")
    for interface in found.card.supported_interfaces:
        url = reachable(interface.url, found.served_at, http)
        path = without_send_path(url).path.rstrip("/")
        # An agent behind a proxy may not know the prefix that it is served under.
        if given in (path, prefix + path):
            return msgspec.structs.replace(found, given_as=interface.url)
        if path.startswith(f"{given}/"):
            return found
    return None


def _names_its_own_machine(url: URL, served_at: URL) -> bool:
    try:
        address = ip_address(url.host or "")
    except ValueError:
        return url.host in ("localhost", None)
    return address.is_unspecified or (address.is_loopback and url.host != served_at.host)


def reachable(text: str, served_at: URL, http: Http) -> URL:
    """A card's URL as seen from here. Agents often publish the address that they bind to."""
    text = text.strip()
    try:
        if "://" not in text:
            first = text.partition("/")[0]
            has_host = first == "localhost" or ":" in first or "." in first.strip(".")
            url = under(base_of(served_at), "").join(
                url_as_given(f"//{text}" if has_host else text)
            )
        else:
            url = url_as_given(text).with_user(None)
            is_secure_enough = url.scheme in ("https", served_at.scheme)
            if is_secure_enough and (
                http.trusts(url) or not _names_its_own_machine(url, served_at)
            ):
                return url
        return served_at.origin().join(url.relative())
    except ValueError:
        return base_of(served_at)


def grpc_url(text: str, served_at: URL, has_tls: bool, http: Http) -> URL:
    """A card's gRPC address as seen from here, with `https` for TLS and `http` for none.

    The address is mostly `host:port`, which does not say. It is never less secure than the card.
    """
    scheme, _, address = text.strip().rpartition("://")
    is_secure = has_tls or scheme in ("https", "grpcs") or served_at.scheme == "https"
    try:
        url = URL(f"//{address.lstrip('/')}")
        host, port = url.host, url.explicit_port or (80 if scheme == "http" else 443)
    except ValueError:
        return served_at.origin()
    if host and port == 443 and not scheme:
        is_secure = True
    url = URL.build(scheme="https" if is_secure else "http", host=host or "localhost", port=port)
    if _names_its_own_machine(url, served_at) and not http.trusts(url):
        return url.with_host(served_at.host or "localhost")
    return url
