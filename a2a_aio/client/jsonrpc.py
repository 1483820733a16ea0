"""The JSON-RPC binding: an operation as a request, and the response as results or errors."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec
from aiohttp import ClientResponse

from ..protocol.errors import (
    A2AError,
    InvalidAgentResponseError,
    InvalidParamsError,
    ParseError,
    ProtocolError,
    TransportError,
    UsageError,
    error_for,
)
from ..protocol.jsonrpc import write_request
from ..protocol.model import Event, StreamResponse
from ..protocol.operations import OPERATIONS, STREAM, Operation
from ..protocol.reading import convert, parse
from ..protocol.sse import SSEParser
from ..protocol.wire import V1, VERSION_HEADER
from .discovery import Endpoint
from .http import MAX_RESPONSE_BYTES, Headers, Http, describe, read_body, read_some

_SSE = "text/event-stream"
_JSON = "application/json"
# Refusals of the request as HTTP. Their status says more than any JSON-RPC code in the body.
_HTTP_REFUSALS = (401, 403, 408, 413, 429, 502, 503, 504)
# How long the end of a body may trail its closing event, for the connection to be used again.
_LINGER_SECONDS = 0.05

_request_ids = count(1)


def _strict_decoder(kind: Any) -> Callable[[bytes], Any]:
    reply = msgspec.defstruct("Reply", [("result", kind), ("error", None, None)], gc=False)
    return msgspec.json.Decoder(reply).decode


_DECODERS = {operation: _strict_decoder(operation.result) for operation in OPERATIONS}
_decode_event = _DECODERS[STREAM]


def _error_in(reply: Any) -> ProtocolError | None:
    error = reply.get("error") if isinstance(reply, dict) else None
    if not error:
        return None
    if not isinstance(error, dict):
        return ProtocolError(str(error))
    code = error.get("code")
    return error_for(
        code if isinstance(code, int) else ProtocolError.code,
        str(error.get("message") or f"the agent answered with error {code}"),
        error.get("data"),
    )


def _result_in(reply: Any, kind: type[Any]) -> Any:
    if error := _error_in(reply):
        raise error
    if not isinstance(reply, dict) or "result" not in reply:
        raise InvalidAgentResponseError("the agent's answer has neither `result` nor `error`")
    try:
        return convert(reply["result"], kind)
    except (InvalidParamsError, RecursionError) as error:
        raise InvalidAgentResponseError(f"the agent's answer cannot be read: {error}") from error


def _reply_in(response: ClientResponse, body: bytes) -> dict[str, Any]:
    """The JSON-RPC response in a body. Anything else is an error that says what came."""
    try:
        reply = parse(body)
    except ParseError as error:
        if response.status < 300:
            raise InvalidAgentResponseError(f"{describe(response)}: {error}") from error
        reply = None
    if response.status >= 300:
        stated = reply.get("error") if isinstance(reply, dict) else None
        is_rpc_error = isinstance(stated, dict) and str(stated.get("code")).startswith("-")
        if response.status in _HTTP_REFUSALS or not is_rpc_error:
            detail = _error_in(reply) or (reply.get("detail") if isinstance(reply, dict) else None)
            summary = f"{describe(response)}: {detail}" if detail else describe(response)
            raise TransportError(summary, status=response.status)
    if not isinstance(reply, dict):
        raise InvalidAgentResponseError(f"{describe(response)}, which is not a JSON-RPC response")
    return reply


def _read_event(data: bytes) -> Event | None:
    """None for what servers put between events, such as `[DONE]` or a ping with data."""
    if not data.lstrip().startswith(b"{"):
        return None
    try:
        reply = parse(data)
    except ParseError as error:
        raise InvalidAgentResponseError(f"a stream's event cannot be read: {error}") from error
    if "jsonrpc" not in reply and "result" not in reply:
        with suppress(InvalidParamsError):
            return convert(reply, StreamResponse).event
        if "error" not in reply:
            return None
    event: Event = _result_in(reply, StreamResponse).event
    return event


class Events:
    """The events of one response. Given a list alone, it is a response that is already over."""

    def __init__(self, ready: list[Event], response: ClientResponse | None = None) -> None:
        self._ready = ready
        self._response = response
        self._parser = SSEParser(MAX_RESPONSE_BYTES)
        self._error: A2AError | None = None

    async def read(self) -> list[Event]:
        """The events that have arrived, waiting for at least one; none at the end."""
        await self.wait()
        ready, self._ready = self._ready, []
        return ready

    async def wait(self) -> bool:
        """Whether there is another event."""
        while not self._ready:
            if self._error:
                raise self._error
            if self._response is None:
                return False
            if chunk := await read_some(self._response):
                self._decode(self._parser.feed(chunk))
            else:
                # Some servers leave out the last blank line. Half an event is only a cut.
                self._decode(self._parser.feed(b"\n\n"))
                if isinstance(self._error, InvalidAgentResponseError):
                    self._error = None
                self.close()
        return True

    def _decode(self, frames: list[bytes]) -> None:
        for data in frames:
            try:
                event = _decode_event(data).result.event
            except (ValueError, RecursionError):
                try:
                    event = _read_event(data)
                except A2AError as error:
                    # It waits its turn, behind the events that came before it.
                    self._error = error
                    return
            if event is not None:
                self._ready.append(event)

    async def linger(self) -> None:
        if self._response and not self._response.content.is_eof():
            with suppress(TimeoutError, A2AError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    await read_body(self._response)

    def close(self) -> None:
        if self._response:
            self._response.release()
            self._response = None


async def _post(
    http: Http, endpoint: Endpoint, method: str, params: Any, accept: str, headers: Headers | None
) -> ClientResponse:
    try:
        body = write_request(next(_request_ids), method, params)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"the request cannot be written as JSON: {error}") from error
    protocol = {
        "content-type": _JSON,
        "accept": accept,
        VERSION_HEADER.lower(): endpoint.wire.version,
    }
    return await http.request(endpoint.url, protocol, body, headers)


async def call(
    http: Http, endpoint: Endpoint, operation: Operation, params: Any, headers: Headers | None
) -> Any:
    """The operation's result; for one that streams, its `Events`, once the first has come."""
    wire = endpoint.wire
    if endpoint.tenant and wire is V1:
        params = msgspec.structs.replace(params, tenant=endpoint.tenant)
    accept = _SSE if operation.streams else _JSON
    method = wire.method(operation)
    response = await _post(http, endpoint, method, wire.write(params), accept, headers)
    if operation.streams:
        return await _open_events(response)
    body = await read_body(response)
    if response.status == 200:
        with suppress(ValueError, RecursionError):
            return _DECODERS[operation](body).result
    return _result_in(_reply_in(response, body), operation.result)


async def _open_events(response: ClientResponse) -> Events:
    is_json = response.content_type.endswith(("/json", "+json"))
    if is_json or response.status >= 300:
        reply = _reply_in(response, await read_body(response))
        return Events([_result_in(reply, StreamResponse).event])
    events = Events([], response)
    try:
        if response.content_type != _SSE:
            raise InvalidAgentResponseError(f"{describe(response)} where {_SSE} was expected")
        # A refusal may come as the first event, and must be raised as any other call's is.
        await events.wait()
    except BaseException:
        events.close()
        raise
    return events


async def call_raw(
    http: Http, endpoint: Endpoint, method: str, params: Any, headers: Headers | None
) -> dict[str, Any]:
    """The response as it came, error or not. Of a stream, the first."""
    response = await _post(http, endpoint, method, params, _JSON, headers)
    if response.content_type != _SSE:
        return _reply_in(response, await read_body(response))
    parser = SSEParser(MAX_RESPONSE_BYTES)
    try:
        while chunk := await read_some(response):
            if frames := parser.feed(chunk):
                return _reply_in(response, frames[0])
    finally:
        response.release()
    raise TransportError(f"{describe(response)} and sent no event")
