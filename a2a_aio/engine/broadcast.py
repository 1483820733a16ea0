"""A live task's events, encoded once for each wire form and shared by all its readers."""

import asyncio
from collections.abc import Callable
from itertools import groupby
from time import monotonic
from typing import Any

import msgspec
from msgspec.structs import replace

from ..protocol.chunks import TextChunks
from ..protocol.errors import A2AError
from ..protocol.fold import TaskFold, status_update
from ..protocol.model import Event, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from ..protocol.wire import TextWriter, Wire
from .limits import Overloaded

# A reader that is behind takes batches together, until it has this much.
_JOIN_BYTES = 16 * 1024
# A longer batch needs a buffer that the allocator gives back each time, at a cost in page faults.
_EVENTS_PER_BATCH = 128
# Output that follows a flush this closely waits, and leaves with whatever else comes meanwhile.
_SHORTEST_REST_SECONDS = 0.0005
# A task with this many readers rests longer.
_CROWD = 20
_REST_SECONDS_PER_READER = 100e-6
# About one frame of a screen.
_LONGEST_REST_SECONDS = 0.02


class Superseded(A2AError):
    """This process can no longer say how the task goes on. The store can."""


class _Batch(msgspec.Struct):
    """A link in a broadcast's log. Only readers hold links, so what all have read is freed."""

    # Both are filled in when the batch is sealed.
    next: _Batch | None = None
    forms: dict[Wire, bytes] = {}


class Dispatcher:
    """Flushes broadcasts once per loop iteration, so that what is ready leaves together."""

    __slots__ = ("_broadcasts", "_callbacks", "_is_flushing", "_iteration", "_loop", "_scheduled")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._broadcasts: list[Broadcast] = []
        self._callbacks: list[Callable[[], None]] = []
        self._scheduled = False
        self._iteration = 0
        self._is_flushing = False

    def iteration(self) -> int:
        """A number that stays the same until the event loop begins its next iteration."""
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._flush)
        return self._iteration

    def flush_soon(self, broadcast: Broadcast) -> None:
        self._broadcasts.append(broadcast)
        if not self._scheduled:
            self.iteration()

    def after_flush(self, callback: Callable[[], None]) -> None:
        """Calls it at the end of the flush under way, or else of the next. It must not raise."""
        self._callbacks.append(callback)
        if not (self._is_flushing or self._scheduled):
            self.iteration()

    def _flush(self) -> None:
        broadcasts, self._broadcasts = self._broadcasts, []
        self._scheduled, self._is_flushing = False, True
        self._iteration += 1
        try:
            for broadcast in broadcasts:
                broadcast.flush_when_rested()
        finally:
            self._is_flushing = False
            if callbacks := self._callbacks:
                self._callbacks = []
                for callback in callbacks:
                    callback()


