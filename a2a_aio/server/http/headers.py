"""The version that a request asks for, and the CORS and extension headers of a response."""

from collections.abc import Collection, Iterable

from aiohttp import hdrs, web
from aiohttp.web_urldispatcher import AbstractResource
from multidict import istr

from ..._util.urls import http_url
from ...protocol.wire import EXTENSIONS_HEADERS, VERSION_HEADER
from ..capabilities import CapabilityChecks, Headers

_VERSION = istr(VERSION_HEADER)
_EXPOSED = ", ".join((*EXTENSIONS_HEADERS, "WWW-Authenticate", "Retry-After", "ETag"))


def requested_version(headers: Headers, request: web.Request | None) -> str | None:
    version = headers.get(_VERSION)
    if version is None and request is not None and request.rel_url.raw_query_string:
        return request.query.get(VERSION_HEADER)
    return version


def origins_of(cors: Iterable[str]) -> set[str]:
    """As browsers write them."""
    return {each if each == "*" else str(http_url(each, "cors").origin()) for each in cors}


async def _preflight(request: web.Request) -> web.Response:
    headers = {hdrs.ACCESS_CONTROL_ALLOW_METHODS: "GET, POST, DELETE"}
    if asked := request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, ""):
        headers[hdrs.ACCESS_CONTROL_ALLOW_HEADERS] = asked if asked.isascii() else ""
    return web.Response(status=204, headers=headers | {hdrs.ACCESS_CONTROL_MAX_AGE: "600"})


class AddedHeaders:
    """Adds headers to an agent's responses, and to no others of its app."""

    def __init__(self, checks: CapabilityChecks, origins: Collection[str]) -> None:
        self._checks = checks
        self._origins = origins
        self._resources: set[AbstractResource | None] = set()

    def add_routes(self, app: web.Application, routes: list[web.RouteDef]) -> None:
        if self._origins:
            paths = dict.fromkeys(route.path for route in routes)
            routes = routes + [web.options(path, _preflight) for path in paths]
        self._resources.update(route.resource for route in app.add_routes(routes))
        if (self._origins or self._checks.extensions) and self._add not in app.on_response_prepare:
            app.on_response_prepare.append(self._add)

    async def _add(self, request: web.Request, response: web.StreamResponse) -> None:
        if request.match_info.route.resource not in self._resources:
            return
        headers = response.headers
        if activated := self._checks.activated(request.headers):
            headers.update(dict.fromkeys(EXTENSIONS_HEADERS, ", ".join(sorted(activated))))
        if self._origins:
            headers.add(hdrs.VARY, hdrs.ORIGIN)
            origin = "*" if "*" in self._origins else request.headers.get(hdrs.ORIGIN)
            if origin and origin in self._origins:
                # Never with credentials: a page must hold a token, and cannot ride on a cookie.
                headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = origin
                headers[hdrs.ACCESS_CONTROL_EXPOSE_HEADERS] = _EXPOSED
