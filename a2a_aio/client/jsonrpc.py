"""The JSON-RPC binding: an operation as a request."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from itertools import count
from operator import attrgetter
from typing import Any

import msgspec
from aiohttp import ClientResponse

from ..protocol.errors import TransportError
from ..protocol.jsonrpc import write_request
from ..protocol.operations import OPERATIONS, Operation
from ..protocol.sse import SSE, SSEParser
from ..protocol.wire import V1, VERSION_HEADER
from .bodies import MAX_RESPONSE_BYTES, describe, read_body, read_some
from .discovery import Endpoint
from .http import Headers, Http, unwritable
from .responses import JSON, Form, enveloped_result, reply_in

_request_ids = count(1)


def _strict_decoder(kind: Any) -> Callable[[bytes], Any]:
    reply = msgspec.defstruct("Reply", [("result", kind), ("error", None, None)], gc=False)
    return msgspec.json.Decoder(reply).decode


FORM = Form(
    {operation: _strict_decoder(operation.result) for operation in OPERATIONS},
    attrgetter("result"),
    attrgetter("result.event"),
    enveloped_result,
)


def _post(
    http: Http,
    endpoint: Endpoint,
    method: str,
    params: Any,
    accept: str,
    headers: Headers | None,
    added: Headers,
) -> Awaitable[ClientResponse]:
    try:
        body = write_request(next(_request_ids), method, params)
    except (TypeError, ValueError, RecursionError) as error:
        raise unwritable(error) from error
    protocol = {
        "content-type": JSON,
        "accept": accept,
        VERSION_HEADER.lower(): endpoint.wire.version,
        **added,
    }
    return http.request("POST", endpoint.url, protocol, body, headers)


def request(
    http: Http,
    endpoint: Endpoint,
    operation: Operation,
    params: Any,
    headers: Headers | None,
    added: Headers,
) -> Awaitable[ClientResponse]:
    wire = endpoint.wire
    if endpoint.tenant and wire is V1:
        params = msgspec.structs.replace(params, tenant=endpoint.tenant)
    accept = SSE if operation.streams else JSON
    return _post(http, endpoint, wire.method(operation), wire.write(params), accept, headers, added)


async def call_raw(
    http: Http, endpoint: Endpoint, method: str, params: Any, headers: Headers | None
) -> dict[str, Any]:
    """The response as it came, error or not. Of a stream, the first."""
    response = await _post(http, endpoint, method, params, JSON, headers, {})
    if response.content_type != SSE:
        return reply_in(response, await read_body(response))
    parser = SSEParser(MAX_RESPONSE_BYTES)
    try:
        while chunk := await read_some(response):
            if frames := parser.feed(chunk):
                return reply_in(response, frames[0])
    finally:
        response.release()
    raise TransportError(f"{describe(response)} and sent no event")
