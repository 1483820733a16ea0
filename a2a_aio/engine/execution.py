"""The one owner of a task while this process works on it."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from contextvars import copy_context
from enum import StrEnum
from functools import partial
from inspect import CORO_CREATED, getcoroutinestate, iscoroutine
from logging import INFO
from math import inf
from threading import get_ident
from time import monotonic
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from ..auth.caller import SignIn
from ..protocol.errors import A2AError, InvalidParamsError, UsageError
from ..protocol.fold import TaskFold
from ..protocol.hints import TIMED_OUT
from ..protocol.lifecycle import PAUSED, TaskState
from ..protocol.model import (
    ATTEMPT,
    DEGRADATION_REASON,
    RETRYABLE,
    Artifact,
    Message,
    Metadata,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from ..protocol.sizes import artifact_bytes, message_bytes, part_bytes
from ..protocol.stamps import format_timestamp
from ..protocol.wire import encode
from ..stores.base import Store
from ..stores.checkpoints import CallState, Checkpoint
from ..stores.layout import StoredTask
from ..stores.records import Append, Claim, OutboxRow, Save
from .broadcast import Broadcast, Dispatcher, Superseded
from .durable import Rehearsal
from .endings import TaskFailed
from .limits import Limits, Overloaded
from .output import agent_message
from .recent_pauses import MIN_TURNS, RecentPauses, may_keep
from .turn_log import log_turn, logger
from .writer import TaskWriter, WriteBehind


class Phase(StrEnum):
    # It holds the task. The handler waits until the store has what must come first.
    PREPARING = "preparing"
    RUNNING = "running"
    # The closing status is chosen, and on its way to the store.
    CLOSING = "closing"
    CLOSED = "closed"
    # The task is on its way to wait in the store, for any process to go on with.
    LEAVING = "leaving"
    ASIDE = "aside"
    # This process has let go of the task, and only the store can say how it goes on.
    ABANDONED = "abandoned"


_PREPARING, _RUNNING, _CLOSING = Phase.PREPARING, Phase.RUNNING, Phase.CLOSING
_CLOSED, _LEAVING, _ASIDE, _ABANDONED = Phase.CLOSED, Phase.LEAVING, Phase.ASIDE, Phase.ABANDONED

_MOVES: dict[Phase, set[Phase]] = {
    _PREPARING: {_RUNNING, _CLOSING, _LEAVING, _ABANDONED},
    _RUNNING: {_CLOSING, _LEAVING, _ABANDONED},
    _CLOSING: {_CLOSED, _ABANDONED},
    _LEAVING: {_ASIDE, _ABANDONED},
    _CLOSED: set(),
    _ASIDE: set(),
    _ABANDONED: set(),
}

_LEASE_POLL_SECONDS = 0.02
_KEPT_SIGN_INS = 5_000

_decode_state = msgspec.json.Decoder(dict[str, Any]).decode


class Waiter(Protocol):
    """The run of a durable handler, as far as its execution must reach it."""

    # What earlier runs have recorded, for as long as this one has not caught up with them.
    to_replay: Sequence[Checkpoint]

    def signal(self, checkpoint: Checkpoint) -> None: ...

    def reconsider(self) -> None: ...


def text_artifact_id(turn: int) -> str:
    return f"turn-{turn + 1}"


class Executions:
    """The executions that run a handler in this process, and what all executions share."""

    def __init__(
        self,
        store: Store,
        limits: Limits,
        is_open: bool,
        is_durable_for: Callable[[Message], bool] | None,
        concurrency: int | None,
    ) -> None:
        """`is_durable_for` is told a task's first message. It is None if no task is durable."""
        self.loop = asyncio.get_running_loop()
        self.thread = get_ident()
        # Progress that other threads have reported, oldest first.
        self.from_threads: deque[tuple[Execution, Message]] = deque()
        self.store = store
        self.limits = limits
        # Whether callers from other machines get in.
        self.is_open = is_open
        self.is_durable_for = is_durable_for
        self.concurrency = concurrency
        self.rehearsal: Rehearsal | None = None
        # No other process has taken this one's tasks between these two, by `time.monotonic`.
        self.lease_since = self.lease_until = 0.0
        self.dispatcher = Dispatcher()
        self.write_behind = WriteBehind(store)
        self.recent_pauses = RecentPauses()
        # Oldest first.
        self.by_id: dict[str, Execution] = {}
        self.is_draining = False
        # Cancelled handlers that are still cleaning up. Each is named for its task.
        self.stopping: set[asyncio.Task[None]] = set()
        # Told when a turn is let go and the store may still have it as this process's.
        self.on_doubt: Callable[[str, StoredTask | None, Save | Append | Claim | None], None]
        # Told when a task has been put aside, and when one has left room for another.
        self.on_aside: Callable[[StoredTask, Broadcast], None]
        self.cancel_for_operator: Callable[[str], Coroutine[Any, Any, None]]
        self.tell_of_cancel: Callable[[Execution], None]
        # Whether each task's first message names its skill, by the server's own check.
        self.has_skills = False
        self.on_room: Callable[[], None] | None = None
        self._of_caller: dict[str, int] = {}
        self._being_queued: set[str] = set()
        # By task, for those that this process has queued or put aside, and may take up again.
        self.kept_sign_ins: OrderedDict[str, SignIn] = OrderedDict()

    @property
    def room(self) -> int:
        """For how many more tasks a handler may be started."""
        most = min(self.concurrency or self.limits.max_running_tasks, self.limits.max_running_tasks)
        # Under `concurrency`, a handler that is cleaning up still holds what it was given.
        taken = (
            len(self.by_id) - self.being_queued + (len(self.stopping) if self.concurrency else 0)
        )
        return 0 if self.is_draining else max(most - taken, 0)

    @property
    def being_queued(self) -> int:
        return len(self._being_queued)

    def admit(self, execution: Execution, is_queued: bool) -> None:
        """For a message, which may be refused. One that is queued runs no handler here."""
        limits, running = self.limits, self._of_caller.get(execution.caller_key, 0)
        if self.is_draining:
            raise Overloaded("the server is shutting down")
        if is_queued:
            self._being_queued.add(execution.task.id)
        elif running >= limits.max_running_per_caller:
            raise Overloaded(
                f"this caller has {running} tasks running, the limit (max_running_per_caller)", 429
            )
        elif len(self.by_id) - len(self._being_queued) >= limits.max_running_tasks:
            raise Overloaded("the server is running all the tasks that it may (max_running_tasks)")
        self.add(execution)

    def add(self, execution: Execution) -> None:
        self.by_id[execution.task.id] = execution
        self._of_caller[execution.caller_key] = self._of_caller.get(execution.caller_key, 0) + 1

    def discard(self, execution: Execution) -> None:
        if self.by_id.get(execution.task.id) is execution:
            del self.by_id[execution.task.id]
            if others := self._of_caller.pop(execution.caller_key) - 1:
                self._of_caller[execution.caller_key] = others
            if self.on_room:
                # Only under `concurrency` is any task queued.
                self._being_queued.discard(execution.task.id)
                self.on_room()

    def announce_from_threads(self) -> None:
        """Also runs before a handler's next output or its end, which must not overtake these.

        `await asyncio.to_thread` does not let the loop turn if the call is over by then.
        """
        while self.from_threads:
            execution, message = self.from_threads.popleft()
            execution.announce(message)

    def keep_sign_in(self, task_id: str, sign_in: SignIn) -> None:
        self.kept_sign_ins[task_id] = sign_in
        if len(self.kept_sign_ins) > _KEPT_SIGN_INS:
            self.kept_sign_ins.popitem(last=False)

    def await_stopping(self, cleanup: asyncio.Task[None]) -> None:
        self.stopping.add(cleanup)
        cleanup.add_done_callback(self._note_stopped)

    def _note_stopped(self, cleanup: asyncio.Task[None]) -> None:
        self.stopping.discard(cleanup)
        if self.on_room:
            self.on_room()


