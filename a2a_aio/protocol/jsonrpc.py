"""JSON-RPC 2.0 envelopes."""

from codecs import BOM_UTF8
from typing import Any, Literal

import msgspec

from .errors import ERROR_DOMAIN, ERROR_INFO_TYPE, InvalidRequestError, ProtocolError
from .operations import OPERATIONS
from .reading import parse, without_lone_surrogates
from .sse import escape_line_ends
from .wire import V1, WIRES, Wire, encode

RequestId = str | int | float | None

# A method's name says which version its caller speaks.
METHODS = {wire.method(op): (op, wire) for op in OPERATIONS for wire in WIRES.values()}

NO_PARAMS = msgspec.Raw(b"{}")


class Request(msgspec.Struct, gc=False):
    jsonrpc: Literal["2.0"]
    method: str
    id: RequestId = None
    params: msgspec.Raw = NO_PARAMS


class _Result(msgspec.Struct, gc=False):
    jsonrpc: str
    id: RequestId
    result: Any


class BadEnvelope(InvalidRequestError):
    """Valid JSON that is no request. Its id is kept for the answer, where it has a usable one."""

    request_id: RequestId = None


_decode_request = msgspec.json.Decoder(Request).decode


def read_request(body: bytes) -> Request:
    try:
        request = _decode_request(body.removeprefix(BOM_UTF8))
    except (ValueError, RecursionError) as error:
        if (mended := without_lone_surrogates(body)) is not body:
            return read_request(mended)
        json = parse(body)
        problem = BadEnvelope(f"not a JSON-RPC 2.0 request: {error}")
        if isinstance(json, dict) and type(json.get("id")) in (str, int, float):
            problem.request_id = json["id"]
        raise problem from error
    if len(request.params) == 4 and bytes(request.params) == b"null":
        request.params = NO_PARAMS
    return request


def write_request(request_id: RequestId, method: str, params: Any) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def write_result(request_id: RequestId, result: Any) -> bytes:
    return encode(_Result("2.0", request_id, result))


def result_opening(request_id: RequestId) -> bytes:
    """A response up to its result, for results that are encoded already. Close it with `}`."""
    return b'{"jsonrpc":"2.0","id":%b,"result":' % escape_line_ends(encode(request_id))


def error_details(error: ProtocolError) -> list[dict[str, Any]]:
    return [{"@type": ERROR_INFO_TYPE, "reason": error.reason, "domain": ERROR_DOMAIN}]


def write_error(request_id: RequestId, error: ProtocolError, wire: Wire = V1) -> bytes:
    body: dict[str, Any] = {"code": error.code, "message": error.message}
    if wire is V1:
        body["data"] = error_details(error)
    return escape_line_ends(encode({"jsonrpc": "2.0", "id": request_id, "error": body}))
