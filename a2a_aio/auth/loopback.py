"""Tells a program on this machine from anything that only arrives by way of it."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache
from ipaddress import ip_address
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from aiohttp import HttpVersion11
from multidict import istr

if TYPE_CHECKING:
    from aiohttp import web

_FORWARDING_HEADERS = tuple(
    map(
        istr,
        (
            "Forwarded",
            "Via",
            "X-Forwarded-For",
            "X-Forwarded-Host",
            "X-Forwarded-Proto",
            "X-Real-IP",
            "CF-Connecting-IP",
        ),
    )
)
_HOST, _ORIGIN = istr("Host"), istr("Origin")


@lru_cache(maxsize=256)
def is_loopback_host(host: str | None) -> bool:
    try:
        address = ip_address(host or "")
    except ValueError:
        return (host or "").lower().removesuffix(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=256)
def is_loopback_url(url: str) -> bool:
    try:
        return is_loopback_host(urlsplit(url).hostname)
    except ValueError:
        return False


def is_direct_loopback(request: web.Request, origins: Collection[str] = ()) -> bool:
    """A local proxy also connects from loopback, and a local browser runs any site's scripts."""
    headers = request.headers
    # With no settings, nginx adds no forwarding header, but it does speak HTTP/1.0.
    if request.version != HttpVersion11 or not is_loopback_host(request.remote):
        return False
    if any(map(headers.__contains__, _FORWARDING_HEADERS)):
        return False
    origin = headers.get(_ORIGIN)
    return is_loopback_url("//" + headers.get(_HOST, "")) and (
        origin is None or origin in origins or is_loopback_url(origin)
    )
