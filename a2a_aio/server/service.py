"""What every binding calls: an operation and its parameters in, a result or a reader out."""

from __future__ import annotations

from typing import Any

from ..engine.context import Call
from ..engine.engine import Engine
from ..engine.feed import Reader, Superseded
from ..engine.limits import Limits
from ..protocol import operations
from ..protocol.card import AgentCard
from ..protocol.errors import (
    InternalError,
    ProtocolError,
    PushNotificationNotSupportedError,
    StoreError,
    UnsupportedOperationError,
    UsageError,
)
from ..protocol.model import wrap
from ..protocol.operations import Operation
from ..protocol.stamps import new_id
from ..protocol.wire import V03, Wire
from .gate import Gate
from .heartbeat import Heartbeat, logger


class Service:
    def __init__(
        self, card: AgentCard, gate: Gate, limits: Limits, heartbeat_interval: float | None
    ) -> None:
        self.card = card
        self.gate = gate
        self.limits = limits
        self.heartbeat_interval = heartbeat_interval
        self.heartbeat = Heartbeat()
        self.running_engine: Engine | None = None

    def check_running(self) -> Engine:
        if self.running_engine is None:
            raise UsageError(
                "the server is not running; call `server.setup(app)` before the app starts, "
                "or use `async with server:`"
            )
        return self.running_engine

    async def call(self, operation: Operation, params: Any, call: Call) -> Any:
        engine = self.check_running()
        if operation is operations.SEND:
            self._check_send(params)
            return wrap(await engine.send(params, call))
        if operation is operations.GET:
            return await engine.get(params, call)
        if operation is operations.LIST:
            return await engine.list_tasks(params, call)
        if operation is operations.CANCEL:
            return await engine.cancel(params, call)
        raise UnsupportedOperationError("this agent has no extended card")

    async def open(self, operation: Operation, params: Any, call: Call, wire: Wire) -> Reader:
        engine = self.check_running()
        if operation is operations.STREAM:
            self._check_send(params)
            return await engine.stream(params, call, wire)
        return await engine.subscribe(params, call, wire, even_finished=wire is V03)

    def check_offered(self, operation: Operation) -> None:
        """Comes before the parameters are read, since it holds whatever they are."""
        if operation.streams and not self.card.capabilities.streaming:
            raise UnsupportedOperationError("this agent does not stream")
        if operation in operations.PUSH_OPERATIONS:
            raise _no_push()

    def _check_send(self, params: operations.SendMessageRequest) -> None:
        if params.configuration and params.configuration.task_push_notification_config:
            raise _no_push()


def _no_push() -> ProtocolError:
    return PushNotificationNotSupportedError("this agent sends no push notifications")


def for_caller(error: Exception) -> ProtocolError:
    """The error as a caller may see it. What is not the protocol's own stays in the log."""
    if isinstance(error, ProtocolError):
        return error
    if isinstance(error, Superseded):
        return InternalError("this server no longer follows the task; subscribe again")
    if isinstance(error, StoreError):
        logger.warning("A request failed: %s", error)
        return InternalError("the agent cannot reach its task store; try again later")
    reference = new_id()[-12:]
    logger.error("A request failed (reference %s)", reference, exc_info=error)
    return InternalError(f"internal error (log reference {reference})")