class Broadcast:
    """Owns the readers and waiters of one turn, and keeps them in step with the task's fold.

    An `Execution` or a `StoreWatcher` publishes to it. Every reader gets every event, in order
    (3.5.2).
    """

    __slots__ = (
        "_add_text",
        "_dispatcher",
        "_pending",
        "_pending_count",
        "_readers",
        "_rested_at",
        "_tail",
        "_text_writers",
        "_texts",
        "_waiters",
        "end",
        "on_deserted",
        "sent_whole",
        "task",
    )

    def __init__(self, task: TaskFold, dispatcher: Dispatcher) -> None:
        self.task = task
        # The task once it has paused or finished, or why no one here will see that.
        self.end: Task | A2AError | None = None
        self.on_deserted: Callable[[], None] | None = None
        # The artifacts whose latest update was all of them. Kept only if a reader asks for it.
        self.sent_whole: set[str] | None = None
        self._add_text: Callable[[str], None] | None = None
        self._dispatcher = dispatcher
        self._pending: list[Event | TextChunks] = []
        self._pending_count = 0
        # The text that the last pending item is still taking.
        self._texts: list[str] | None = None
        self._text_writers: dict[Wire, TextWriter] = {}
        self._rested_at = 0.0
        self._tail: _Batch | None = None
        self._readers: dict[Reader, None] = {}
        self._waiters: list[asyncio.Future[Task]] = []

    @classmethod
    def ended(cls, task: Task, dispatcher: Dispatcher) -> Broadcast:
        broadcast = cls(TaskFold(task), dispatcher)
        broadcast.end = task
        return broadcast

    def current(self) -> Task:
        return self.end if isinstance(self.end, Task) else self.task.snapshot()

    @property
    def audience(self) -> int:
        return len(self._readers) + len(self._waiters)

    @property
    def has_readers(self) -> bool:
        return bool(self._readers)

    def check_room(self, max_subscribers: int) -> None:
        if not self.end and self.audience >= max_subscribers:
            raise Overloaded("the task has all the subscribers that it may (max_subscribers)", 429)

    def publish(self, event: Event) -> None:
        """Never waits, whatever the readers do."""
        self.task.apply(event)
        self._add_text = None
        if self.sent_whole is not None and type(event) is TaskArtifactUpdateEvent:
            self.sent_whole.discard(event.artifact.artifact_id)
            if event.last_chunk and not event.append:
                self.sent_whole.add(event.artifact.artifact_id)
        if self._readers:
            self._texts = None
            self._hold(event)

    def publish_text(self, artifact_id: str, text: str) -> None:
        """Publishes a chunk with no event built for it. All of them go to the same artifact."""
        if add_text := self._add_text:
            add_text(text)
        else:
            self.task.apply(TextChunks(artifact_id, [text]).joined())
            self._add_text = self.task.text_adder(artifact_id)
        if (texts := self._texts) is not None:
            texts.append(text)
            self._pending_count += 1
            if self._pending_count >= _EVENTS_PER_BATCH and len(self._readers) < _CROWD:
                self.flush()
        elif self._readers:
            self._texts = texts = [text]
            if self._pending:
                self._hold(TextChunks(artifact_id, texts))
            else:
                # Each chunk of a paced stream comes this way, so it is spared a call.
                self._pending, self._pending_count = [TextChunks(artifact_id, texts)], 1
                self._dispatcher.flush_soon(self)

    def _hold(self, item: Event | TextChunks) -> None:
        self._pending.append(item)
        self._pending_count += 1
        if self._pending_count == 1 or (
            type(item) is TaskStatusUpdateEvent and len(self._readers) < _CROWD
        ):
            self._dispatcher.flush_soon(self)
        elif self._pending_count >= _EVENTS_PER_BATCH and len(self._readers) < _CROWD:
            self.flush()

    def flush_when_rested(self) -> None:
        """Each flush is a write for every reader, so a rest follows it, in proportion.

        That keeps one popular task from taking the whole loop. Events wait, and leave together.
        """
        if not self._pending:
            return
        now, is_crowd = monotonic(), len(self._readers) >= _CROWD
        # Progress often comes just before work that blocks the loop, so it leaves at once.
        if now < self._rested_at and (
            is_crowd or TaskStatusUpdateEvent not in map(type, self._pending)
        ):
            # uvloop's timers count whole milliseconds.
            wait = max(self._rested_at - now, 0.001)
            asyncio.get_running_loop().call_later(wait, self._flush_and_rest)
        elif is_crowd:
            self._flush_and_rest()
        else:
            self._rested_at = now + _SHORTEST_REST_SECONDS
            self._seal()
            self._wake_readers()

    def _flush_and_rest(self) -> None:
        if self._pending:
            rest = min(len(self._readers) * _REST_SECONDS_PER_READER, _LONGEST_REST_SECONDS)
            self._rested_at = monotonic() + max(rest, _SHORTEST_REST_SECONDS)
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self._seal()
            self._wake_readers()

    def _seal(self, closed: Task | None = None) -> None:
        events: list[Any] = self._pending
        self._pending, self._pending_count, self._texts = [], 0, None
        if batch := self._tail:
            forms = batch.forms
            is_only_text = len(events) == 1 and type(events[0]) is TextChunks
            for reader in self._readers:
                if (wire := reader.wire) not in forms:
                    if is_only_text and wire in self._text_writers:
                        forms[wire] = self._text_writers[wire](events[0].texts)
                    else:
                        forms[wire] = self._encode(wire, events, closed)
                reader.lag_bytes += len(forms[wire])
            batch.next = self._tail = _Batch()

    def _encode(self, wire: Wire, events: list[Any], closed: Task | None) -> bytes:
        pieces = []
        for kind, group in groupby(events, type):
            same = list(group)
            if kind is TextChunks:
                pieces += [self._encode_text(wire, chunks) for chunks in same]
            else:
                pieces.append(wire.encode_events(same, closed if same[-1] is events[-1] else None))
        return wire.separator.join(pieces)

    def _encode_text(self, wire: Wire, chunks: TextChunks) -> bytes:
        if wire not in self._text_writers:
            model = TextChunks(chunks.artifact_id, []).joined()
            model = replace(model, task_id=self.task.id, context_id=self.task.context_id)
            self._text_writers[wire] = wire.text_writer(model)
        return self._text_writers[wire](chunks.texts)

    def _wake_readers(self) -> None:
        for reader in list(self._readers):
            if reader.wake:
                reader.wake()

    def close(self, task: Task) -> None:
        """Ends the broadcast with a paused or final task, which must be stored already."""
        self.end = task
        if self._readers:
            self._pending.append(status_update(task))
            self._seal(task)
            self._wake_readers()
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(task)

    def abort(self, error: A2AError) -> None:
        self.flush()
        self.end = error
        self._wake_readers()
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_exception(error)

    async def closed(self) -> Task:
        if isinstance(self.end, Task):
            return self.end
        if self.end:
            raise self.end
        waiter: asyncio.Future[Task] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        try:
            return await waiter
        finally:
            self._waiters.remove(waiter)
            self.check_deserted()

    def reader(
        self, wire: Wire, history_length: int | None, kind: type[Reader] | None = None
    ) -> Reader:
        """The task as it stands, and then the rest of its turn (3.1.6)."""
        task, kind = self.current(), kind or Reader
        opening = task.with_history(history_length)
        if self.end is task:
            return kind(wire, [opening, status_update(task)], task)
        reader = kind(wire, [opening])
        self.attach(reader)
        return reader

    def attach(self, reader: Reader) -> None:
        """Has `reader` see each event that the fold does not hold yet."""
        self.flush()
        self._tail = self._tail or _Batch()
        self._readers[reader] = None
        reader.broadcast, reader._cursor = self, self._tail

    def detach(self, reader: Reader) -> None:
        self._readers.pop(reader, None)
        self.check_deserted()

    def check_deserted(self) -> None:
        if self.on_deserted and not self.audience:
            self.on_deserted()

    def take_readers_of(self, other: Broadcast) -> None:
        """Continues another broadcast's log. This one must have had no readers of its own."""
        other.flush()
        self._tail, self._readers = other._tail, other._readers
        other._tail, other._readers = None, {}
        for reader in self._readers:
            reader.broadcast = self


