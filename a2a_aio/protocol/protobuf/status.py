"""An error in gRPC's trailers: a google.rpc.Status, whose ErrorInfo names it (10.6)."""

from contextlib import suppress

from ..errors import ERROR_DOMAIN, ERROR_INFO_TYPE, ProtocolError
from .codec import read, write
from .schema import Detail, ErrorInfo, Status, message_type

STATUS_TRAILER = "grpc-status-details-bin"
# A gRPC stream has no comments. To a caller that sends this, it gives empty messages in their
# place, which other clients might fail on.
EMPTY_HEARTBEATS_HEADER = "a2a-empty-heartbeats"

_STATUS, _ERROR_INFO = message_type("Status"), message_type("ErrorInfo")


def write_status(code: int, message: str, reason: str) -> bytes:
    info = Detail(ERROR_INFO_TYPE, write(ErrorInfo(reason, ERROR_DOMAIN), _ERROR_INFO))
    return write(Status(code, message, [info]), _STATUS)


def reason_in(status: bytes) -> str | None:
    """The name of the A2A error, if the status has one."""
    with suppress(ProtocolError):
        for detail in read(status, _STATUS).details:
            if detail.type_url == ERROR_INFO_TYPE:
                info: ErrorInfo = read(detail.value, _ERROR_INFO)
                if info.domain == ERROR_DOMAIN:
                    return info.reason
    return None
