"""Why a run stopped. Each error has the run, with what it had made."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..protocol.errors import A2AError

if TYPE_CHECKING:
    from .run import Run


class FlowError(A2AError):
    def __init__(self, message: str, run: Run, node: str | None = None) -> None:
        super().__init__(message)
        self.run = run
        self.node = node


class NodeError(FlowError):
    """A node raised, or its remote task failed. That is the `__cause__`."""


class BudgetError(FlowError):
    pass


class BlockedError(FlowError):
    """A guardrail raised `Block`."""
