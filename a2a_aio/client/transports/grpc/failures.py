"""A gRPC status as the error that the same failure is over HTTP."""

import re

import grpc
from yarl import URL

from ....protocol.errors import (
    ERRORS_BY_CODE,
    A2AError,
    InternalError,
    InvalidParamsError,
    MethodNotFoundError,
    ProtocolError,
    TaskNotFoundError,
    TransportError,
)
from ....protocol.protobuf.status import STATUS_TRAILER, reason_in
from ..bodies import refusal_with

_BY_REASON = {kind.reason: kind for kind in ERRORS_BY_CODE.values()}
# These say more than any A2A error beside them.
_HTTP_STATUSES = {
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
# For servers that send no ErrorInfo.
_BY_STATUS: dict[str, type[ProtocolError]] = {
    "NOT_FOUND": TaskNotFoundError,
    "INVALID_ARGUMENT": InvalidParamsError,
    "UNIMPLEMENTED": MethodNotFoundError,
    "UNKNOWN": InternalError,
}
# How gRPC itself reports a connection or a stream that was cut.
_CUT = ("UNAVAILABLE", "CANCELLED", "INTERNAL")
_TOO_LARGE = re.compile("larger than|size exceeds")


def address_of(url: URL) -> str:
    return f"{url.host_subcomponent}:{url.port}"


def trailer(failure: grpc.aio.AioRpcError, name: str) -> str | bytes | None:
    return (failure.trailing_metadata() or {}).get(name)


def error_of(failure: grpc.aio.AioRpcError, url: URL) -> A2AError:
    code, message = failure.code().name, failure.details() or failure.code().name
    status = trailer(failure, STATUS_TRAILER)
    reason = reason_in(status) if isinstance(status, bytes) else None
    retry_after = str(trailer(failure, "retry-after") or "")
    if code in _CUT and not (reason or retry_after):
        return TransportError(f"the connection to {address_of(url)} was cut: {message}")
    if http_status := _HTTP_STATUSES.get(code):
        # gRPC refuses a message past either side's limit itself, and another try would not help.
        is_too_large = http_status == 429 and not retry_after and bool(_TOO_LARGE.search(message))
        summary = f"{address_of(url)} answered {code}: {message}"
        return refusal_with(413 if is_too_large else http_status, summary, retry_after)
    return (_BY_REASON.get(reason or "") or _BY_STATUS.get(code, ProtocolError))(message)
