"""The HTTP+JSON binding of 1.0: where each operation lives, and how errors look."""

from typing import NamedTuple

from . import operations
from .errors import ProtocolError
from .jsonrpc import error_details
from .operations import Operation
from .sse import escape_line_ends
from .wire import encode

MEDIA_TYPE = "application/a2a+json"


class Route(NamedTuple):
    method: str
    # Its placeholders are the JSON names of parameters. The rest go in a POST's body, or the query.
    path: str


_CONFIGS = "/tasks/{taskId}/pushNotificationConfigs"

ROUTES: dict[Operation, Route] = {
    operations.SEND: Route("POST", "/message:send"),
    operations.STREAM: Route("POST", "/message:stream"),
    operations.LIST: Route("GET", "/tasks"),
    operations.CANCEL: Route("POST", "/tasks/{id}:cancel"),
    operations.SUBSCRIBE: Route("POST", "/tasks/{id}:subscribe"),
    operations.GET: Route("GET", "/tasks/{id}"),
    operations.CREATE_PUSH: Route("POST", _CONFIGS),
    operations.LIST_PUSH: Route("GET", _CONFIGS),
    operations.GET_PUSH: Route("GET", _CONFIGS + "/{id}"),
    operations.DELETE_PUSH: Route("DELETE", _CONFIGS + "/{id}"),
    operations.EXTENDED_CARD: Route("GET", "/extendedAgentCard"),
}


def write_error(error: ProtocolError) -> bytes:
    """A google.rpc.Status. Its `details` name the A2A error, which the HTTP status cannot."""
    status = {
        "code": error.http_status,
        "status": error.rpc_status,
        "message": error.message,
        "details": error_details(error),
    }
    return escape_line_ends(encode({"error": status}))
