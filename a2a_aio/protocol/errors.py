"""One exception tree, whose branches say whose fault a failure is."""

from typing import Any, ClassVar

from .._util.errors import A2AError as A2AError
from .._util.errors import UsageError as UsageError

# How a google.rpc.ErrorInfo says that its `reason` names an error of A2A.
ERROR_INFO_TYPE = "type.googleapis.com/google.rpc.ErrorInfo"
ERROR_DOMAIN = "a2a-protocol.org"


class TransportError(A2AError):
    """The peer could not be reached, or answered with an HTTP error and no A2A error."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        did_nothing: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        # Whether it is sure that the peer did not act on the request.
        self.did_nothing = did_nothing


class DeadlineError(TransportError, TimeoutError):
    """The caller's `timeout` passed. The remote task may still be running."""


class StoreError(A2AError):
    """The task store could not be opened, read or written."""


class ProtocolError(A2AError):
    """An error of the A2A protocol, with its JSON-RPC code."""

    code: int = -32603
    reason: ClassVar[str] = "INTERNAL_ERROR"
    http_status: int = 400
    rpc_status: str = "FAILED_PRECONDITION"

    def __init__(self, message: str, *, code: int | None = None, data: Any = None) -> None:
        super().__init__(message)
        self.message = message
        self.data = data
        if code is not None:
            self.code = code

    @property
    def outcome(self) -> str:
        return self.reason


class ParseError(ProtocolError):
    code, reason, rpc_status = -32700, "PARSE_ERROR", "INVALID_ARGUMENT"


class InvalidRequestError(ProtocolError):
    code, reason, rpc_status = -32600, "INVALID_REQUEST", "INVALID_ARGUMENT"


class MethodNotFoundError(ProtocolError):
    code, reason, http_status, rpc_status = -32601, "METHOD_NOT_FOUND", 404, "NOT_FOUND"


class InvalidParamsError(ProtocolError):
    code, reason, rpc_status = -32602, "INVALID_PARAMS", "INVALID_ARGUMENT"


class InternalError(ProtocolError):
    code, reason, http_status, rpc_status = -32603, "INTERNAL_ERROR", 500, "INTERNAL"


class TaskNotFoundError(ProtocolError):
    code, reason, http_status, rpc_status = -32001, "TASK_NOT_FOUND", 404, "NOT_FOUND"


class TaskNotCancelableError(ProtocolError):
    code, reason = -32002, "TASK_NOT_CANCELABLE"


class PushNotificationNotSupportedError(ProtocolError):
    code, reason = -32003, "PUSH_NOTIFICATION_NOT_SUPPORTED"


class UnsupportedOperationError(ProtocolError):
    code, reason = -32004, "UNSUPPORTED_OPERATION"


class ContentTypeNotSupportedError(ProtocolError):
    code, reason, rpc_status = -32005, "CONTENT_TYPE_NOT_SUPPORTED", "INVALID_ARGUMENT"


class InvalidAgentResponseError(ProtocolError):
    """The agent's answer breaks the protocol: it cannot be read, or contradicts itself."""

    code, reason, http_status, rpc_status = -32006, "INVALID_AGENT_RESPONSE", 500, "INTERNAL"


class ExtendedAgentCardNotConfiguredError(ProtocolError):
    code, reason = -32007, "EXTENDED_AGENT_CARD_NOT_CONFIGURED"


class ExtensionSupportRequiredError(ProtocolError):
    code, reason = -32008, "EXTENSION_SUPPORT_REQUIRED"


class VersionNotSupportedError(ProtocolError):
    code, reason = -32009, "VERSION_NOT_SUPPORTED"


ERRORS_BY_CODE = {kind.code: kind for kind in ProtocolError.__subclasses__()}


class HttpRefusal(ProtocolError):
    """A server's refusal that proxies and retry logic act on, so it keeps its HTTP status."""

    code, reason = -32000, "REFUSED"
    _RPC_STATUSES = {
        401: "UNAUTHENTICATED",
        403: "PERMISSION_DENIED",
        429: "RESOURCE_EXHAUSTED",
        503: "UNAVAILABLE",
    }

    def __init__(
        self,
        status: int,
        message: str,
        headers: dict[str, str] | None = None,
        code: int | None = None,
    ) -> None:
        super().__init__(message, code=code)
        self.http_status = status
        self.rpc_status = self._RPC_STATUSES.get(status, "INVALID_ARGUMENT")
        self.headers = headers or {}

    @property
    def outcome(self) -> str:
        # `REFUSED` is left for what the caller did wrong.
        return self.rpc_status if self.http_status >= 500 else self.reason


def error_for(code: int, message: str, data: Any = None) -> ProtocolError:
    """The exception for an error that a peer sent."""
    return ERRORS_BY_CODE.get(code, ProtocolError)(message, code=code, data=data)
