"""Tells our own user's programs from other users', and from what only passes through here."""

import os
import sys
from collections.abc import Collection, Mapping

from aiohttp import HttpVersion11
from multidict import istr
lazy from aiohttp import web

from .._util.urls import is_loopback_host, is_loopback_url
from .socket_owner import peer_uid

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
ROOT_UID = 0

# Keyed by `request.task`, of which aiohttp has one for each connection.
_is_ours: dict[object, bool] = {}
# Bound once, since each open connection would otherwise hold a method object of its own.
_forget = _is_ours.pop


def is_local_caller(request: web.Request, origins: Collection[str] = ()) -> bool:
    """Raises `OSError` if the system will not say which user is calling."""
    # With no settings, nginx adds no forwarding header, but before 1.29.7 it speaks HTTP/1.0.
    headers = request.headers
    if request.version != HttpVersion11 or _HOST not in headers or looks_foreign(headers, origins):
        return False
    remote = request.remote
    if sys.platform != "linux":
        return is_loopback_host(remote)
    # A Unix socket's peer has no address.
    if remote and not is_loopback_host(remote):
        return False
    if (task := request.task) not in _is_ours:
        connection = request.get_extra_info("socket")
        _is_ours[task] = connection is not None and peer_uid(connection) in (os.geteuid(), ROOT_UID)
        task.add_done_callback(_forget)
    return _is_ours[task]


def looks_foreign(headers: Mapping[str, str], origins: Collection[str]) -> bool:
    """A local proxy also connects from loopback, and a local browser runs any site's scripts."""
    for name in _FORWARDING_HEADERS:
        if name in headers:
            return True
    if not is_loopback_url("//" + headers.get(_HOST, "localhost")):
        return True
    origin = headers.get(_ORIGIN)
    return not (origin is None or origin in origins or is_loopback_url(origin))
