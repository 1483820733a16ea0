"""Notices when a durable handler has nothing to do but wait."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from ..protocol.lifecycle import TaskState
from ..protocol.model import Message
from ..stores.checkpoints import Checkpoint
from .execution import Execution

# A handler gets this long to begin another step, before it is taken to be only waiting.
SETTLE_SECONDS = 0.01
# The same, where it may have work beside its waits that is in no step, and so cannot be seen.
_LINGER_SECONDS = 10.0


class Wait(msgspec.Struct, eq=False):
    """A sleep, a wait for a signal, a question, or a step that may not start in this run."""

    opening: Checkpoint
    # For an `ask`.
    question: Message | None = None
    # Whether it can end in this run.
    may_end: bool = True
    # For a question, the state in which the task pauses.
    state: TaskState = TaskState.INPUT_REQUIRED


class Waits:
    """Owns the waits of one run, and counts its steps in flight. Only `Steps` calls it.

    `on_idle` is called when there are waits and no step in flight, and decides what comes next.
    It is also told whether the handler can be taken to have nothing else to do.
    """

    __slots__ = ("_execution", "_futures", "_on_idle", "_timer", "handler_task", "in_flight")

    def __init__(self, execution: Execution, on_idle: Callable[[list[Wait], bool], None]) -> None:
        self.in_flight = 0
        self.handler_task: asyncio.Task[Any] | None = None
        self._execution = execution
        self._on_idle = on_idle
        self._futures: dict[asyncio.Future[None], Wait] = {}
        self._timer: asyncio.TimerHandle | None = None

    def end_step(self) -> None:
        self.in_flight -= 1
        if self._futures:
            self.reconsider()

    async def until_over(self, wait: Wait) -> None:
        """Returns when the wait is due, or `wake` has been called for it."""
        shared = self._execution.shared
        self._futures[future := shared.loop.create_future()] = wait
        timer, due = None, wait.opening.due
        if due and wait.may_end:
            timer = shared.loop.call_later((due - shared.store.clock.now()) / 1e6, _finish, future)
        self.reconsider()
        try:
            await future
        finally:
            del self._futures[future]
            if timer:
                timer.cancel()
            if self._futures:
                self.reconsider()

    def wake(self, kind: str, name: str) -> None:
        for future, wait in self._futures.items():
            if wait.may_end and (wait.opening.kind, wait.opening.name) == (kind, name):
                _finish(future)

    def reconsider(self) -> None:
        self._look_in(SETTLE_SECONDS, None)

    def _look_in(self, seconds: float, task_size: int | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._execution.shared.loop.call_later(seconds, self._look, task_size)

    def _look(self, size_before_lingering: int | None) -> None:
        self._timer, execution = None, self._execution
        if self.in_flight or not self._futures or any(each.done() for each in self._futures):
            return
        has_been_silent = size_before_lingering == execution.size
        has_nothing_else = has_been_silent or self._hangs_on_waits(self.handler_task)
        if not has_nothing_else:
            self._look_in(execution.shared.store.clock.real(_LINGER_SECONDS), execution.size)
        self._on_idle(list(self._futures.values()), has_nothing_else)

    def _hangs_on_waits(self, awaited: Any) -> bool:
        """Whether it awaits only these waits: itself, or through other tasks and `gather`.

        asyncio has no public way to see what a task awaits. Should these two attributes go, the
        answer is no, and a handler only lingers.
        """
        if awaited is None:
            return False
        if awaited.done() or awaited in self._futures:
            return True
        if isinstance(awaited, asyncio.Task):
            return self._hangs_on_waits(getattr(awaited, "_fut_waiter", None))
        return all(map(self._hangs_on_waits, getattr(awaited, "_children", [None])))

    def close(self) -> None:
        """The handler has ended. Any wait that is left is in a task that it did not await."""
        if self._timer:
            self._timer.cancel()
        for future in self._futures:
            future.cancel()


def _finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
