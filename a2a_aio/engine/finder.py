"""Finds a caller's task, wherever it is: in an execution here, in another process, or at rest."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from ..protocol.errors import TaskNotFoundError
from ..protocol.lifecycle import RUNNING
from ..protocol.model import Task
from ..stores.layout import CONTENT, StoredTask
from ..stores.records import FINISHED, STATE_CODES, Head, Record
from .broadcast import Broadcast, Superseded
from .call import MAX_ID_LENGTH, Call, is_id
from .execution import Execution, Executions
from .limits import Overloaded
from .mail import run_of
from .recovery import Recovery
from .watcher import StoreWatchers

Found = Execution | Record

_RUNNING_CODES = {STATE_CODES[state] for state in RUNNING}


def task_of(found: Found) -> Task:
    return found.task.snapshot() if isinstance(found, Execution) else StoredTask.of(found).task


def is_running(head: Head) -> bool:
    """It has no node while it waits in the store."""
    return head.state in _RUNNING_CODES


class TaskFinder:
    def __init__(self, executions: Executions, recovery: Recovery, watchers: StoreWatchers) -> None:
        self._executions = executions
        self._recovery = recovery
        self._store = executions.store
        self.watchers = watchers

    async def find(self, task_id: str, call: Call, kinds: int = CONTENT) -> Found:
        """The task's execution if this process has one, else its record with those pieces.

        To anyone but its owner, a task does not exist (13.1).
        """
        executions, store = self._executions.by_id, self._store
        while is_id(task_id):
            if execution := executions.get(task_id):
                if execution.owner != call.owner:
                    break
                with suppress(Superseded):
                    await execution.show()
                if kinds:
                    await call.memory.reserve(execution.size)
                if not execution.broadcast.end:
                    return execution
                continue
            record = await store.load(task_id, kinds, 0, call.memory.reserve)
            if record is None or record.head.owner != call.owner:
                break
            if call.memory.held and kinds:
                await call.memory.give_way()
            if task_id in executions:
                continue
            if record.head.node != store.node:
                return record
            await self._recovery.settle_orphan(record)
        raise TaskNotFoundError(f"task {task_id[:MAX_ID_LENGTH]!r} was not found")

    async def broadcast_of(self, found: Found) -> Broadcast:
        """For a subscriber, who waits through a pause for the next turn."""
        if isinstance(found, Execution):
            return found.broadcast
        if found.head.state in FINISHED:
            return Broadcast.ended(task_of(found), self._executions.dispatcher)
        if self._executions.is_draining:
            raise Overloaded("the server is shutting down")
        return await self.watchers.follow(found)

    async def broadcast_of_turn(self, found: Found) -> Broadcast:
        """For a sender, who does not wait past a pause (3.2.2)."""
        # At a shutdown it gets the task as it stands, and can follow that on another process.
        if isinstance(found, Record) and (
            self._executions.is_draining or not is_running(found.head)
        ):
            return Broadcast.ended(task_of(found), self._executions.dispatcher)
        return await self.broadcast_of(found)

    async def settle_if_orphan(self, task_id: str) -> None:
        await self._recovery.settle_if_orphan(task_id)

    async def closed(self, broadcast: Broadcast, call: Call) -> Task:
        while True:
            try:
                return await broadcast.closed()
            except Superseded:
                broadcast = await self.broadcast_of_turn(await self.find(broadcast.task.id, call))
                call.memory.release()

    async def wait_for(
        self, since: Head, kinds: int, is_ready: Callable[[Record], bool], seconds: float
    ) -> Record | None:
        """Polls a task that runs elsewhere for later pieces, until it is ready or that run ends."""
        deadline, pause = monotonic() + seconds, 0.01
        while monotonic() < deadline and not self._executions.is_draining:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.25)
            record = await self._store.load(since.id, kinds, since.version)
            if record is None or run_of(record.head) != run_of(since) or is_ready(record):
                return record
        return None
