"""The JSON-RPC binding (9)."""

from collections.abc import Awaitable, Callable
from functools import cache
from itertools import count
from operator import attrgetter
from typing import Any

import msgspec
from aiohttp import ClientResponse

from ...protocol.errors import TransportError
from ...protocol.jsonrpc import write_request
from ...protocol.operations import OPERATIONS
from ...protocol.sse import SSE, SSEParser
from ...protocol.wire import V1, VERSION_HEADER
from .base import Call, Endpoint, Headers
from .bodies import MAX_RESPONSE_BYTES, describe, read_body, read_some
from .http import unwritable
from .http_transport import HttpTransport
from .responses import JSON, Form, enveloped_result, reply_in

_request_ids = count(1)


def _strict_decoder(kind: Any) -> Callable[[bytes], Any]:
    reply = msgspec.defstruct("Reply", [("result", kind), ("error", None, None)], gc=False)
    return msgspec.json.Decoder(reply).decode


class JsonRpcTransport(HttpTransport):
    form = Form(
        {operation: _strict_decoder(operation.result) for operation in OPERATIONS},
        attrgetter("result"),
        attrgetter("result.event"),
        enveloped_result,
    )

    def request(self, endpoint: Endpoint, call: Call) -> Awaitable[ClientResponse]:
        wire, operation, params = endpoint.wire, call.operation, call.params
        if endpoint.tenant and wire is V1:
            params = msgspec.structs.replace(params, tenant=endpoint.tenant)
        body = _body(wire.method(operation), wire.write(params))
        call.allow_for_upload(len(body))
        protocol = _protocol_headers(wire.version, SSE if operation.streams else JSON) | call.added
        return self._http.request("POST", endpoint.url, protocol, body, call.headers)

    async def call_raw(
        self, endpoint: Endpoint, method: str, params: Any, headers: Headers | None
    ) -> dict[str, Any]:
        """The response as it came, error or not. Of a stream, the first."""
        protocol, body = _protocol_headers(endpoint.wire.version, JSON), _body(method, params)
        response = await self._http.request("POST", endpoint.url, protocol, body, headers)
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


def _body(method: str, params: Any) -> bytes:
    try:
        return write_request(next(_request_ids), method, params)
    except (TypeError, ValueError, RecursionError) as error:
        raise unwritable(error) from error


@cache
def _protocol_headers(version: str, accept: str) -> dict[str, str]:
    return {"content-type": JSON, "accept": accept, VERSION_HEADER.lower(): version}
