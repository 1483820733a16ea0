"""The HTTP+JSON binding of 1.0."""

from functools import partial
from typing import Any

from aiohttp import hdrs, web
from msgspec.structs import replace

from ...protocol import operations, rest
from ...protocol.errors import HttpRefusal, InvalidParamsError, VersionNotSupportedError
from ...protocol.operations import Operation
from ...protocol.reading import convert, parse, read
from ...protocol.wire import V1, encode
from ..capabilities import Headers
from .agent import HttpAgent
from .exchange import Exchange, route_handler
from .headers import requested_version


def rest_routes(agent: HttpAgent, base: str) -> list[web.RouteDef]:
    if V1 not in agent.handler.checks.wires:
        return []
    # The specification's text subscribes with POST, and its definitions with GET.
    subscribe = rest.ROUTES[operations.SUBSCRIBE]._replace(method="GET")
    routes = []
    for prefix in (base, base + "/{tenant}"):
        for operation, (method, path) in [(operations.SUBSCRIBE, subscribe), *rest.ROUTES.items()]:
            handler = route_handler(partial(RestExchange, operation), agent)
            options = {"allow_head": False} if method == "GET" else {}
            routes.append(web.route(method, prefix + path, handler, **options))
    return routes


class RestExchange(Exchange):
    __slots__ = ()

    request: web.Request

    def __init__(
        self, operation: Operation, agent: HttpAgent, request: web.Request, headers: Headers
    ) -> None:
        super().__init__(agent, request, headers)
        self.operation = operation

    def read(self, body: bytes, accept: str) -> None:
        request, checks, kind = self.request, self.agent.handler.checks, self.operation.params
        version = requested_version(self.headers, request)
        if version and checks.check_version(version) is not V1:
            raise VersionNotSupportedError("this agent serves A2A 0.3 over JSON-RPC only")
        checks.check_offered(self.operation)
        self.agent.handler.limits.check_body(body)
        self.streams, in_path = self.operation.streams, request.match_info
        if kind is operations.SendMessageRequest:
            params = read(body, kind)
            tenant = in_path.get("tenant")
            self.params = replace(params, tenant=tenant) if tenant else params
            return
        fields = parse(body) if body.strip() and request.method == "POST" else dict(request.query)
        if not isinstance(fields, dict):
            raise InvalidParamsError("the body must be a JSON object")
        # The path stands above any other spelling of its fields.
        fields.pop("task_id", None)
        self.params = convert(fields | in_path, kind)

    def media_type(self) -> str:
        """The specification recommends its own type, but many clients know only plain JSON."""
        headers = self.request.headers
        named = headers.get(hdrs.ACCEPT, "") + headers.get(hdrs.CONTENT_TYPE, "")
        return rest.MEDIA_TYPE if rest.MEDIA_TYPE in named else "application/json"

    def write(self, result: Any) -> bytes:
        return encode(result)

    def envelope(self) -> bytes:
        return b""

    def describe(self, error: Exception) -> bytes:
        return rest.write_error(self.agent.handler.for_caller(error))

    def error_frame(self, error: Exception) -> bytes:
        return b"event: error\ndata: %b\n\n" % self.describe(error)

    def error_response(self, error: Exception) -> web.Response:
        shown = self.agent.handler.for_caller(error)
        return web.Response(
            body=rest.write_error(shown),
            status=shown.http_status,
            headers=shown.headers if isinstance(shown, HttpRefusal) else None,
            content_type=self.media_type(),
        )
