"""Tells where a request to the backend comes from."""

from aiohttp import hdrs, web

from ..auth.loopback import is_local_caller
from ..protocol.errors import HttpRefusal


def check_same_origin(request: web.Request) -> None:
    """Another port is another origin. No script can set the headers that say where it runs."""
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        is_same = site == "same-origin"
    else:
        # Over plain HTTP, browsers send that header only to loopback.
        authority = headers.get(hdrs.ORIGIN, "").partition("://")[2]
        hosts = headers.get(hdrs.HOST), headers.get(hdrs.X_FORWARDED_HOST)
        is_same = bool(authority) and authority in hosts
    if not is_same:
        raise HttpRefusal(403, "only the page itself may call this, and not another origin")


def is_local(request: web.Request) -> bool:
    try:
        return is_local_caller(request)
    except OSError as error:
        raise HttpRefusal(503, f"the system will not say which user is calling: {error}") from None
