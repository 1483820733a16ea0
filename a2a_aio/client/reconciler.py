"""Makes one turn's events out of what any number of connections bring. No I/O.

A stream that is cut goes on with a snapshot of the task (3.1.6). The snapshot may hold more than
the caller has had, or less if it comes from another node, or something else if the agent has
replaced an artifact. The reconciler gives the caller each thing once, and its `state` says what
it needs next.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum

from msgspec.structs import replace

from ..protocol.chunks import TextDelta
from ..protocol.errors import InvalidAgentResponseError, TransportError
from ..protocol.fold import TaskFold, status_update
from ..protocol.lifecycle import CLOSING, PAUSED, TaskState
from ..protocol.model import (
    Event,
    Message,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
    earlier_artifacts,
    is_partial,
)
from ..protocol.sizes import message_bytes
from ..protocol.wire import encode
from .answers import (
    ANSWERED,
    MessagePieces,
    Remarks,
    is_heartbeat,
    lacks_answer,
    with_answer,
)
from .boundaries import Pause, Turn, message_fingerprint, with_earlier
from .delivered import Delivered, progress_in
from .healing import Healer
from .stream_event import StreamEvent

Events = Iterator[StreamEvent]

_WORKING = TaskStatus(TaskState.WORKING)
# Another node may send again this much of the latest progress.
_REMEMBERED_PROGRESS = 1024
# How often the stored task is read while it still runs, though its stream has ended the turn.
# The waits between reads grow, so these are about 2 s and 10 s.
_FEW_READS, _MANY_READS = 5, 9


class State(Enum):
    OPENING = "nothing has come yet"
    REPLYING = "messages have come, and no task"
    LIVE = "each event follows on from the one before"
    CUT = "the turn goes on, and needs a new connection"
    RESUMING = "a new connection is open, and should begin with a snapshot"
    CONFIRMING = "the stream has ended the turn, and the stored task must be read"
    OVER = "the caller has had all of the turn"


OPENING, REPLYING, LIVE = State.OPENING, State.REPLYING, State.LIVE
CUT, RESUMING, CONFIRMING, OVER = State.CUT, State.RESUMING, State.CONFIRMING, State.OVER

_MOVES = {
    OPENING: {REPLYING, LIVE, CUT, OVER},
    REPLYING: {LIVE, CUT, OVER},
    LIVE: {REPLYING, CUT, CONFIRMING, OVER},
    CUT: {RESUMING},
    RESUMING: {REPLYING, LIVE, CUT, OVER},
    CONFIRMING: {CUT, OVER},
    OVER: set(),
}


class UnsettledError(TransportError):
    """The agent has answered, but not said how the turn stands. It may if it is asked again."""


class Reconciler:
    """Owns the state of one turn. A `ReconnectingStream` feeds it, and yields what it gives.

    What it gives is lazy: an event takes effect only as it is taken, so `text` never runs ahead
    of the caller. Those that are left untaken come again after the next snapshot.
    """

    __slots__ = (
        "_closing",
        "_early_reads",
        "_ends_with_message",
        "_has_snapshot",
        "_healer",
        "_is_replaying",
        "_last_pause",
        "_messages",
        "_on_pause",
        "_progress",
        "_remarks",
        "_turn",
        "_was_cut",
        "delivered",
        "is_listening",
        "is_our_server",
        "run",
        "state",
        "task_id",
        "updates_delivered",
    )

    def __init__(self, turn: Turn, is_our_server: bool, on_pause: Callable[[Task], object]) -> None:
        self.state, self.is_listening = OPENING, True
        self.is_our_server = is_our_server
        self.task_id = turn.task_id
        self.delivered = Delivered()
        # Shows whether a connection has brought anything. It skips chunks that take the short cut.
        self.updates_delivered = 0
        self._turn = turn
        self._on_pause = on_pause
        self._healer = Healer()
        self._was_cut = self._has_snapshot = False
        # A delta with this model may take a short cut, straight to `delivered.add_delta`.
        self.run: TaskArtifactUpdateEvent | None = None
        # A pause that the stream opened with. It is the last turn's, unless nothing follows it.
        self._last_pause: Pause | None = None
        # The status that waits for the stored task. None if the stream ended with a message.
        self._closing: TaskStatusUpdateEvent | None = None
        self._early_reads = 0
        # The messages that came before any task, and all that may be a task's answer.
        self._messages = MessagePieces()
        self._remarks = Remarks()
        self._ends_with_message = False
        # Whether a new connection may bring one of the latest messages again, and their prints.
        self._is_replaying = False
        self._progress: deque[int] = deque(maxlen=_REMEMBERED_PROGRESS)

    def open(self, turn: Turn, is_our_server: bool) -> None:
        """Takes what has been learnt since it was made, before any event has come."""
        self._turn, self.is_our_server = turn, is_our_server
        self.state, self.is_listening = OPENING, True

    def _move(self, state: State) -> None:
        assert state is self.state or state in _MOVES[self.state], (self.state, state)
        self.state = state
        self.is_listening = state is not CUT and state is not CONFIRMING and state is not OVER

    @property
    def task(self) -> Task | None:
        fold = self.delivered.fold
        return fold.snapshot() if fold else None

    @property
    def reply(self) -> Message | None:
        return None if self.delivered.fold else self._messages.joined()

    @property
    def expects_more_messages(self) -> bool:
        return self._messages.is_unfinished

    def take(self, arrival: Event | TextDelta) -> Iterable[StreamEvent]:
        """Only while it `is_listening`."""
        self.run = None
        if isinstance(arrival, TextDelta):
            return self._take_update(arrival.update(), arrival.model)
        if isinstance(arrival, TaskArtifactUpdateEvent):
            return self._take_update(arrival, None)
        if isinstance(arrival, Task):
            return self._take_snapshot(arrival, is_stored=False)
        if isinstance(arrival, Message):
            return self._take_message(arrival)
        return self._take_status(arrival)

    def take_stored(self, task: Task) -> Events:
        """The answer to a get."""
        return self._take_snapshot(task, is_stored=True)

    def take_outcome(self, answer: Event) -> Events:
        """The answer to a send. A pause in it is this turn's, and a message is all there is."""
        if isinstance(answer, Task):
            return self._take_snapshot(answer, is_stored=False, is_outcome=True)
        if isinstance(answer, Message):
            return self._take_message(answer, is_last=True)
        return iter(self.take(answer))

    def begin_partway(self) -> None:
        """The send was a repeat, so its first snapshot may already hold this turn's output."""
        self._was_cut = True

    def resume(self) -> None:
        """A new connection has opened."""
        if self.state is CUT:
            self._was_cut = self._is_replaying = True
            self.delivered.shows_previews = False
            self._move(RESUMING)

    def cut(self) -> None:
        """The connection is gone, however it ended."""
        if self.state is REPLYING and not self.expects_more_messages:
            self._move(OVER)
        elif self.is_listening:
            self.run = None
            self._move(CUT)

    def end(self) -> Events:
        """The agent has ended its stream before any closing status."""
        task = self.task
        if self.state is REPLYING:
            self._move(OVER)
        elif task is None:
            raise TransportError("the stream ended before the agent answered")
        elif self._last_pause:
            if not self._turn.ends_with(task):
                raise UnsettledError("the stream ended before the agent answered")
            self._last_pause = self.delivered.fold = None
            self._move(LIVE)
            marked = self._turn.pause.mark(task) if self._turn.pause else task
            yield from self._merge(marked, task, is_stored=False)
        elif self._ends_with_message and self.state is LIVE:
            self._move(CONFIRMING)
        elif task.state is TaskState.UNSPECIFIED:
            raise UnsettledError(f"the state of task {task.id} is unknown")

    @property
    def has_gaps(self) -> bool:
        return self._healer.has_gaps

    @property
    def needs_stored_task(self) -> bool:
        """While it is confirming: whether there would otherwise be no answer, or a wrong one."""
        closed = self._closed_by(self._closing) if self._closing else None
        is_unanswered = closed is not None and lacks_answer(self._answered(closed))
        return closed is None or is_unanswered or self._healer.has_gaps

    def confirm(self, stored: Task | None) -> Events:
        """Takes the stored task, or None if the agent will not give it."""
        closing, is_needed = self._closing, self.needs_stored_task
        if stored:
            self._check_id(stored)
            stored = self._marked(stored)
            agrees = closing is not None and stored.state is closing.status.state
            if agrees or (is_needed and stored.state in CLOSING):
                yield from self._heal(stored, closing if agrees else None, is_stored=True)
                return
        if closing is None:
            yield from self._confirm_last_message(stored)
        elif self._healer.has_gaps:
            raise UnsettledError(f"task {self.task_id} is not stored as its stream ended")
        elif not (stored and is_needed and self._may_read_again(_MANY_READS)):
            yield self._finish(closing, self._closed_by(closing))

    def _confirm_last_message(self, stored: Task | None) -> Events:
        """Servers on a2a-sdk 0.3 end a turn with a message, and leave the task as it was."""
        fold = self._adopt(stored) if stored else self.delivered.fold
        assert fold is not None
        changes = self._healer.changes(fold, stored) if stored else ()
        if any(it.append or not fold.has_artifact(it.artifact.artifact_id) for it in changes):
            self._move(CUT)
            return
        task = fold.snapshot()
        if not (stored and self._may_read_again(_MANY_READS if task.output else _FEW_READS)):
            done = TaskStatus(TaskState.COMPLETED, self._remarks.answer(()))
            closing = replace(status_update(task), status=done)
            yield self._finish(closing, self._closed_by(closing))

    def _may_read_again(self, most: int) -> bool:
        self._early_reads += 1
        return self._early_reads < most

    def _begin(self, task_id: str, context_id: str | None) -> TaskFold:
        """The task, now that something of this turn has come."""
        fold = self.delivered.fold
        if fold is None:
            self.task_id = task_id or self.task_id or ""
            task = Task(id=self.task_id, context_id=context_id, status=_WORKING)
            self.delivered.fold = fold = TaskFold(task)
        elif self._last_pause:
            fold.begin_turn()
            fold.status = _WORKING
            self._turn.pause, self._last_pause = self._last_pause, None
        self._ends_with_message = False
        return fold

    def _go_live_without_snapshot(self) -> None:
        if self.state is RESUMING or (self.state is OPENING and self._turn.sent is None):
            # 0.3 lets a subscription open with no snapshot. Its chunks then fit nowhere.
            self._was_cut = True
            self._healer.lose_place()
        self._move(LIVE)

    def _take_update(
        self, update: TaskArtifactUpdateEvent, model: TaskArtifactUpdateEvent | None
    ) -> Events:
        self._go_live_without_snapshot()
        fold, healer = self._begin(update.task_id, update.context_id), self._healer
        placed = healer.place(fold, update, self.is_our_server)
        if healer.wants_newer_snapshot:
            self._move(CUT)
        for each in placed:
            self.updates_delivered += 1
            event = self.delivered.add_update(each)
            if model and each is update and self.delivered.begin_run(update):
                self.run = model
            yield event

    def _take_message(self, message: Message, is_last: bool = False) -> Events:
        if message.role is Role.USER:
            return
        if self._last_pause:
            self._last_pause = self.delivered.fold = None
        if (fold := self.delivered.fold) is not None:
            self._go_live_without_snapshot()
        if self._has_shown(message):
            return
        self._note_shown(message)
        self.delivered.count(message_bytes(message))
        self._remarks.add(message, is_own_event=True)
        if fold is None:
            self._move(OVER if is_last or self.is_our_server else REPLYING)
            yield self.delivered.add_reply(message, self._messages.add(message))
            return
        fold.apply(message)
        self._ends_with_message = not self.is_our_server
        yield StreamEvent(message, fold.status.state, progress=progress_in(message))

    def _take_status(self, update: TaskStatusUpdateEvent) -> Events:
        if is_heartbeat(update):
            return
        self._go_live_without_snapshot()
        fold = self._begin(update.task_id, update.context_id)
        if update.metadata:
            self.delivered.count(len(encode(update.metadata)))
        if update.status.state in CLOSING:
            yield from self._close(update, self._closed_by(update), is_stored=False)
        elif not self._has_shown(update.status.message):
            fold.apply(update)
            yield self._announce(update)

    def _has_shown(self, message: Message | None) -> bool:
        """A node that is behind begins with progress that the caller has had."""
        return bool(
            self._is_replaying and message and message_fingerprint(message) in self._progress
        )

    def _note_shown(self, message: Message) -> None:
        # Other servers may give each piece of a text the same id, so a later one may look the same.
        self._is_replaying &= self.is_our_server
        self._progress.append(message_fingerprint(message))

    def _announce(self, event: Task | TaskStatusUpdateEvent) -> StreamEvent:
        message = None if is_heartbeat(event) else event.status.message
        if message:
            self._note_shown(message)
        if message and event.status.state is TaskState.WORKING and self._may_need(message):
            self.delivered.count(message_bytes(message))
            self._remarks.add(message, is_own_event=False)
        return StreamEvent(event, event.status.state, progress=progress_in(message))

    def _may_need(self, message: Message) -> bool:
        """Whether a working update's message may turn out to be the answer."""
        pause, has_text = self._turn.pause, self.delivered.transcript.current is not None
        is_old_question = pause and pause.question == message_fingerprint(message)
        is_agents = message.role is Role.AGENT and not is_old_question
        return is_agents and not (has_text or self.is_our_server)

    def _take_snapshot(self, task: Task, is_stored: bool, is_outcome: bool = False) -> Events:
        """`is_stored` says that it is a get's answer, so another get would add nothing."""
        fold = self.delivered.fold
        self._check_id(task)
        self._move(LIVE)
        if task.state in PAUSED and not is_outcome and self._is_last_pause(task):
            if fold is None:
                self.delivered.fold, self._last_pause = TaskFold(task), Pause.of(task)
                self._has_snapshot = True
                if self._turn.sent is None:
                    yield StreamEvent(task, task.state)
            return
        if self._last_pause:
            self._begin(task.id, task.context_id)
        marked = self._marked(task)
        if not self._was_cut:
            yield from self._merge(marked, task, is_stored)
            return
        if fold is None:
            opening = replace(task, status=_WORKING, artifacts=[])
            self._adopt(replace(marked, status=_WORKING))
            yield StreamEvent(opening, opening.state)
        yield from self._heal(marked, None, is_stored)

    def _check_id(self, task: Task) -> None:
        if self.delivered.fold and self.task_id and task.id != self.task_id:
            raise InvalidAgentResponseError(f"task {task.id} came in the stream of {self.task_id}")

    def _is_last_pause(self, task: Task) -> bool:
        if self._last_pause:
            return not self._last_pause.is_over(task.status)
        return self.delivered.fold is None and self._turn.may_be_last_pause(task)

    def _marked(self, task: Task) -> Task:
        """With its earlier turns' artifacts named, if this is the first that is seen of them."""
        fold = self.delivered.fold
        # An artifact that is listed twice is joined, as its updates were.
        task = replace(task, artifacts=TaskFold(task).artifacts())
        if self._has_snapshot:
            return task
        return self._turn.mark(task, {it.artifact_id for it in fold.artifacts()} if fold else None)

    def _adopt(self, task: Task) -> TaskFold:
        """Takes in all of a snapshot but its status and this turn's output."""
        fold = self._begin(task.id, task.context_id)
        earlier = {name for name in earlier_artifacts(task.metadata) if not fold.has_artifact(name)}
        for artifact in task.artifacts:
            # A preview that was cut is never taken for the whole of it.
            is_unseen = self._was_cut or not fold.has_artifact(artifact.artifact_id)
            is_last_preview = task.state in CLOSING and is_unseen and is_partial(artifact)
            if artifact.artifact_id in earlier or is_last_preview:
                fold.put(artifact)
        earlier |= earlier_artifacts(fold.metadata)
        artifacts = fold.artifacts()
        merged = replace(
            task,
            context_id=task.context_id or fold.context_id,
            status=fold.status,
            artifacts=artifacts,
            history=task.history or fold.history,
            metadata=(fold.metadata or {}) | (task.metadata or {}) or None,
        )
        ids = (item.artifact_id for item in artifacts if item.artifact_id in earlier)
        self.delivered.fold = fold = TaskFold(with_earlier(merged, ids))
        self.task_id, self._has_snapshot = task.id, True
        return fold

    def _merge(self, task: Task, as_sent: Task, is_stored: bool) -> Events:
        """A snapshot that the agent chose to send is one event, with all the text that is new."""
        before = self.delivered.fold and self.delivered.fold.status
        fold = self._adopt(task)
        if task.state not in CLOSING:
            fold.status = task.status
        events = list(map(self.delivered.add_update, self._healer.changes(fold, task)))
        self.updates_delivered += len(events)
        if task.state in CLOSING:
            closed = replace(fold.snapshot(), status=task.status)
            events += self._close(as_sent, closed, is_stored)
        elif not (before and (task.status == before or is_heartbeat(task))):
            events.append(self._announce(as_sent))
        if events:
            yield StreamEvent(
                events[-1].event if self.state is OVER else as_sent,
                events[-1].state,
                "".join([event.text for event in events]),
                "".join([event.progress for event in events]),
                any(event.rewrites for event in events),
            )

    def _heal(self, task: Task, closing: TaskStatusUpdateEvent | None, is_stored: bool) -> Events:
        """A snapshot from after a cut comes as the events that were missed."""
        fold = self._adopt(task)
        missed: Iterable[TaskArtifactUpdateEvent]
        if self._was_cut:
            missed = self._healer.catch_up(fold, task, self.is_our_server)
        else:
            missed = self._healer.changes(fold, task)
        for update in missed:
            self.updates_delivered += 1
            yield self.delivered.add_update(update)
        status = status_update(task)
        if task.state in CLOSING:
            status = closing if closing and not task.status.message else status
            yield from self._close(status, self._closed_by(status), is_stored, is_whole=True)
        elif task.status != fold.status and not self._has_shown(task.status.message):
            fold.status = task.status
            if not is_heartbeat(task):
                yield self._announce(status)

    def _closed_by(self, update: TaskStatusUpdateEvent) -> Task:
        assert self.delivered.fold is not None
        task = self.delivered.fold.snapshot()
        metadata = (task.metadata or {}) | update.metadata if update.metadata else task.metadata
        return replace(task, status=update.status, metadata=metadata)

    def _close(
        self,
        event: Task | TaskStatusUpdateEvent,
        closed: Task,
        is_stored: bool,
        is_whole: bool = False,
    ) -> Events:
        """Ends the turn, unless the stored task may have more to say.

        `is_whole` says that the output has just been set right by a snapshot of the closed task.
        """
        if closed.state in ANSWERED and not is_stored:
            # After a cut, another server's snapshot and chunks may overlap or leave a gap.
            is_unsure = self._was_cut and not (is_whole or self.is_our_server)
            is_empty = not self.is_our_server and lacks_answer(closed)
            has_gaps = self._healer.has_gaps and not is_whole
            if is_unsure or has_gaps or is_empty:
                self._closing = status_update(closed) if isinstance(event, Task) else event
                self._move(CONFIRMING)
                return
        yield self._finish(event, closed)

    def _answered(self, task: Task) -> Task:
        if self.is_our_server or not lacks_answer(task):
            return task
        answer = self._remarks.answer(self._turn.replies_in(task))
        if answer is None and not self._was_cut and (preview := self.delivered.transcript.preview):
            answer = Message.agent(preview)
        return with_answer(task, answer)

    def _finish(self, event: Task | TaskStatusUpdateEvent, closed: Task) -> StreamEvent:
        closed = self._answered(closed)
        self._move(OVER)
        if closed.state in PAUSED:
            self._on_pause(closed)
        if closed.status is not event.status:
            event = replace(event, status=closed.status)
        return self.delivered.close(event, closed)
