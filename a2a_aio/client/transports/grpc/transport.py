"""Carries a call over gRPC, with the credentials that it would have over HTTP."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import grpc
import msgspec
from yarl import URL

from ...._util.sessions import LoopSessions
from ....protocol.errors import (
    A2AError,
    InvalidAgentResponseError,
    ProtocolError,
    UsageError,
)
from ....protocol.identity import SERVER_HEADER, our_server_in_header
from ....protocol.operations import DELETE_PUSH, EXTENDED_CARD, Operation
from ....protocol.protobuf.codec import read, read_json, write
from ....protocol.protobuf.events import EVENT
from ....protocol.protobuf.schema import METHODS
from ....protocol.protobuf.status import EMPTY_HEARTBEATS_HEADER
from ....protocol.wire import V1, VERSION_HEADER
from ..base import Arrival, Call, Endpoint, EventSource, SilenceError
from ..http import Http, extensions_in
from .channels import Channels
from .failures import error_of, trailer

_PROTOCOL = {VERSION_HEADER.lower(): V1.version, EMPTY_HEARTBEATS_HEADER: "1"}
_METADATA_NAME = re.compile(r"(?!grpc-)[0-9a-z_.-]+(?<!-bin)")
# What `receive` gives for an empty message, since empty bytes would mean the stream's end.
_PING = object()

# Ends a call's use of its channel. It is told whether the agent had gone silent there.
_GiveBack = Callable[[bool], None]


def metadata_of(headers: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Takes names in lower case."""
    for name, value in headers.items():
        if not (_METADATA_NAME.fullmatch(name) and value.isascii()):
            raise UsageError(
                f"the header {name!r} cannot go over gRPC, which takes only ASCII values, and "
                "names of letters, digits, `_`, `.` and `-`"
            )
    return tuple(headers.items())


def request_bytes(operation: Operation, params: Any) -> bytes:
    try:
        return write(params, METHODS[operation].request)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"the request cannot be written for gRPC: {error}") from error