class Execution:
    """One turn of one task, for as long as this process has it: its content, phase and coroutine.

    Every change goes through a method here, to the writer and then to the broadcast. The router
    makes one for a message, and `WaitingTasks` for a task that is due. A cancel makes one only to
    close a stored task.
    """

    __slots__ = (
        "_as_found",
        "_attempt",
        "_checked_messages",
        "_closed_task",
        "_confirmed",
        "_coroutine",
        "_deadline",
        "_history_bytes",
        "_inbox",
        "_is_shown",
        "_output_bytes",
        "_state",
        "_stored_state",
        "_text_id",
        "_waiter",
        "_writer",
        "began",
        "broadcast",
        "caller_key",
        "checkpoints",
        "is_durable",
        "owner",
        "phase",
        "remembered",
        "shared",
        "sign_in",
        "sure_until",
        "task",
        "turns",
        "will_run_again",
    )

    def __init__(self, shared: Executions, stored: StoredTask, caller_key: str = "") -> None:
        task, is_new = stored.task, not stored.head.version
        self.shared = shared
        self.owner = stored.head.owner
        self.caller_key = caller_key
        self.phase = _PREPARING
        self.began = self._confirmed = monotonic()
        # Until when no other process can be running the same handler.
        self.sure_until = inf
        self.is_durable = False
        if shared.is_durable_for and task.history:
            self._note_durability(task.history[0])
        # Whether its handler is being stopped only to be called again.
        self.will_run_again = False
        self.task = TaskFold(task)
        self.turns = stored.turns
        self.broadcast = Broadcast(self.task, shared.dispatcher)
        self._writer = TaskWriter(shared.write_behind, stored, self.task, self._end)
        # Whether a caller may know of the task, which rules out a direct reply.
        self._is_shown = not is_new
        # The task as it was found, until a new turn's handler starts.
        self._as_found = None if is_new else stored
        self._stored_state = stored.state
        self._state: dict[str, Any] | None = None
        # How much of the history `may_keep` has passed, in earlier turns.
        self._checked_messages = len(task.history) if stored.history_bytes else 0
        self._history_bytes = stored.history_bytes or sum(map(message_bytes, task.history))
        self._output_bytes = 0 if is_new else sum(map(artifact_bytes, task.artifacts))
        # Of the artifact that holds this turn's text, once it has some.
        self._text_id = ""
        self._closed_task: Task | None = None
        self._coroutine: asyncio.Task[None] | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._inbox: tuple[deque[Message], asyncio.Event] | None = None
        self._waiter: Waiter | None = None
        self.remembered: list[msgspec.Raw] | None = None
        # From the task's latest message, if this process has had that.
        self.sign_in: SignIn | None = None
        # Those that the handler will start from. It has them from then on.
        self.checkpoints: Sequence[Checkpoint] = ()
        # Goes with every status, since the stored task's metadata is that of its latest.
        self._attempt: Metadata | None = None
        if not is_new:
            self.checkpoints = [checkpoint for _, checkpoint in stored.checkpoints]
            if task.metadata and ATTEMPT in task.metadata:
                self._attempt = {ATTEMPT: task.metadata[ATTEMPT]}

    def _note_durability(self, first_message: Message) -> None:
        if self.shared.is_durable_for and self.shared.is_durable_for(first_message):
            self.is_durable, self.sure_until = True, 0.0

    def _move(self, phase: Phase) -> bool:
        """False if it is too late for that phase: the first end stands (3.1.5)."""
        if phase not in _MOVES[self.phase]:
            return False
        self.phase = phase
        return True

    @property
    def is_closing(self) -> bool:
        """Whether its end has been decided."""
        return self.phase is not _RUNNING and self.phase is not _PREPARING

    @property
    def is_paused(self) -> bool:
        return self.task.status.state in PAUSED

    @property
    def last_sent(self) -> Message:
        return next(each for each in reversed(self.task.history) if each.role is Role.USER)

    @property
    def call_state(self) -> CallState | None:
        return self._writer.call_state

    @property
    def is_stored(self) -> bool:
        return self._writer.is_stored

    @property
    def is_direct_reply(self) -> bool:
        message = self._closed_task.status.message if self._closed_task else None
        return message is not None and message.task_id is None

    @property
    def outcome(self) -> str:
        if self._closed_task:
            return self._closed_task.state.label
        return "suspended" if self.phase in (_LEAVING, _ASIDE) else "abandoned"

    @property
    def size(self) -> int:
        """About how many bytes the task is as JSON."""
        return self._history_bytes + self._output_bytes

    @property
    def state(self) -> dict[str, Any]:
        if self._state is None:
            self._state = _decode_state(self._stored_state or b"{}")
        return self._state

    def begin_turn(
        self, message: Message, now: int, outbox: OutboxRow | None = None, is_queued: bool = False
    ) -> None:
        """Takes the message that the handler will be called for, and a new task's outbox row."""
        if self._as_found:
            self._check_room_for(message)
        self.shared.admit(self, is_queued)
        if self._as_found:
            self._leave_pause()
        elif self.shared.is_durable_for:
            self._note_durability(message)
        self._add_message(message)
        if outbox:
            self._is_shown = True
            self._writer.add_outbox_row(outbox)
        is_submitted = is_queued and not self._as_found
        self._set_state(TaskState.SUBMITTED if is_submitted else TaskState.WORKING, now)

    def _leave_pause(self) -> None:
        assert self._as_found is not None
        made = [artifact.artifact_id for artifact in self._as_found.task.output]
        self.turns += ((len(self.task.history), made),)
        self._writer.begin_turn(len(self.turns))
        self._file_question()
        self.task.begin_turn()

    def _set_state(self, state: TaskState, now: int) -> None:
        self.task.status = status = TaskStatus(state, None, format_timestamp(now // 1000))
        if self._is_shown:
            update = TaskStatusUpdateEvent(status=status, metadata=self._attempt)
            self._writer.add_status(update, now)

    def take_up(self, caller_key: str, now: int) -> bool:
        """Takes a task that has waited in the store. Says whether its status has changed."""
        state, self.caller_key = self.call_state, caller_key
        assert state is not None
        self.shared.add(self)
        self.sign_in = self.shared.kept_sign_ins.pop(self.task.id, None)
        has_news = state.was_interrupted or self.task.status.state is not TaskState.WORKING
        if state.was_interrupted:
            self._attempt = {ATTEMPT: (self._attempt or {ATTEMPT: 1})[ATTEMPT] + 1}
            self.task.add_metadata(self._attempt)
        state.runs, state.was_interrupted = state.runs + 1, False
        state.is_only_run = not self.is_durable
        if self.is_paused:
            self._leave_pause()
        if has_news:
            self._set_state(TaskState.WORKING, now)
        else:
            self._writer.hold()
        if self.task.has_artifact(text_id := text_artifact_id(len(self.turns))):
            self._text_id = text_id
        return has_news

    def keep_call(self, state: CallState, checkpoint: Callable[[], Checkpoint]) -> None:
        self._writer.begin_call(state, checkpoint)

    @property
    def step_bytes_left(self) -> int:
        return self.shared.limits.max_step_bytes - self._writer.step_usage[1]

    def too_many_step_bytes(self) -> TaskFailed:
        limit = self.shared.limits.max_step_bytes
        return TaskFailed(f"The task's steps passed the limit of {limit} bytes (max_step_bytes).")

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self.phase is _PREPARING:
            self.checkpoints = [*self.checkpoints, checkpoint]
        else:
            (count, size), limits = self._writer.step_usage, self.shared.limits
            if count >= limits.max_steps:
                raise TaskFailed(f"The task passed the limit of {count} steps (max_steps).")
            if size + len(checkpoint.name) + len(checkpoint.value) > limits.max_step_bytes:
                raise self.too_many_step_bytes()
        self._writer.add_checkpoint(checkpoint)

    def signal(self, checkpoint: Checkpoint) -> bool:
        """False if it is too late for this execution to take it."""
        if self.is_closing:
            return False
        (self._waiter.signal if self._waiter else self.add_checkpoint)(checkpoint)
        self._writer.when_stored()
        return True

    def note_shutdown(self) -> None:
        if self._waiter:
            self._waiter.reconsider()

    def _check_room_for(self, message: Message) -> None:
        check_history_size(self._history_bytes + message_bytes(message), self.shared.limits)

    def _add_message(self, message: Message) -> None:
        self._history_bytes += message_bytes(message)
        self._writer.add_message(message)
        self.task.history.append(message)

    def _file_question(self) -> None:
        if question := self.task.status.message:
            self._add_message(question)
            self.task.status = replace(self.task.status, message=None)

    def start(
        self,
        drive: Callable[[], Coroutine[Any, Any, None]],
        timeout: float | None,
        seconds_left: float | None,
        waiter: Waiter | None = None,
    ) -> None:
        """Runs the handler. The task is canceled when the caller's `timeout` has run out."""
        if self._move(_RUNNING):
            self._as_found, self._waiter, self.checkpoints = None, waiter, ()
            self._coroutine = self.shared.loop.create_task(drive(), name=self.task.id)
            if timeout and seconds_left is not None:
                self._deadline = self.shared.loop.call_later(seconds_left, self.time_out, timeout)
            if not self._writer.is_stored:
                self._writer.flush_unless_quick()

    def time_out(self, seconds: float) -> None:
        reason = f"The caller's timeout of {seconds:g} s passed."
        self.close(TaskState.CANCELED, Message.agent(reason, metadata={TIMED_OUT: True}))

    async def prepare(self, claim: Claim | None, then: Callable[[], None]) -> None:
        """Commits what must come before the handler: a key's claim, and a task that is shown.

        The commit calls `then`, since the request that waits here may hang up and be cancelled.
        """
        done: asyncio.Future[None] = self.shared.loop.create_future()
        # A commit runs under the context variables of whichever request began it.
        prepared = partial(_settle, done, partial(copy_context().run, then))
        if claim and not self._is_shown:
            self._writer.claim(claim, prepared)
        else:
            if claim:
                self._writer.claim(claim)
            self._writer.when_stored(prepared)
        await done

    async def commit(self) -> None:
        """Waits until everything so far is stored."""
        if self.phase is _ABANDONED and isinstance(self.broadcast.end, A2AError):
            raise self.broadcast.end
        if self.phase is not _CLOSED and self.phase is not _ASIDE:
            done: asyncio.Future[None] = self.shared.loop.create_future()
            self._writer.when_stored(partial(_settle, done, None))
            await done

    async def confirm_ownership(self) -> None:
        """Waits until no other process can have taken the task, or one is known to have.

        A process that was frozen past its lease must not go on as if nothing had happened.
        """
        while self.phase is _RUNNING and not self._is_sure():
            if (began := monotonic()) >= self.shared.lease_until:
                await asyncio.sleep(_LEASE_POLL_SECONDS)
                continue
            # The lease has had a gap, and only a write can show that the task outlasted it.
            self._writer.hold()
            with suppress(A2AError):
                await self.commit()
            self._confirmed = began

    def _is_sure(self) -> bool:
        if self.shared.lease_since <= self._confirmed:
            self.sure_until = max(self.sure_until, self.shared.lease_until)
        return monotonic() < self.sure_until

    async def show(self) -> None:
        """Waits until a caller may be told of this turn."""
        self._is_shown = True
        if not self._writer.is_stored:
            await self.commit()

    def add_text(self, text: str, is_last: bool) -> None:
        """A turn's text is one artifact."""
        if self.phase is not _RUNNING:
            return
        if self.shared.from_threads:
            self.shared.announce_from_threads()
        # Encoding also refuses a lone surrogate, which JSON cannot carry.
        size = len(text) if text.isascii() else len(text.encode())
        self._output_bytes += size
        if self._output_bytes > self.shared.limits.max_output_bytes:
            self._refuse_output(size)
        if self._text_id and not is_last:
            self._writer.add_text(self._text_id, text)
            self.broadcast.publish_text(self._text_id, text)
            return
        task, append = self.task, bool(self._text_id)
        self._text_id = artifact_id = text_artifact_id(len(self.turns))
        update = TaskArtifactUpdateEvent(
            task_id=task.id,
            context_id=task.context_id,
            artifact=Artifact(artifact_id=artifact_id, parts=[Part(text)]),
            append=append,
            last_chunk=is_last,
        )
        self._writer.add_update(update, size, False)
        self.broadcast.publish(update)

    def add_update(self, update: TaskArtifactUpdateEvent) -> None:
        if self.phase is not _RUNNING:
            return
        self.shared.announce_from_threads()
        task, artifact, replaced = self.task, update.artifact, None
        if update.append and task.has_artifact(artifact.artifact_id):
            growth = size = sum(map(part_bytes, artifact.parts))
        else:
            # Other clients drop or refuse a chunk for an artifact that was never opened.
            update = replace(update, append=False) if update.append else update
            size, replaced = artifact_bytes(artifact), task.artifact(artifact.artifact_id)
            growth = size - artifact_bytes(replaced) if replaced else size
        self._output_bytes += growth
        if self._output_bytes > self.shared.limits.max_output_bytes:
            self._refuse_output(growth)
        self._writer.add_update(update, size, replaced is not None)
        self.broadcast.publish(update)

    def _refuse_output(self, size: int) -> None:
        self._output_bytes -= size
        limit = self.shared.limits.max_output_bytes
        raise TaskFailed(f"The output passed the limit of {limit} bytes (max_output_bytes).")

    def progress(self, message: Message) -> None:
        """Any thread may call this."""
        task, shared = self.task, self.shared
        message = agent_message(message, task.id, task.context_id, shared.limits.max_nesting)
        if get_ident() == shared.thread:
            shared.announce_from_threads()
            self.announce(message)
        else:
            shared.from_threads.append((self, message))
            shared.loop.call_soon_threadsafe(shared.announce_from_threads)

    async def _announce_when_sure(self, message: Message) -> None:
        await self.confirm_ownership()
        self.announce(message)

    def announce(self, message: Message) -> None:
        if self.phase is not _RUNNING:
            return
        if not self._is_sure():
            self.shared.write_behind.spawn(self._announce_when_sure(message))
        else:
            task, now = self.task, self.shared.store.clock.now()
            status = TaskStatus(TaskState.WORKING, message, format_timestamp(now // 1000))
            update = TaskStatusUpdateEvent(
                task_id=task.id, context_id=task.context_id, status=status, metadata=self._attempt
            )
            self._writer.add_status(update, now)
            self.broadcast.publish(update)

    def remember(self, json: msgspec.Raw) -> None:
        """It is stored with the closing status, or as the task is put aside."""
        if self.remembered is None:
            self.remembered = []
        self.remembered.append(json)

    def degrade(self, reason: str) -> None:
        if not self.is_closing:
            self.task.add_metadata({DEGRADATION_REASON: reason})

    def join(self, message: Message, unless_since: int | None) -> None:
        """Takes a message that was sent while the turn runs (3.4.3).

        With `unless_since`, it is passed over if the history has it from that position on.
        """
        self._is_shown = True
        if unless_since is not None and is_among(message, self.task.history[unless_since:]):
            return
        self._check_room_for(message)
        # Not published: in a stream, a message would read as a direct reply.
        self._add_message(message)
        messages, arrived = self._opened_inbox()
        messages.append(message)
        arrived.set()
        self._writer.when_stored()

    def refill_inbox(self, messages: Iterable[Message]) -> None:
        self._inbox = deque(messages), asyncio.Event()

    async def receive(self) -> Message:
        messages, arrived = self._opened_inbox()
        while not messages:
            arrived.clear()
            await arrived.wait()
        return messages.popleft()

    def _opened_inbox(self) -> tuple[deque[Message], asyncio.Event]:
        self._inbox = self._inbox or (deque(), asyncio.Event())
        return self._inbox

    def close(
        self,
        state: TaskState,
        message: Message | None,
        may_reply: bool = False,
        ask_until: int | None = None,
    ) -> None:
        """Ends the turn and cancels its handler, unless the handler is what calls this.

        `ask_until` is for a `ctx.ask`: when it runs out, or 0 if it never does.
        """
        if _CLOSING not in _MOVES[self.phase]:
            return
        fold, shared = self.task, self.shared
        shared.announce_from_threads()
        if message:
            is_direct = may_reply and not (self._is_shown or fold.artifacts())
            task_id = None if is_direct else fold.id
            message = agent_message(message, task_id, fold.context_id, shared.limits.max_nesting)
            if is_direct and fold.metadata:
                message = replace(message, metadata=(message.metadata or {}) | fold.metadata)
            self._history_bytes += message_bytes(message)
        kept_state = self._encoded_state() if state in PAUSED and ask_until is None else b""
        self._move(_CLOSING)
        self.will_run_again = ask_until is not None
        if state is TaskState.CANCELED:
            self._put_off_cancel_if_replaying()
        if fold.status.state in PAUSED:
            self._file_question()
        now = shared.store.clock.now()
        status = TaskStatus(state, message, format_timestamp(now // 1000))
        self._closed_task = task = replace(fold.snapshot(), status=status)
        self._stop_handler()
        if self.remembered:
            self._writer.add_memory(self.remembered, now)
        self._writer.close(task, kept_state, self.size, now, ask_until)

    def _put_off_cancel_if_replaying(self) -> None:
        """Cancelled short of where it had stood, a rerun would miss its clean-up for later steps.

        So it is stopped like any run that will be repeated, and the next one is told.
        """

        def tell(_: object) -> None:
            self.will_run_again, self._state = False, None
            self.shared.tell_of_cancel(self)

        if self._coroutine and self._waiter and self._waiter.to_replay:
            self.will_run_again, self.checkpoints = True, self._waiter.to_replay
            self._coroutine.add_done_callback(tell)

    def fail(self, reason: str, is_retryable: bool = False) -> None:
        metadata = {RETRYABLE: True} if is_retryable else None
        self.close(TaskState.FAILED, Message.agent(reason, metadata=metadata))

    def put_aside(self, due: int) -> None:
        """Stops its handler, and leaves the task in the store until `due`, or if 0 until woken."""
        self.shared.announce_from_threads()
        if self._move(_LEAVING):
            self.will_run_again = self._is_shown = True
            if self.sign_in:
                self.shared.keep_sign_in(self.task.id, self.sign_in)
            self._stop_handler()
            if self.remembered:
                self._writer.add_memory(self.remembered, self.shared.store.clock.now())
            deadline = self.call_state.deadline if self.call_state else 0
            self._writer.let_go(min(filter(None, (due, deadline)), default=0))

    def hand_over(self) -> None:
        """Puts the task aside for whichever process has room, ahead of those that came after it."""
        if not self.is_closing and (state := self.call_state):
            state.was_interrupted |= self.phase is _RUNNING
            self._hand_over(state)

    def _hand_over(self, state: CallState) -> None:
        # As after a crash, which a rehearsal must show. The rerun remembers the same again.
        self.sign_in = self.remembered = None
        self.put_aside(min(state.since, self.shared.store.clock.now()))

    def return_to_queue(self) -> bool:
        """False unless the task has come from the queue, and its handler has not started."""
        state, coroutine = self.call_state, self._coroutine and self._coroutine.get_coro()
        # An asyncio task takes its first step only in the loop's next iteration.
        is_unstarted = iscoroutine(coroutine) and getcoroutinestate(coroutine) == CORO_CREATED
        if state is None or not (self.phase is _PREPARING or is_unstarted):
            return False
        state.runs, state.is_only_run = 0, False
        self._hand_over(state)
        return True

    def _encoded_state(self) -> bytes:
        if self._state is None:
            return self._stored_state
        try:
            json = encode(self._state) if self._state else b""
            _decode_state(json or b"{}")
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"ctx.state cannot be stored as JSON: {error}") from error
        return json

    def abandon(self, error: A2AError) -> None:
        """Lets go of the task without storing an end, and tells its readers why."""
        self._writer.stop(error)

    def _end(self, error: A2AError | None) -> None:
        """The writer calls this once, when it stops."""
        if error and not self.is_closing:
            self.will_run_again = self.is_durable
        self._move(_ABANDONED if error else _CLOSED if self._closed_task else _ASIDE)
        self.shared.discard(self)
        self._stop_handler()
        self._waiter = None
        if self._deadline:
            self._deadline.cancel()
        if error is None and self._closed_task:
            if logger.isEnabledFor(INFO):
                self._log_turn()
            if len(self.turns) >= MIN_TURNS:
                self._keep_if_paused(self._closed_task)
            self.broadcast.close(self._closed_task)
            return
        if error is None:
            task = self.task.snapshot()
            stored = StoredTask(self._writer.head, task, task, len(self.turns))
            self.shared.on_aside(stored, self.broadcast)
            error = Superseded("the task waits in the store")
        self.broadcast.abort(error)
        if not isinstance(error, Superseded):
            self.shared.on_doubt(self.task.id, self._as_found, self._writer.write_in_doubt)

    def _keep_if_paused(self, task: Task) -> None:
        if task.state not in PAUSED or not may_keep(task, self._checked_messages):
            return
        if stored := self._writer.as_stored(task, self.turns):
            # The question is counted when the next turn files it.
            stored.history_bytes = self._history_bytes - (
                message_bytes(task.status.message) if task.status.message else 0
            )
            self.shared.recent_pauses.keep(stored, self.size)

    def _log_turn(self) -> None:
        task, shared = self.task, self.shared
        first = task.history[0] if shared.has_skills and task.history else None
        seconds = monotonic() - self.began
        log_turn(shared.store.namespace, task.id, self.owner, first, self.outcome, seconds)

    def _stop_handler(self) -> None:
        if coroutine := self._coroutine:
            self._coroutine = None
            if coroutine is not asyncio.current_task(self.shared.loop) and coroutine.cancel():
                self.shared.await_stopping(coroutine)


def _settle(
    done: asyncio.Future[None], then: Callable[[], None] | None, error: A2AError | None
) -> None:
    """In this order, the request goes on before the handler starts, and can attach its reader."""
    if not done.done():
        if error:
            done.set_exception(error)
        else:
            done.set_result(None)
    if then and not error:
        then()


def check_history_size(size: int, limits: Limits) -> None:
    if size > limits.max_history_bytes:
        raise InvalidParamsError(
            f"the task's history would pass the limit of {limits.max_history_bytes} bytes "
            "(max_history_bytes)"
        )


def is_among(message: Message, history: list[Message]) -> bool:
    """Ids alone do not say, since real clients reuse them."""
    sought = message.message_id, message.parts
    return any((each.message_id, each.parts) == sought for each in history)
