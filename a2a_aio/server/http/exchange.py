"""One request and its answer over HTTP. A binding says only how each of them is spelt."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from ..._util.observer import Activity, observed, outcome_of
from ...auth.caller import Caller
from ...engine.broadcast import Reader
from ...engine.budget import Reservation
from ...protocol import operations
from ...protocol.errors import HttpRefusal, UnsupportedOperationError
from ...protocol.jsonrpc import RequestId
from ...protocol.operations import Operation
from ...protocol.wire import V1
from ..capabilities import Headers
from .agent import HttpAgent
from .large_response import LargeResponse, sending
from .padding import Padding
from .sse import SSEWriter


class Exchange(ABC):
    """Whatever is known of a request when it fails goes into its error."""

    __slots__ = (
        "agent",
        "began",
        "caller",
        "failure",
        "headers",
        "memory",
        "operation",
        "params",
        "request",
        "request_id",
        "streams",
        "wire",
    )

    operation: Operation
    params: Any
    # Whether an error can follow a 200, so that a slow answer can begin with whitespace.
    may_pad = False

    def __init__(self, agent: HttpAgent, request: web.Request | None, headers: Headers) -> None:
        self.agent = agent
        self.request = request
        self.headers = headers
        self.memory = Reservation(agent.handler.memory)
        # Only JSON-RPC has one.
        self.request_id: RequestId = None
        self.wire = V1
        self.streams = False
        self.failure: Exception | None = None
        self.caller: Caller | None = None
        self.began = monotonic()

    def note_failure(self, error: Exception) -> None:
        if isinstance(error, web.HTTPException):
            # For an `auth` function or a route of the host's own.
            error = HttpRefusal(error.status, error.reason)
        else:
            self.failure = error
        operation, params = getattr(self, "operation", None), getattr(self, "params", None)
        self.agent.handler.note_refusal(error, operation, params, self.caller, self.began)

    @abstractmethod
    def read(self, body: bytes, accept: str) -> None:
        """Sets the operation, its parameters and the wire."""

    @abstractmethod
    def write(self, result: Any) -> bytes: ...

    @abstractmethod
    def envelope(self) -> bytes:
        """What stands before each event of a stream: an object that is left open, or nothing."""

    @abstractmethod
    def describe(self, error: Exception) -> bytes: ...

    @abstractmethod
    def error_frame(self, error: Exception) -> bytes: ...

    @abstractmethod
    def error_response(self, error: Exception) -> web.Response: ...

    def media_type(self) -> str:
        return "application/json"

    async def answer(self, caller: Caller) -> bytes:
        operation, handler, params = self.operation, self.agent.handler, self.params
        if operation is operations.STREAM:
            raise UnsupportedOperationError("this route does not stream")
        if operation is operations.SUBSCRIBE:
            operation = operations.GET
        call = handler.checks.call(caller, self.wire, params.tenant, self.headers, self.memory)
        result = await handler.answer(operation, params, call)
        if operation is operations.EXTENDED_CARD:
            result = self.agent.cards.for_call(result, self.request)
        if self.memory.held:
            await self.memory.give_way()
        return self.write(result)

    async def open(self, caller: Caller) -> Reader:
        handler, params = self.agent.handler, self.params
        call = handler.checks.call(caller, self.wire, params.tenant, self.headers, self.memory)
        reader = await handler.open(self.operation, params, call)
        # A stream may last for hours, and its message may be large.
        self.params = None
        return reader


Binding = Callable[[HttpAgent, web.Request, Headers], Exchange]


def route_handler(binding: Binding, agent: HttpAgent) -> Handler:
    """Chosen once, so that a server with no observers pays nothing for them."""
    return partial(_respond_observed if agent.handler.observers else _respond, binding, agent)


async def _respond_observed(
    binding: Binding, agent: HttpAgent, request: web.Request
) -> web.StreamResponse:
    exchange = binding(agent, request, request.headers)
    activity = Activity("request", agent.handler.namespace, headers=request.headers)
    with observed(agent.handler.observers, activity):
        try:
            return await _respond(lambda *_: exchange, agent, request)
        finally:
            activity.name = exchange.operation.name if hasattr(exchange, "operation") else ""
            if exchange.failure:
                activity.outcome = outcome_of(exchange.failure)


async def _respond(binding: Binding, agent: HttpAgent, request: web.Request) -> web.StreamResponse:
    exchange, padding = binding(agent, request, request.headers), None
    memory: Reservation | None = exchange.memory
    agent.connections.note(request)
    try:
        exchange.caller = caller = await agent.gate.admit(request)
        exchange.read(
            await agent.connections.read_body(request, exchange.memory),
            exchange.headers.get(hdrs.ACCEPT, ""),
        )
        if exchange.streams:
            reader = await exchange.open(caller)
        elif exchange.may_pad and exchange.operation is operations.SEND:
            padding = Padding(request, agent.heartbeat_interval)
            agent.heartbeat.add(padding)
            try:
                body = await exchange.answer(caller)
            finally:
                agent.heartbeat.responses.discard(padding)
        else:
            body = await exchange.answer(caller)
        # From here on, whatever writes the answer releases it.
        memory = None
    except Exception as error:
        exchange.note_failure(error)
        if isinstance(error, web.HTTPException):
            raise
        if not (padding and padding.has_begun):
            return exchange.error_response(error)
        body = exchange.describe(error)
    finally:
        if memory:
            memory.release()
    if exchange.streams:
        return await _stream(exchange, request, reader)
    if padding and padding.has_begun:
        with sending(request, agent, exchange.memory):
            return await padding.finish(body)
    if exchange.memory.held:
        return LargeResponse(body, exchange.media_type(), request, agent, exchange.memory)
    return web.Response(body=body, content_type=exchange.media_type())


def _stream(
    exchange: Exchange, request: web.Request, reader: Reader
) -> Awaitable[web.StreamResponse]:
    """Not a coroutine itself, since every open stream would hold one more frame."""
    agent, handler = exchange.agent, exchange.agent.handler
    writer = SSEWriter(
        request, reader, exchange.envelope(), agent.heartbeat_interval, handler.limits
    )
    run = writer.run(request, agent, exchange.error_frame, exchange.memory)
    return _observed_stream(exchange, run) if handler.observers else run


async def _observed_stream(
    exchange: Exchange, run: Awaitable[web.StreamResponse]
) -> web.StreamResponse:
    handler = exchange.agent.handler
    activity = Activity("stream", handler.namespace, exchange.operation.name)
    with observed(handler.observers, activity):
        return await run
