"""The JSON-RPC binding, in both versions: from a body to an answer, and from there to HTTP."""

from __future__ import annotations

from typing import Any

from aiohttp import hdrs, web
from multidict import istr

from ..engine.context import Call
from ..engine.feed import Reader
from ..engine.limits import Overloaded
from ..protocol import jsonrpc, operations
from ..protocol.errors import (
    InvalidParamsError,
    MethodNotFoundError,
    ProtocolError,
    UnsupportedOperationError,
)
from ..protocol.operations import Operation
from ..protocol.reading import parse, read
from ..protocol.wire import V03, V1, VERSION_HEADER, wire_for
from .body import BodyTooLarge, check_body, read_body
from .padding import Padding
from .service import Service, for_caller
from .sse import EventStream, Pump, error_frame

_VERSION = istr(VERSION_HEADER)


def requested_version(request: web.Request) -> str | None:
    version = request.headers.get(_VERSION)
    if version is None and request.rel_url.raw_query_string:
        return request.query.get(VERSION_HEADER)
    return version


class Exchange:
    """One request. Whatever is known of it when it fails goes into the error."""

    __slots__ = ("id", "operation", "params", "service", "streams", "wire")

    operation: Operation
    params: Any

    def __init__(self, service: Service) -> None:
        self.service = service
        self.id: jsonrpc.RequestId = None
        self.wire = V1
        self.streams = False

    def read(self, body: bytes, version: str | None, accept: str) -> None:
        check_body(body, self.service.limits)
        try:
            request = jsonrpc.read_request(body)
        except jsonrpc.BadEnvelope as error:
            self.id = error.request_id
            raise
        self.id = request.id
        if version:
            wire_for(version)
        if request.method not in jsonrpc.METHODS:
            raise MethodNotFoundError(f"there is no method {request.method[:100]!r}")
        self.operation, self.wire = jsonrpc.METHODS[request.method]
        self.streams = self.operation.streams
        if self.wire is V03 and self.operation is operations.SUBSCRIBE:
            # Callers that say `taskId` poll with this method, and read one JSON answer.
            names = parse(request.params)
            if (
                "text/event-stream" not in accept
                and isinstance(names, dict)
                and not names.get("id")
            ):
                self.operation, self.streams = operations.GET, False
        self.service.check_offered(self.operation)
        try:
            self.params = read(request.params, self.operation.params)
        except InvalidParamsError as error:
            raise InvalidParamsError(f"invalid `params`: {error}") from error

    async def answer(self, call: Call) -> bytes:
        operation = self.operation
        if operation is operations.STREAM:
            raise UnsupportedOperationError("this route does not stream")
        if operation is operations.SUBSCRIBE:
            operation = operations.GET
        result = await self.service.call(operation, self.params, call)
        return jsonrpc.write_result(self.id, self.wire.write(result))

    async def open(self, call: Call) -> Reader:
        params, self.params = self.params, None
        return await self.service.open(self.operation, params, call, self.wire)

    def describe(self, error: Exception) -> bytes:
        return jsonrpc.write_error(self.id, for_caller(error), self.wire)


class RpcRoute:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def handle(self, request: web.Request) -> web.StreamResponse:
        service = self._service
        call = await service.gate.admit(request)
        exchange, padding = Exchange(service), None
        try:
            exchange.read(
                await read_body(request, service.limits),
                requested_version(request),
                request.headers.get(hdrs.ACCEPT, ""),
            )
            if exchange.streams:
                reader = await exchange.open(call)
            elif exchange.operation is operations.SEND:
                padding = Padding(request, service.heartbeat_interval)
                service.heartbeat.add(padding)
                try:
                    body = await exchange.answer(call)
                finally:
                    service.heartbeat.pulses.discard(padding)
            else:
                body = await exchange.answer(call)
        except Exception as error:
            body = exchange.describe(error)
            if not (padding and padding.has_begun):
                return _error_response(exchange, error, body)
        if padding and padding.has_begun:
            return await padding.finish(body)
        if not exchange.streams:
            return web.Response(body=body, content_type="application/json")
        response = EventStream()
        envelope = jsonrpc.result_opening(exchange.id)
        pump = Pump(request, reader, envelope, service.heartbeat_interval, service.limits)
        await pump.run(request, response, service.heartbeat, exchange.describe)
        return response


def _error_response(exchange: Exchange, error: Exception, body: bytes) -> web.Response:
    """JSON-RPC errors travel under 200, except those that proxies and retry logic act on."""
    if isinstance(error, BodyTooLarge | Overloaded):
        assert isinstance(error, ProtocolError)
        headers = {hdrs.RETRY_AFTER: "1"} if isinstance(error, Overloaded) else None
        return web.Response(
            body=body, status=error.http_status, headers=headers, content_type="application/json"
        )
    if exchange.streams and exchange.wire is V03:
        # 0.3 clients read nothing but events, and would take plain JSON for an empty stream.
        return web.Response(body=error_frame(body), content_type="text/event-stream")
    return web.Response(body=body, content_type="application/json")
