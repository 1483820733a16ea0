"""Tasks that wait in the store for a process: queued, asleep, handed over, or left by a crash."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from time import monotonic

from ..stores.checkpoints import DUE_AFTER_CRASH, CallState, count_ended
from ..stores.layout import EVERYTHING, StoredTask, private_of
from ..stores.records import HEAD_ONLY, STEPS, Head, Record
from .broadcast import Superseded
from .call import StoredCall
from .execution import Execution, Executions
from .limits import Overloaded
from .starter import Starter
from .watcher import StoreWatchers

logger = logging.getLogger("a2a_aio.engine")

_CRASHED = "The server that was running this task stopped unexpectedly."
_MAX_CRASHES = 10
# Counting a queue takes time in proportion to its length, so a long one is counted less often.
_SECONDS_BETWEEN_COUNTS_PER_TASK = 1e-4


class WaitingTasks:
    """The scheduler's work on due tasks. It also tells the router when a task must queue."""

    def __init__(self, executions: Executions, starter: Starter, watchers: StoreWatchers) -> None:
        self._executions = executions
        self._starter = starter
        self._watchers = watchers
        self._store = executions.store
        # Whether tasks are known to be waiting for room, so that a new one must go behind them.
        self._has_backlog = False
        # Those that have been found due, and are being read. Each has a slot kept for it.
        self._arriving: set[str] = set()
        # Any other agent's due tasks are mostly a dead process's, and are only to be failed.
        self._reads_whole = bool(executions.is_durable_for or executions.concurrency)
        self._queue_length, self._counted_at = 0, -inf

    @property
    def must_queue(self) -> bool:
        executions = self._executions
        if executions.concurrency is None:
            return False
        return self._has_backlog or executions.room <= len(self._arriving)

    @property
    def has_backlog(self) -> bool:
        return self._has_backlog

    async def make_place_in_queue(self) -> None:
        """Raises if the queue is full."""
        most = self._executions.limits.max_queued_tasks
        if monotonic() > self._counted_at + self._queue_length * _SECONDS_BETWEEN_COUNTS_PER_TASK:
            self._counted_at = monotonic()
            stored = len(await self._store.due_tasks(self._store.clock.now(), most))
            self._queue_length = stored + self._executions.being_queued
        if self._queue_length >= most:
            raise Overloaded(f"{most} tasks are waiting already, the limit (max_queued_tasks)")
        self._queue_length += 1
        self._has_backlog = True

    async def due(self, now: int, limit: int) -> Sequence[Record]:
        """Every task is read before any is taken up, so that they start in their order."""
        task_ids = await self._due_ids(now, limit)
        kinds = EVERYTHING if self._reads_whole else HEAD_ONLY
        self._arriving = set(task_ids)
        records = [record async for record in self._store.load_each(task_ids, kinds)]
        records = [record for record in records if 0 < record.head.due <= now]
        self._arriving = {record.head.id for record in records}
        return records

    async def _due_ids(self, now: int, limit: int) -> list[str]:
        room = min(self._executions.room, limit)
        # One more than there is room for shows whether any will be left waiting.
        found = await self._store.due_tasks(now, room + 1)
        are_any_left = len(found) > room
        self._has_backlog = are_any_left or bool(self._executions.being_queued)
        if are_any_left and room < limit:
            # A dead process's tasks are all dealt with at once, if only to put them in the queue.
            crashed = await self._store.due_tasks(DUE_AFTER_CRASH, limit)
            return max(found[:room], crashed, key=len)
        return found[:room]

    async def take_up(self, record: Record) -> None:
        self._arriving.discard(record.head.id)
        if self._reads_whole:
            await self._carry_on(record, _CRASHED)
        else:
            await self.carry_on(record.head, _CRASHED)
        if on_room := self._executions.on_room:
            # A task that has only been ended leaves its slot to the next.
            on_room()

    def _may_run(self, head: Head) -> bool:
        """A handler that is not durable is never run twice, nor is what it began."""
        state = private_of(head).call
        if state is None or state.is_only_run:
            return False
        return bool(self._executions.is_durable_for) or not state.runs

    async def carry_on(self, head: Head, why_lost: str) -> None:
        """Runs a task that no process is running, or else queues it or ends it."""
        record = await self._store.load(head.id, EVERYTHING if self._may_run(head) else STEPS)
        if record and record.head.version == head.version:
            await self._carry_on(record, why_lost)

    async def _carry_on(self, record: Record, why_lost: str) -> None:
        if record.head.id not in self._executions.by_id:
            # Another process may take it first.
            with suppress(Superseded):
                await self._decide(record, why_lost)

    async def _decide(self, record: Record, why_lost: str) -> None:
        head, executions = record.head, self._executions
        execution = Execution(executions, StoredTask.of(record))
        state = execution.call_state
        if not (state and self._may_run(head) and (execution.is_durable or not state.runs)):
            execution.fail(why_lost, is_retryable=True)
            await self._log_failure(execution, why_lost)
            return
        was_lost = head.due == DUE_AFTER_CRASH or head.node is not None
        if was_lost and _count_crash(state, count_ended(execution.checkpoints)) >= _MAX_CRASHES:
            reason = f"The server stopped {_MAX_CRASHES} times while this task made no progress."
            execution.fail(reason)
            await self._log_failure(execution, reason)
        elif 0 < state.deadline <= self._store.clock.now() and not execution.is_paused:
            execution.time_out(state.timeout)
            await execution.broadcast.closed()
            self._starter.tell_of_cancel(execution)
        elif executions.room:
            await self._run(execution, head.version)
        elif was_lost:
            execution.hand_over()
            await execution.commit()
        else:
            self._has_backlog = True

    async def _log_failure(self, execution: Execution, reason: str) -> None:
        await execution.broadcast.closed()
        logger.warning("Task %s has failed: %s", execution.task.id, reason)

    async def _run(self, execution: Execution, version: int) -> None:
        now, was_paused = self._store.clock.now(), execution.is_paused
        has_news = execution.take_up(StoredCall.among(execution.checkpoints).caller_key, now)
        if was_paused:
            self._starter.time_out_question(execution)

        def start() -> None:
            self._watchers.hand_over(execution.task.id, version, execution.broadcast, has_news)
            self._starter.start(execution)

        await execution.prepare(None, start)


def _count_crash(state: CallState, ended: int) -> int:
    has_progressed = ended != state.ended_at_crash
    state.crashes = 1 if has_progressed else state.crashes + 1
    state.ended_at_crash, state.was_interrupted = ended, state.runs > 0
    return state.crashes
