"""Brings a store of format 1 up to format 2, at the first start of any agent that uses it.

Format 1 kept a whole task in one row, and a task's webhooks in one more that posed as a task. A
small task with nothing private is the same in both formats, and is not touched. Every other is
rewritten by an ordinary versioned write, so it is safe to kill the process at any moment, and for
several to migrate at once.
"""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from itertools import groupby
from time import monotonic
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ..protocol.errors import StoreError
from ..protocol.fold import TaskFold, status_update
from ..protocol.lifecycle import CLOSING
from ..protocol.model import StreamResponse, Task, TaskArtifactUpdateEvent
from ..protocol.reading import read
from ..protocol.sizes import artifact_bytes
from ..protocol.wire import encode
from .base import Store, logger
from .commits import MAX_COMMIT_BYTES
from .layout import StoredTask
from .records import HEAD_ONLY, MESSAGES, Append, Delete, Head, OutboxRow, Save, SaveOutbox
from .task_log import ONE_ROW_BYTES, TaskLog

# The row with a task's webhooks has this after the task's id.
HOOKS_SUFFIX = "/hooks"
_LEASE_SECONDS = 10.5
_POLL_SECONDS = 0.25


class OldRow(NamedTuple):
    """A row that may need rewriting."""

    # Its namespace, in the backend's own form.
    space: str
    id: str
    size: int


class _Private(msgspec.Struct):
    state: dict[str, Any] = {}
    # For each earlier turn: how long the history was at its end, and the artifacts that it made.
    turns: list[tuple[int, list[str]]] = []


class _Hook(msgspec.Struct):
    config: dict[str, Any]
    version: str
    # Names the last closing status that it has had.
    delivered: str = ""


class _Hooks(msgspec.Struct):
    items: list[_Hook] = []


class Migration(ABC):
    """A backend says how to find format 1's rows. The rewriting is the same for all."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def run(self) -> None:
        if await self._is_untouched():
            await self._wait_for_old_processes()
            await self._begin()
        if not await self._is_under_way():
            return
        logger.warning("Migrating the task store to format 2; it is safe to stop this")
        try:
            async for rows in self._scan():
                for space, batch in _batches(rows):
                    self._use_space(space)
                    await asyncio.gather(*(self._convert(row.id) for row in batch))
            await self._finish()
        except StoreError:
            # Another process may have finished, and dropped a table that this one was reading.
            if await self._is_under_way():
                raise
        finally:
            self._use_space(None)

    async def _wait_for_old_processes(self) -> None:
        clock = self._store.clock
        deadline = monotonic() + clock.real(_LEASE_SECONDS)
        while await self._is_still_leased():
            if monotonic() > deadline:
                raise StoreError(
                    "a process of a2a-aio 0.1 is still using it, and could not read it once it "
                    "is migrated; stop every such process, of any agent, and start this one again"
                )
            await clock.sleep(_POLL_SECONDS)

    async def _is_still_leased(self) -> bool:
        try:
            return await self._is_leased() and await self._is_untouched()
        except StoreError:
            # Another process may have migrated the store meanwhile, and dropped the leases.
            if await self._is_untouched():
                raise
            return False

    async def rewrite(self, head: Head) -> None:
        log = await self._old_log(head.id) if head.node else []
        await self._store.write(_rewritten(head, log, self._store.clock.now()))

    async def _convert(self, name: str) -> None:
        store, task_id = self._store, name.removesuffix(HOOKS_SUFFIX)
        hooks = await store.load(name, HEAD_ONLY) if name != task_id else None
        # Twice over at most, if another process gets to the task first.
        while (found := await store.load(task_id, HEAD_ONLY)) and _is_old(found.head, bool(hooks)):
            await self.rewrite(found.head)
        if hooks:
            if record := await store.load(task_id, MESSAGES):
                for write in _outbox_rows(StoredTask.of(record), hooks.head):
                    await store.write(write)
            await store.write(Delete(name))

    @abstractmethod
    async def _is_untouched(self) -> bool:
        """Whether the store still says that it is in format 1."""

    @abstractmethod
    async def _is_leased(self) -> bool:
        """Whether a process of format 1 holds a lease, in any namespace."""

    @abstractmethod
    async def _begin(self) -> None:
        """In one step, unless that is done: adds what format 2 needs, and records that format."""

    @abstractmethod
    async def _is_under_way(self) -> bool: ...

    @abstractmethod
    def _scan(self) -> AsyncIterator[list[OldRow]]:
        """Every row that holds webhooks, runs, has something private or is large."""

    @abstractmethod
    def _use_space(self, space: str | None) -> None:
        """Points the store at a row's namespace, or with None at its own again."""

    @abstractmethod
    async def _old_log(self, task_id: str) -> list[bytes]:
        """What a running task had added since its row was written, in order."""

    @abstractmethod
    async def _finish(self) -> None:
        """Deletes what only format 1 used."""


