"""Gets one turn of a task into the store: what is urgent at once, and output a moment later."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from ..protocol.chunks import TextChunks
from ..protocol.errors import A2AError, InternalError, StoreError
from ..protocol.fold import TaskFold, status_update
from ..protocol.lifecycle import FINAL
from ..protocol.model import Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from ..stores.base import LARGE_BYTES, Store, rest_for
from ..stores.checkpoints import CallState, Checkpoint
from ..stores.commits import Outcome
from ..stores.layout import StoredTask, Turns
from ..stores.records import HEAD_ONLY, Append, Claim, Head, OutboxRow, Save, size_of
from ..stores.task_log import ONE_ROW_BYTES, TaskLog, one_row
from .broadcast import Superseded

logger = logging.getLogger("a2a_aio.engine")

# The most output that a crash can lose, and how far behind other processes' readers are.
_WRITE_BEHIND_SECONDS = 0.2
# How long a turn that the store knows of outlives a store that cannot be written.
_PATIENCE_SECONDS = 600.0
_RETRY_SECONDS = 0.5

# Told of a commit, or of why there will be none.
Stored = Callable[[A2AError | None], None]


def _ignore(error: A2AError | None) -> None:
    pass


class WriteBehind:
    """What all of an engine's writers share: one timer, so that their writes share a commit."""

    def __init__(self, store: Store) -> None:
        self.store = store
        # Encoding a large write doubles its memory, so they are encoded and written one by one.
        self.large_write = asyncio.Lock()
        self._jobs: set[asyncio.Task[None]] = set()
        # Whether each is flushed when the timer next rings, or the time after.
        self.writers: dict[TaskWriter, bool] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, writer: TaskWriter, is_due: bool = True) -> None:
        self.writers[writer] = is_due
        if self._timer is None:
            seconds = self.store.clock.real(_WRITE_BEHIND_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._ring)

    def spawn(self, job: Coroutine[Any, Any, None]) -> None:
        self._jobs.add(task := asyncio.create_task(job))
        task.add_done_callback(self._jobs.discard)

    def _ring(self) -> None:
        writers, self.writers, self._timer = self.writers, {}, None
        for writer, is_due in writers.items():
            if is_due:
                writer.flush()
            else:
                self.add(writer)