class Reader:
    """Some opening events, and then a cursor into a broadcast if it is attached to one."""

    __slots__ = ("_cursor", "_opening", "broadcast", "lag_bytes", "wake", "wire")

    def __init__(self, wire: Wire, opening: list[Event], closed: Task | None = None) -> None:
        self.wire = wire
        self.broadcast: Broadcast | None = None
        # How much of the broadcast it has yet to take, in its own form.
        self.lag_bytes = 0
        # Called whenever there may be more to take.
        self.wake: Callable[[], None] | None = None
        self._opening = wire.encode_events(opening, closed) if opening else None
        self._cursor: _Batch | None = None

    def take(self) -> bytes | None:
        """The next events as its wire encodes them, or None if there are none yet."""
        events, batch = self._opening, self._cursor
        self._opening = None
        while batch and batch.next:
            if events is not None and len(events) >= _JOIN_BYTES:
                break
            more = batch.forms[self.wire]
            events = more if events is None else self.wire.separator.join((events, more))
            self.lag_bytes -= len(more)
            batch = batch.next
        self._cursor = batch
        return events

    @property
    def has_ended(self) -> bool:
        """Whether nothing follows what `take` still has."""
        return self.broadcast is None or self.broadcast.end is not None

    @property
    def error(self) -> A2AError | None:
        end = self.broadcast and self.broadcast.end
        return end if isinstance(end, A2AError) else None

    def close(self) -> None:
        self.wake = self._cursor = None
        self.lag_bytes = 0
        if self.broadcast:
            self.broadcast.detach(self)
