"""Logs the requests that are refused. Anyone can cause those, so they must not flood the log."""

import logging
from time import monotonic
from typing import Any

from ..auth.caller import Caller
from ..engine.call import is_id
from ..protocol.errors import HttpRefusal, ProtocolError
from ..protocol.operations import Operation

logger = logging.getLogger("a2a_aio.server")

# For each kind of refusal, so that a flood of one does not hide another.
_LINES_IN_A_WINDOW = 10
_WINDOW_SECONDS = 10.0


class RefusalLog:
    def __init__(self, agent: str) -> None:
        self._agent = agent
        # By outcome: when its window ends, and how many refusals it has had.
        self._windows: dict[str, tuple[float, int]] = {}

    def note(
        self,
        error: ProtocolError,
        operation: Operation | None,
        params: Any,
        caller: Caller | None,
        skill: str | None,
        began: float,
    ) -> None:
        if not logger.isEnabledFor(logging.INFO):
            return
        is_http = isinstance(error, HttpRefusal)
        outcome, now = f"HTTP {error.http_status}" if is_http else error.reason, monotonic()
        ends, count = self._windows.get(outcome, (0.0, 0))
        left_out = 0
        if now >= ends:
            ends, count, left_out = now + _WINDOW_SECONDS, 0, max(count - _LINES_IN_A_WINDOW, 0)
        self._windows[outcome] = ends, count + 1
        if count >= _LINES_IN_A_WINDOW:
            return
        fields = {
            "agent": self._agent,
            "operation": operation and operation.name,
            "task": _task_named_in(params),
            "caller": caller and caller.subject,
            "skill": skill,
            "outcome": outcome,
            "duration": round(now - began, 6),
            "left_out": left_out,
        }
        # Any other error's words may quote the message.
        notes = [repr(error.message)] if is_http else []
        notes += [
            f"{name} {fields[name]!r}" for name in ("caller", "task", "skill") if fields[name]
        ]
        notes += [f"{left_out} more were left out before it"] if left_out else []
        what = operation.name if operation else "a request"
        logger.info("Refused %s: %s", what, ", ".join([outcome, *notes]), extra=fields)


def _task_named_in(params: Any) -> str | None:
    holder = getattr(params, "message", params)
    task_id = getattr(holder, "task_id", None) or getattr(holder, "id", None)
    return task_id if isinstance(task_id, str) and is_id(task_id) else None