class TaskWriter:
    """Owns what a turn has not stored yet. Only its `Execution` calls it.

    It has one write under way at a time, so a failed one can be repeated and none overtakes
    another. It must be told of an event before the fold is.
    """

    __slots__ = (
        "_call",
        "_failing_since",
        "_fold",
        "_is_accepted",
        "_is_busy",
        "_log",
        "_on_end",
        "_outbox",
        "_shared",
        "_texts",
        "_waiters",
        "_write",
        "head",
        "is_stored",
        "version",
    )

    def __init__(
        self, shared: WriteBehind, stored: StoredTask, fold: TaskFold, on_end: Stored
    ) -> None:
        # As far as the store is known to have come, and whether it has any of this turn.
        self.version = stored.head.version
        self.is_stored = False
        self._shared = shared
        self.head = stored.head
        self._fold = fold
        self._on_end: Stored | None = on_end
        # A new task gets its log only at its first write, which takes all that the fold holds.
        self._log = TaskLog(stored) if self.version else None
        # The text that the log's last entry is still taking.
        self._texts: list[str] | None = None
        self._outbox: OutboxRow | None = None
        # A new task's call, which is encoded only if the task does not end before its first write.
        self._call: tuple[CallState, Callable[[], Checkpoint]] | None = None
        self._write: Save | Append | Claim | None = None
        self._is_busy = False
        # Whether any write has been applied. Until then, the request can simply be refused.
        self._is_accepted = False
        self._failing_since = 0.0
        # Each waits until the store has come to a version.
        self._waiters: tuple[tuple[int, Stored], ...] = ()

    def _started_log(self) -> TaskLog:
        if self._log is None:
            self._log = TaskLog.of_new(self.head, self._fold.snapshot())
            if call := self._call:
                self._call = None
                self._log.begin_call(call[0], call[1]())
        return self._log

    def _log_to_add_to(self) -> TaskLog:
        log, self._texts = self._started_log(), None
        self._shared.add(self)
        return log

    def begin_turn(self, turn: int) -> None:
        self._started_log().set_turn(turn)

    @property
    def call_state(self) -> CallState | None:
        return self._log.call_state if self._log else self._call and self._call[0]

    @property
    def step_usage(self) -> tuple[int, int]:
        """How many steps the task has recorded, and their bytes."""
        return (self._log.step_count, self._log.checkpoint_bytes) if self._log else (0, 0)

    def begin_call(self, state: CallState, checkpoint: Callable[[], Checkpoint]) -> None:
        if self._log:
            self._log_to_add_to().begin_call(state, checkpoint())
        else:
            self._call = state, checkpoint

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._log_to_add_to().add_checkpoint(checkpoint)

    def add_memory(self, items: list[Raw], now: int) -> None:
        self._log_to_add_to().add_memory(items, now)

    def hold(self) -> None:
        self._log_to_add_to().hold()

    def let_go(self, due: int) -> None:
        """Stores all so far with no node, and then tells the execution that it has ended."""
        log = self._log_to_add_to()
        log.let_go(due)
        self._waiters += ((log.last_number, _ignore),)
        self.flush()

    def add_message(self, message: Message) -> None:
        if self._log:
            self._log_to_add_to().add_message(message)

    def add_text(self, artifact_id: str, text: str) -> None:
        if self._texts is not None:
            self._texts.append(text)
        elif self._log:
            self._log_to_add_to().add_text(chunks := TextChunks(artifact_id, [text]))
            self._texts = chunks.texts

    def add_update(self, update: TaskArtifactUpdateEvent, size: int, replaces: bool) -> None:
        if self._log:
            self._log_to_add_to().add_update(update, size, replaces)

    def add_status(self, update: TaskStatusUpdateEvent, now: int) -> None:
        self._log_to_add_to().add_status(update, now)

    def add_outbox_row(self, row: OutboxRow) -> None:
        """For a new task. The row is committed with its first write."""
        self._outbox = row

    def close(self, task: Task, state: bytes, size: int, now: int, ask_until: int | None) -> None:
        """Stores the closing status, and then tells the execution that the turn has ended.

        With `ask_until`, the call goes on after the pause, from the state that it began with.
        """
        try:
            write = None
            if self._log is None and size <= ONE_ROW_BYTES and task.status.state in FINAL:
                write = None if self._is_busy else one_row(self.head, task, now)
            if write:
                self._submit(write)
                return
            log, self._texts = self._started_log(), None
            if ask_until is None:
                log.set_state(state)
                log.end_call(status_update(task), now)
            else:
                log.let_go(ask_until)
                log.add_status(status_update(task), now)
        except TypeError, ValueError, RecursionError:
            self._stop_for_bad_json()
        else:
            self._waiters += ((log.last_number, _ignore),)
            self.flush()

    def claim(self, claim: Claim, then: Stored = _ignore) -> None:
        """Comes before any other write. If the key is taken, the turn ends as `Superseded`."""
        self._waiters += ((0, then),)
        self._submit(claim)

    def when_stored(self, then: Stored = _ignore) -> None:
        """Commits all that has been added so far."""
        if self._log is None and type(self._write) is Save:
            # The one row of a task that has ended is under way.
            self._waiters += ((1, then),)
        elif (version := self._started_log().last_number) <= self.version:
            then(None)
        else:
            self._waiters += ((version, then),)
            self.flush()

    def flush_unless_quick(self) -> None:
        """For a new task, which may end soon enough to need a single commit."""
        self._shared.add(self, is_due=False)

    def flush(self) -> None:
        if self._is_busy or self._on_end is None:
            return
        try:
            if self._started_log().pending_bytes() <= LARGE_BYTES:
                self._submit_next()
                return
        except TypeError, ValueError, RecursionError:
            self._stop_for_bad_json()
            return
        self._is_busy = True
        self._shared.spawn(self._flush_large())

    async def _flush_large(self) -> None:
        async with self._shared.large_write:
            if self._on_end is None:
                return
            try:
                self._write = write = self._take()
                outcome: Outcome = write is None or await self._shared.store.write(write)
            except TypeError, ValueError, RecursionError:
                self._stop_for_bad_json()
                return
            except StoreError as error:
                outcome = error
            self._written(outcome)
            size, write = size_of(write) if write else 0, None
            await rest_for(size)

    def _take(self) -> Save | Append | None:
        store, self._texts = self._shared.store, None
        write = self._started_log().take(store.node, store.clock.now())
        if self._outbox and type(write) is Save:
            write.outbox, self._outbox = self._outbox, None
        return write

    def _submit_next(self) -> None:
        if write := self._take():
            self._submit(write)

    def _submit(self, write: Save | Append | Claim) -> None:
        if self._on_end:
            self._write, self._is_busy = write, True
            self._shared.store.submit(write, self._written)

    def _written(self, outcome: Outcome) -> None:
        if self._on_end is None:
            return
        if outcome is True:
            self._applied()
        elif isinstance(outcome, StoreError):
            self._failed(outcome)
        elif self._failing_since:
            self._shared.spawn(self._check_earlier_try())
        else:
            self.stop(Superseded("another process has changed the task"))

    def _applied(self) -> None:
        write, self._write = self._write, None
        self._is_busy, self._is_accepted, self._failing_since = False, True, 0.0
        if type(write) is Save:
            self.version, self.is_stored = write.head.version, True
            if write.head.node is None:
                self.head = write.head
                self.stop(None)
                return
            # A turn may be quiet for hours, so it keeps no copy of the task's JSON.
            self.head = replace(write.head, task=b"")
        elif type(write) is Append:
            self.version = write.version
        if waiters := self._waiters:
            self._waiters = tuple([each for each in waiters if each[0] > self.version])
            for version, then in waiters:
                if version <= self.version:
                    then(None)
        if self._waiters:
            self.flush()
        elif self._log and self._log.last_number > self.version and self._on_end:
            self._shared.add(self)

    def _failed(self, error: StoreError) -> None:
        clock, write = self._shared.store.clock, self._write
        self._failing_since = self._failing_since or monotonic()
        is_patient = monotonic() - self._failing_since < clock.real(_PATIENCE_SECONDS)
        if write and self._is_accepted and is_patient:
            asyncio.get_running_loop().call_later(clock.real(_RETRY_SECONDS), self._submit, write)
        else:
            self.stop(error)

    async def _check_earlier_try(self) -> None:
        """A write whose answer was lost conflicts with itself when it is repeated."""
        write = self._write
        try:
            record = await self._shared.store.load(self.head.id, HEAD_ONLY)
        except StoreError as error:
            self._written(error)
            return
        expected = _marks(write.head if type(write) is Save else self.head)
        version = write.version if type(write) is Append else expected[0]
        self._failing_since = 0.0
        self._written(record is not None and _marks(record.head) == (version, *expected[1:]))

    def _stop_for_bad_json(self) -> None:
        # Only a handler that changed a shared message gets here. Others' writes must go on.
        logger.exception("Task %s holds something that is not JSON", self.head.id)
        self.stop(InternalError("the task cannot be stored"))

    def stop(self, error: A2AError | None) -> None:
        """Writes no more. With no error, the write that lets the task go has been stored."""
        if on_end := self._on_end:
            self._on_end = None
            self._shared.writers.pop(self, None)
            on_end(error)
            waiters, self._waiters = self._waiters, ()
            for _, then in waiters:
                then(error)

    def as_stored(self, task: Task, turns: Turns) -> StoredTask | None:
        """Once the turn has closed: what reading the task would give, if that is known here."""
        return self._log.as_stored(self.head, task, turns) if self._log else None

    @property
    def write_in_doubt(self) -> Save | Append | Claim | None:
        """Once it has stopped, the write that may have been applied all the same."""
        return self._write


def _marks(head: Head) -> tuple[int, str | None, int, int]:
    """Enough to tell one writer's head from another's of the same version."""
    return head.version, head.node, head.state, head.updated
