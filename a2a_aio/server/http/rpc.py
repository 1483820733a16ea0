"""The JSON-RPC binding, in both versions."""

from typing import Any

from aiohttp import web

from ...protocol import jsonrpc, operations
from ...protocol.errors import HttpRefusal, InvalidParamsError, MethodNotFoundError
from ...protocol.reading import parse, read
from ...protocol.sse import SSE
from ...protocol.wire import V03
from .exchange import Exchange
from .headers import requested_version


class RpcExchange(Exchange):
    __slots__ = ()

    may_pad = True

    def read(self, body: bytes, accept: str) -> None:
        handler = self.agent.handler
        checks = handler.checks
        handler.limits.check_body(body)
        try:
            request = jsonrpc.read_request(body)
        except jsonrpc.BadEnvelope as error:
            self.request_id = error.request_id
            raise
        self.request_id = request.id
        version = requested_version(self.headers, self.request)
        if version and version not in checks.served:
            checks.check_version(version)
        if (known := jsonrpc.METHODS.get(request.method)) is None:
            raise MethodNotFoundError(f"there is no method {request.method[:100]!r}")
        self.operation, wire = known
        self.wire = wire if wire.version in checks.served else checks.check_version(wire.version)
        self.streams = self.operation.streams
        if wire is V03 and self.operation is operations.SUBSCRIBE and SSE not in accept:
            # Callers that say `taskId` poll with this method, and read one JSON answer.
            names = parse(request.params)
            if isinstance(names, dict) and not names.get("id"):
                self.operation, self.streams = operations.GET, False
        checks.check_offered(self.operation, self.wire)
        try:
            self.params = read(request.params, self.operation.params)
        except InvalidParamsError as error:
            raise InvalidParamsError(f"invalid `params`: {error}") from error

    def write(self, result: Any) -> bytes:
        return jsonrpc.write_result(self.request_id, self.wire.write(result))

    def envelope(self) -> bytes:
        return jsonrpc.result_opening(self.request_id)

    def describe(self, error: Exception) -> bytes:
        return jsonrpc.write_error(self.request_id, self.agent.handler.for_caller(error), self.wire)

    def error_frame(self, error: Exception) -> bytes:
        return b"data: %b\n\n" % self.describe(error)

    def error_response(self, error: Exception) -> web.Response:
        error = self.agent.handler.for_caller(error)
        if isinstance(error, HttpRefusal):
            return web.Response(
                body=self.describe(error),
                status=error.http_status,
                headers=error.headers,
                content_type=self.media_type(),
            )
        if self.streams and self.wire is V03:
            # 0.3 clients read nothing but events, and would take plain JSON for an empty stream.
            return web.Response(body=self.error_frame(error), content_type=SSE)
        return web.Response(body=self.describe(error), content_type=self.media_type())