def _answer_in(reading: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return reading(*arguments)
    except ProtocolError as error:
        raise InvalidAgentResponseError(f"the agent's answer cannot be read: {error}") from error


def _closed_under_us() -> A2AError | None:
    """gRPC tells a call that its channel has closed by a cancellation, which no one asked for."""
    task = asyncio.current_task()
    return None if task and task.cancelling() else UsageError("the client is closed")


class _Reply(msgspec.Struct):
    """How a call has gone, in the terms in which `Http` decides to log in again."""

    result: Any = None
    error: A2AError | None = None
    status: int = 200
    headers: dict[str, str] = {}

    def release(self) -> None:
        pass


class GrpcTransport:
    def __init__(self, http: Http) -> None:
        self._http = http
        self._channels = LoopSessions(Channels)

    async def aclose(self) -> None:
        await self._channels.close()

    async def call(self, endpoint: Endpoint, call: Call) -> Any:
        params = call.params
        if endpoint.tenant:
            params = msgspec.structs.replace(params, tenant=endpoint.tenant)
        body = request_bytes(call.operation, params)
        call.allow_for_upload(len(body))
        reply = await self._http.authorized(partial(self._try, endpoint, call, body), call.headers)
        if reply.error:
            raise reply.error
        return reply.result

    async def probe(self, endpoint: Endpoint, call: Call) -> tuple[dict[str, str], A2AError | None]:
        """Makes a call only to learn the private headers that it went with, and any refusal."""
        body, sent = request_bytes(call.operation, call.params), {}

        async def send(private: dict[str, str]) -> _Reply:
            sent.update(private)
            return await self._try(endpoint, call, body, private)

        return sent, (await self._http.authorized(send, call.headers)).error

    async def _try(
        self, endpoint: Endpoint, call: Call, body: bytes, private: dict[str, str]
    ) -> _Reply:
        http, url = self._http, endpoint.url
        await http.check_may_send(private, url, endpoint.is_vouched_for)
        metadata = metadata_of({**_PROTOCOL, **call.added, **http.extension_headers, **private})
        channels = self._channels.current() or await self._channels.get()
        try:
            channel = await channels.take(url)
            http.has_answered = True
            give_back = partial(channels.give_back, channel, url)
            exchange = self._stream if call.operation.streams else self._ask
            return _Reply(await exchange(channel, call, body, metadata, url, give_back))
        except grpc.aio.AioRpcError as failure:
            error, challenge = error_of(failure, url), trailer(failure, "www-authenticate")
            status = getattr(error, "status", None) or 500
            return _Reply(None, error, status, {"WWW-Authenticate": str(challenge or "")})
        except asyncio.CancelledError as cancellation:
            raise _closed_under_us() or cancellation from None

    async def _ask(
        self,
        channel: Any,
        call: Call,
        body: bytes,
        metadata: Any,
        url: URL,
        give_back: _GiveBack,
    ) -> Any:
        operation, method = call.operation, METHODS[call.operation]
        try:
            rpc: Any = channel.unary_unary(method.path)(body, metadata=metadata)
            answer = await rpc
        finally:
            give_back(call.has_met_silence)
        if self._http.extension_headers:
            call.active_extensions = extensions_in((await rpc.initial_metadata()).get_all)
        if operation is DELETE_PUSH:
            return None
        if operation is EXTENDED_CARD:
            return _answer_in(read_json, answer, method.response)
        return _answer_in(read, answer, method.response, True)

    async def _stream(
        self,
        channel: Any,
        call: Call,
        body: bytes,
        metadata: Any,
        url: URL,
        give_back: _GiveBack,
    ) -> EventSource:
        rpc: Any = channel.unary_stream(METHODS[call.operation].path)(body, metadata=metadata)
        source = _GrpcSource(rpc, url, give_back)
        try:
            while source.is_open and not source.ready:
                received = await source.receive()
                arrived = source.decode(received) if received else source.finish()
                source.ready = list(filter(None, arrived))
                call.allow_silence()
            headers = await rpc.initial_metadata()
        except BaseException:
            source.has_met_silence = call.has_met_silence
            source.close()
            raise
        source.server = our_server_in_header(headers.get(SERVER_HEADER.lower()) or "")
        if self._http.extension_headers:
            call.active_extensions = extensions_in(headers.get_all)
        return source


class _GrpcSource(EventSource):
    __slots__ = ("_abort_error", "_give_back", "_rpc", "_url", "has_met_silence")

    failures = (grpc.aio.AioRpcError,)

    def __init__(self, rpc: Any, url: URL, give_back: _GiveBack) -> None:
        super().__init__()
        self.is_open, self.receive, self.decode = True, self._receive, self._decode
        self.has_met_silence = False
        self._rpc = rpc
        self._url = url
        self._give_back = give_back
        self._abort_error: A2AError | None = None

    async def _receive(self) -> Any:
        try:
            message = await self._rpc.read()
        except asyncio.CancelledError as cancellation:
            unasked = _closed_under_us()
            raise (unasked and self._abort_error) or unasked or cancellation from None
        return None if message is grpc.aio.EOF else message or _PING

    @staticmethod
    def _decode(message: Any) -> Iterable[Arrival | None]:
        return (None if message is _PING else _answer_in(read, message, EVENT, True).event,)

    def finish(self) -> Iterable[Arrival | None]:
        self.close()
        return ()

    def explain(self, failure: Exception) -> A2AError:
        assert isinstance(failure, grpc.aio.AioRpcError)
        return error_of(failure, self._url)

    def abort(self, error: A2AError) -> None:
        self._abort_error, self.has_met_silence = error, isinstance(error, SilenceError)
        self._rpc.cancel()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._rpc.cancel()
            self._give_back(self.has_met_silence)
