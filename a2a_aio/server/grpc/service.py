"""Translates each gRPC call for the request handler."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any

import grpc
import msgspec

from ..._util.countdown import Countdown
from ..._util.observer import Activity, observed, outcome_of
from ...auth.caller import Caller
from ...engine.broadcast import Dispatcher, Reader, Superseded
from ...engine.budget import Reservation
from ...engine.call import Call
from ...engine.limits import Overloaded
from ...protocol import operations
from ...protocol.card import AgentCard
from ...protocol.errors import (
    HttpRefusal,
    InternalError,
    InvalidAgentResponseError,
    InvalidRequestError,
    VersionNotSupportedError,
)
from ...protocol.identity import SERVER_HEADER, OurServer
from ...protocol.operations import Operation
from ...protocol.protobuf.codec import read, write
from ...protocol.protobuf.events import PROTOBUF
from ...protocol.protobuf.schema import METHODS, SERVICE
from ...protocol.protobuf.status import EMPTY_HEARTBEATS_HEADER, STATUS_TRAILER, write_status
from ...protocol.sizes import SLOWEST_BYTES_A_SECOND
from ...protocol.wire import EXTENSIONS_HEADERS, V1, VERSION_HEADER, encode
from ...stores.base import LARGE_BYTES
from ..handler import RequestHandler
from ..heartbeat import Heartbeat
from .arrivals import Arrivals
from .request import GrpcRequest, Port
from .stream_writer import StreamWriter

# An error travels in trailers, twice, and clients refuse those at about 8 KiB.
_MAX_MESSAGE_BYTES = 1500
# protobuf reads no message that nests deeper.
_DEEPEST_NESTING = 100
_START_POLL_SECONDS = 0.01
_START_WAIT_SECONDS = 5
# Waiting requests may hold this many times `max_bytes_in_flight`. By default that is 1 GiB, so that
# fifty uploads of 20 MB at once all get their turn, as they do over HTTP.
_BACKLOG_FACTOR = 8
# Where gRPC's own meaning of a status is closer than the one that REST's errors give.
_CODES = {408: "DEADLINE_EXCEEDED", 413: "RESOURCE_EXHAUSTED"}


class Service(msgspec.Struct):
    """What the gRPC binding needs of its agent."""

    handler: RequestHandler
    admit: Callable[[GrpcRequest], Awaitable[Caller]]
    # Gives an extended card its addresses and signatures.
    finish_card: Callable[[AgentCard], AgentCard]
    dispatcher: Dispatcher
    heartbeat: Heartbeat
    identity: OurServer
    has_app_started: Callable[[], bool]
    # Set as it opens.
    port: Port | None = None
    # This counts the requests that have arrived, and that wait for their share of memory.
    backlog_bytes: int = 0
    arrivals: Arrivals = msgspec.field(default_factory=Arrivals)

    def rpc_handler(self) -> grpc.GenericRpcHandler:
        """Each method is declared to take a stream, which is the same on the wire.

        gRPC would otherwise read a request's whole message before its caller has been checked.
        """
        methods: dict[str, Any] = {
            operation.name: (
                grpc.stream_stream_rpc_method_handler
                if operation.streams
                else grpc.stream_unary_rpc_method_handler
            )(partial(self._respond, operation))
            for operation in METHODS
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    async def wait_for_app(self) -> None:
        """aiohttp has no hook that is sure to run last, so the port opens before some have run."""
        deadline = monotonic() + _START_WAIT_SECONDS
        while not self.has_app_started():
            if monotonic() > deadline:
                raise Overloaded("the app's start-up hooks have not finished")
            await asyncio.sleep(_START_POLL_SECONDS)

    async def _respond(self, operation: Operation, _: object, context: Any) -> bytes | None:
        await self.arrivals.join()
        exchange, handler = _Exchange(self, operation, context), self.handler
        if handler.observers:
            headers = exchange.request.headers
            activity = Activity("request", handler.namespace, operation.name, headers=headers)
            with observed(handler.observers, activity):
                outcome = await exchange.run()
                if isinstance(outcome, Exception):
                    activity.outcome = outcome_of(outcome)
        else:
            outcome = await exchange.run()
        if not isinstance(outcome, Exception):
            return outcome
        status = exchange.status_for(outcome)
        # gRPC keeps this frame in a reference cycle, and the error's traceback holds the request.
        del outcome
        await context.abort(*status)
        raise AssertionError("gRPC's abort always raises")


class _Exchange:
    """One call and its answer."""

    __slots__ = ("_context", "_metadata", "_operation", "_service", "memory", "request")

    def __init__(self, service: Service, operation: Operation, context: Any) -> None:
        assert service.port is not None
        self.request = GrpcRequest(context, METHODS[operation].path, service.port)
        self.memory = Reservation(service.handler.memory)
        self._service = service
        self._operation = operation
        self._context = context
        self._metadata: list[tuple[str, str]] = []

    async def run(self) -> bytes | Exception | None:
        """The answer, or the error to end with. None for a stream that has ended well."""
        handler = self._service.handler
        try:
            if not isinstance(begun := await self._begin(), Reader):
                return begun
            activity = Activity("stream", handler.namespace, self._operation.name)
            with observed(handler.observers, activity):
                return await self._stream(begun)
        finally:
            self.memory.release()

    async def _begin(self) -> bytes | Reader | Exception:
        handler, operation = self._service.handler, self._operation
        headers = self.request.headers
        caller, params, began = None, None, monotonic()
        try:
            if not self._service.has_app_started():
                await self._service.wait_for_app()
            caller = await self._service.admit(self.request)
            params = await self._read()
            call = handler.checks.call(caller, PROTOBUF, params.tenant, headers, self.memory)
            if call.extensions:
                activated = ", ".join(sorted(call.extensions))
                self._metadata = [(name.lower(), activated) for name in EXTENSIONS_HEADERS]
            if operation.streams:
                return await handler.open(operation, params, call)
            return await self._answer(params, call)
        except Exception as error:
            handler.note_refusal(error, operation, params, caller, began)
            return error

    async def _read(self) -> Any:
        handler, operation = self._service.handler, self._operation
        checks, limits = handler.checks, handler.limits
        version = self.request.headers.get(VERSION_HEADER)
        if version and checks.check_version(version) is not V1:
            raise VersionNotSupportedError("this agent serves A2A 0.3 over JSON-RPC only")
        checks.check_offered(operation)
        body = await self._message()
        if not isinstance(body, bytes):
            raise InvalidRequestError("the call has no message, or one past max_body_bytes")
        if len(body) > LARGE_BYTES:
            await self._wait_for_share(len(body))
        params = read(body, METHODS[operation].request)
        if limits.max_nesting < _DEEPEST_NESTING:
            limits.check_nesting(encode(params))
        return params

    async def _wait_for_share(self, size: int) -> None:
        """Over HTTP a request waits unread. gRPC tells its size only once it is in memory."""
        service = self._service
        if service.backlog_bytes > _BACKLOG_FACTOR * service.handler.memory.capacity:
            raise Overloaded("too many large requests are waiting (max_bytes_in_flight)")
        service.backlog_bytes += size
        try:
            await self.memory.reserve(size)
        finally:
            service.backlog_bytes -= size

    async def _message(self) -> Any:
        """gRPC gives a message only once it is whole, so an upload has one limit for all of it."""
        limits, task, timer = self._service.handler.limits, asyncio.current_task(), Countdown()
        assert task is not None
        seconds = limits.upload_stall_seconds + limits.max_body_bytes / SLOWEST_BYTES_A_SECOND
        timer.start(seconds, task.cancel)
        try:
            return await self._context.read()
        except asyncio.CancelledError:
            if not timer.has_rung or task.uncancel():
                raise
            problem = "the request's message did not come in time (upload_stall_seconds)"
            raise HttpRefusal(408, problem, code=InvalidRequestError.code) from None
        finally:
            timer.stop()

    async def _answer(self, params: Any, call: Call) -> bytes:
        operation = self._operation
        result = await self._service.handler.answer(operation, params, call)
        if operation is operations.EXTENDED_CARD:
            result = self._service.finish_card(result)
        if self.memory.held:
            await self.memory.give_way()
        if self._metadata:
            await self._context.send_initial_metadata(self._metadata)
        try:
            return write(result, METHODS[operation].response)
        except ValueError as error:
            raise _unwritable(error) from error

    async def _stream(self, reader: Reader) -> Exception | None:
        """Writes the events, and gives the error that ends them, if one does."""
        service, context = self._service, self._context
        mark = SERVER_HEADER.lower(), service.identity.header()
        interval, has_empty_beats = (
            service.identity.heartbeat_seconds,
            EMPTY_HEARTBEATS_HEADER in self.request.headers,
        )
        writer = None
        try:
            await context.send_initial_metadata([*self._metadata, mark])
            writer = StreamWriter(
                context,
                reader,
                service.dispatcher,
                interval,
                service.handler.limits,
                has_empty_beats,
            )
            service.heartbeat.add(writer)
            # A write cannot be broken off, so a reader that stalls must hold no share.
            self.memory.release()
            await writer.run()
        except ValueError as error:
            return _unwritable(error)
        except grpc.aio.BaseError:
            # The caller has gone.
            return None
        finally:
            if writer:
                service.heartbeat.responses.discard(writer)
            reader.close()
        if cut := writer.problem or (isinstance(reader.error, Superseded) and reader.error):
            # This is how gRPC reports a cut connection, after which callers subscribe again.
            return HttpRefusal(
                503, service.handler.for_caller(cut).message, code=InternalError.code
            )
        return reader.error

    def status_for(self, cause: Exception) -> tuple[grpc.StatusCode, str, tuple[Any, ...]]:
        """The code, the message and the trailers."""
        error = self._service.handler.for_caller(cause)
        code = grpc.StatusCode[_CODES.get(error.http_status, error.rpc_status)]
        whole = error.message.encode(errors="replace")
        message = whole[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
        headers = error.headers if isinstance(error, HttpRefusal) else {}
        trailers: list[tuple[str, str | bytes]] = [
            (STATUS_TRAILER, write_status(code.value[0], message, error.reason)),
            *((name.lower(), value) for name, value in headers.items()),
        ]
        return code, message, tuple(trailers)


def _unwritable(error: ValueError) -> InvalidAgentResponseError:
    return InvalidAgentResponseError(f"the answer can be read over JSON-RPC or REST only: {error}")
