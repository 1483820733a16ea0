"""Brings the store and this process back into step, after store trouble or a freeze."""

import asyncio
import logging
from time import monotonic

from msgspec.structs import replace

from ..protocol.fold import status_update
from ..stores.layout import StoredTask
from ..stores.records import HEAD_ONLY, Append, Claim, Record, Save, Unclaim
from ..stores.task_log import TaskLog
from .broadcast import Superseded
from .execution import Executions
from .leases import LEASE_SECONDS
from .waiting import WaitingTasks

logger = logging.getLogger("a2a_aio.engine")

_UNSTORED = "The server could not store this task while it ran."
_BATCH = 200


class Recovery:
    """Finds the tasks that this process only thinks it has, or has only in the store.

    A write that failed may have been applied all the same. If its request was refused for that,
    this owns the write that takes it back, so that the refusal stays true.
    """

    def __init__(self, executions: Executions, waiting: WaitingTasks) -> None:
        self._waiting = waiting
        self._executions = executions
        self._store = executions.store
        # When the store may last have come to differ from what runs here.
        self._last_doubt: float | None = None
        # Both by task id.
        self._unclaims: dict[str, Unclaim] = {}
        self._pauses: dict[str, Save] = {}
        executions.on_doubt = self._note_write

    def note_doubt(self) -> None:
        self._last_doubt = monotonic()

    def _note_write(
        self, task_id: str, paused: StoredTask | None, write: Save | Append | Claim | None
    ) -> None:
        self.note_doubt()
        if type(write) is Claim:
            self._unclaims[task_id] = Unclaim(write.owner, write.key, write.value)
        elif type(write) is Save and paused and write.head.node and not paused.head.node:
            self._pauses[task_id] = _pause_again(paused, write)

    def forget_pause(self, task_id: str) -> None:
        """For when a later answer is stored, which shows that the refused one never was."""
        self._pauses.pop(task_id, None)

    async def free_key(self, task_id: str) -> bool:
        """Frees the key that was claimed for a task, if its request was refused here."""
        if unclaim := self._unclaims.get(task_id):
            await self._store.write(unclaim)
        return unclaim is not None

    async def settle_orphan(self, record: Record) -> None:
        """For a task that is stored as running in this process, and has no execution."""
        pause = self._pauses.get(record.head.id)
        if pause and pause.replaces == record.head.version:
            await self._store.write(pause)
        else:
            await self._waiting.carry_on(record.head, _UNSTORED)

    async def reconcile(self) -> None:
        """After store trouble or a freeze, what runs here may differ from what the store says."""
        if self._last_doubt is None:
            return
        here, began = self._executions.by_id, monotonic()
        await asyncio.gather(*map(self._store.write, list(self._unclaims.values())))
        believed = [execution for execution in here.values() if execution.is_stored]
        recorded = set(await self._store.running())
        for execution in believed:
            if execution.task.id not in recorded and not execution.is_closing:
                execution.abandon(Superseded("another process has taken the task"))
        orphans = list(recorded - here.keys())
        for start in range(0, len(orphans), _BATCH):
            await asyncio.gather(*map(self.settle_if_orphan, orphans[start : start + _BATCH]))
        # Another process's verdict, or a commit that timed out, may still be on its way.
        if began > self._last_doubt + self._store.clock.real(LEASE_SECONDS):
            self._last_doubt = None
            self._unclaims.clear()
            self._pauses.clear()

    async def settle_if_orphan(self, task_id: str) -> None:
        record = await self._store.load(task_id, HEAD_ONLY)
        if (
            record
            and record.head.node == self._store.node
            and task_id not in self._executions.by_id
        ):
            await self.settle_orphan(record)


def _pause_again(paused: StoredTask, resumption: Save) -> Save:
    """The write that takes back one which began a turn, or took up a task that waited."""
    log = TaskLog(replace(paused, head=replace(paused.head, version=resumption.head.version)))
    for piece in resumption.pieces:
        log.drop(piece.position)
    log.let_go(paused.head.due)
    log.add_status(status_update(paused.task), paused.head.updated)
    write = log.take(None, paused.head.updated)
    assert isinstance(write, Save)
    return write