def _batches(rows: list[OldRow]) -> Iterator[tuple[str, list[OldRow]]]:
    """Each is of one namespace, and small enough to hold in memory."""
    for space, of_space in groupby(sorted(rows), lambda row: row.space):
        batch: list[OldRow] = []
        size = 0
        for row in of_space:
            batch.append(row)
            size += row.size
            if size > MAX_COMMIT_BYTES:
                yield space, batch
                batch, size = [], 0
        yield space, batch


def has_old_private(head: Head) -> bool:
    """Format 1's `private` is a JSON object or nothing, and format 2's is an array or nothing."""
    return head.private.startswith(b"{")


def _is_old(head: Head, has_hooks: bool) -> bool:
    if head.private:
        return has_old_private(head)
    return has_hooks or head.node is not None or len(head.task) > ONE_ROW_BYTES


def _rewritten(head: Head, old_log: list[bytes], now: int) -> Save:
    fold = TaskFold(read(head.task, Task))
    for line in (line for entry in old_log for line in entry.split(b"\n")):
        fold.apply(read(line, StreamResponse).event)
    task, private = fold.snapshot(), msgspec.json.decode(head.private or b"{}", type=_Private)
    bare = replace(task, history=[], artifacts=[])
    log = TaskLog(StoredTask(replace(head, private=b""), bare, bare))
    latest, start = len(private.turns), 0
    for turn, end in enumerate([*(end for end, _ in private.turns), len(task.history)]):
        log.set_turn(turn)
        for message in task.history[start:end]:
            log.add_message(message)
        start = end
    turn_of = {name: turn for turn, (_, made) in enumerate(private.turns) for name in made}
    turn_of.update((artifact.artifact_id, latest) for artifact in task.output)
    for artifact in task.artifacts:
        log.set_turn(turn_of.get(artifact.artifact_id, 0))
        log.add_update(TaskArtifactUpdateEvent(artifact=artifact), artifact_bytes(artifact))
    log.set_turn(latest)
    # Format 1 kept the state of a task that had ended, which is of no use and may be a secret.
    log.set_state(encode(private.state) if private.state and task.state.is_paused else b"")
    log.add_status(status_update(task), head.updated)
    writes: list[Save | Append] = list(iter(lambda: log.take(None, now), None))
    last = writes[-1]
    assert isinstance(last, Save)
    # Its process is gone, so the scheduler takes up a task that was running.
    due = 0 if task.state in CLOSING else now
    pieces = [piece for write in writes for piece in write.pieces]
    return Save(replace(last.head, due=due), head.version, pieces)


def _outbox_rows(stored: StoredTask, hooks: Head) -> Iterator[SaveOutbox]:
    """A webhook that is owed anything gets the task as it stands, and then its closing status."""
    head, status = stored.head, stored.task.status
    mark = f"{status.state} {status.timestamp} {len(stored.task.history)}"
    for slot, hook in enumerate(msgspec.json.decode(hooks.task, type=_Hooks).items):
        is_owed = hook.delivered != mark
        # The status is the last entry of a task that has just been rewritten.
        cursor = head.version - (is_owed and status.state in CLOSING)
        progress = {"cursor": cursor, "needs_snapshot": is_owed}
        body = encode({"config": hook.config, "version": hook.version, "progress": progress})
        due = head.updated if is_owed else 0
        row = OutboxRow(head.id, slot, secrets.randbits(62) + 1, None, due, body)
        yield SaveOutbox(row, 0, head.version)
