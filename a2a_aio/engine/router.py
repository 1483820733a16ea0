"""Takes a message in: as a new task, as a paused task's next turn, or into a turn that runs."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Protocol

from msgspec.structs import replace

from ..auth.caller import Caller
from ..protocol.errors import (
    InternalError,
    InvalidParamsError,
    StoreError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from ..protocol.lifecycle import TaskState, may_move
from ..protocol.model import Message, Task
from ..protocol.operations import SendMessageRequest
from ..protocol.sizes import message_bytes
from ..protocol.stamps import new_id
from ..protocol.wire import IDEMPOTENCY_HEADER
from ..stores.layout import EVERYTHING, StoredTask, entries_in
from ..stores.records import HEAD_ONLY, MESSAGES, OutboxRow, Record
from .broadcast import Broadcast, Superseded
from .call import MAX_ID_LENGTH, Call, is_id
from .execution import Execution, Executions, check_history_size, is_among
from .finder import Found, TaskFinder, is_running
from .idempotency import IdempotencyRecord, recall
from .leases import LEASE_SECONDS, STUCK_SECONDS
from .limits import Overloaded
from .mail import send_mail
from .recovery import Recovery
from .resting import add_to_resting
from .starter import Starter
from .waiting import WaitingTasks

logger = logging.getLogger("a2a_aio.engine")

# Where anyone may call, an id or a key is all that keeps a task private.
MIN_PUBLIC_ID_LENGTH = 16
OUTCOME_UNKNOWN = "This request was taken earlier, and the store does not have its outcome."
# By then, a process that has not done what it was asked to counts as dead.
_SILENCE_SECONDS = STUCK_SECONDS + 2 * LEASE_SECONDS

# The turn that a message is part of, and its execution if the message began it.
Taken = tuple[Broadcast, Execution | None]

# Told a task's first message, and a later request with its caller. It raises to refuse that.
AdmitToTask = Callable[[Message, SendMessageRequest, Caller], None]


class Outbox(Protocol):
    """Someone whom a message asks to keep informed of its task. The engine does not know who."""

    def first_row(self, task_id: str) -> OutboxRow:
        """For a new task, to be committed with it."""

    async def add_to(self, task_id: str) -> None:
        """For a task that is stored, just before it takes the message."""


class MessageRouter:
    def __init__(
        self,
        starter: Starter,
        executions: Executions,
        finder: TaskFinder,
        recovery: Recovery,
        waiting: WaitingTasks,
        kept_seconds: float,
        admit_to_task: AdmitToTask | None,
    ) -> None:
        """`kept_seconds` is how long a finished task is sure to stay in the store."""
        self._kept_seconds = kept_seconds
        self._admit_to_task = admit_to_task
        self._starter = starter
        self._waiting = waiting
        self._executions = executions
        self._finder = finder
        self._recovery = recovery
        self._store = executions.store

    async def accept(
        self, request: SendMessageRequest, call: Call, outbox: Outbox | None, *, shows: bool
    ) -> Taken:
        """If the message begins a turn, its handler starts at the caller's next await.

        `shows` says whether the caller is about to be told of the task, before it closes.
        """
        self._check(request.message, call)
        if self._store.failing_since:
            # So that nothing runs for a request that will be refused.
            await self._store.probe()
        if request.message.task_id:
            return await self._add_to_task(request.message.task_id, request, call, outbox)
        if call.idempotency_key:
            return await self._begin_once(request, call, outbox, shows)
        return await self._begin(request, call, outbox)

    def _check(self, message: Message, call: Call) -> None:
        most = self._executions.limits.max_parts
        if not message.parts:
            raise InvalidParamsError("`message.parts` needs at least one part")
        if len(message.parts) > most or len(message.reference_task_ids) > most:
            raise InvalidParamsError(
                f"`message.parts` and `referenceTaskIds` may each have {most} items (max_parts)"
            )
        if not message.message_id:
            raise InvalidParamsError("`message.messageId` must not be empty")
        if message.context_id and not message.task_id:
            self._check_chosen("`message.contextId`", message.context_id, call)
        if call.idempotency_key:
            self._check_chosen(IDEMPOTENCY_HEADER, call.idempotency_key, call)

    def _check_chosen(self, name: str, chosen: str, call: Call) -> None:
        if not is_id(chosen):
            raise InvalidParamsError(
                f"{name} must be printable, and at most {MAX_ID_LENGTH} characters"
            )
        is_guessable = len(chosen) < MIN_PUBLIC_ID_LENGTH
        if is_guessable and self._executions.is_open and call.caller.is_anonymous:
            raise InvalidParamsError(
                f"{name} needs at least {MIN_PUBLIC_ID_LENGTH} characters on a public agent, "
                "where anyone who guesses it can read the conversation"
            )

    def _new_execution(
        self,
        task_id: str,
        message: Message,
        call: Call,
        outbox: Outbox | None,
        is_queued: bool = False,
    ) -> Execution:
        """The server names a task, and its context unless the caller has (3.4.1, 3.4.2)."""
        context_id, now = message.context_id or new_id(), self._store.clock.now()
        stored = StoredTask.new(task_id, call.owner, context_id, now)
        execution = Execution(self._executions, stored, call.caller_key)
        message = replace(message, task_id=task_id, context_id=context_id)
        execution.begin_turn(message, now, outbox.first_row(task_id) if outbox else None, is_queued)
        return execution

    async def _begin(
        self, request: SendMessageRequest, call: Call, outbox: Outbox | None, claimed_id: str = ""
    ) -> Taken:
        """`claimed_id` is the id that an earlier try has claimed under the request's key."""
        task_id, claim = claimed_id or new_id(), None
        if call.idempotency_key and not claimed_id:
            claim = IdempotencyRecord.of(task_id, request.message, 0, self._store).claim(call)
        if is_queued := self._waiting.must_queue:
            await self._waiting.make_place_in_queue()
        if claimed_id in self._executions.by_id:
            raise Superseded("another try has begun the task")
        execution = self._new_execution(task_id, request.message, call, outbox, is_queued)
        start = self._prepare_start(execution, request, call, is_queued)
        if claim or outbox:
            await execution.prepare(claim, start)
        elif claimed_id:
            # The process of the earlier try may only have been frozen. One of the two gets the id.
            await execution.prepare(None, start)
        else:
            start()
        return (
            await self._once_queued(execution, call)
            if is_queued
            else (execution.broadcast, execution)
        )

    def _prepare_start(
        self, execution: Execution, request: SendMessageRequest, call: Call, is_queued: bool
    ) -> Callable[[], None]:
        """Gives what starts the handler for the turn's message, or else puts it in the queue."""
        starter, is_durable, stored = self._starter, execution.is_durable, None
        execution.sign_in = call.sign_in
        if not (is_durable or is_queued):
            message = execution.task.history[-1]
            return partial(starter.start_plain, execution, message, call, request.metadata)
        if is_durable and execution.call_state:
            starter.answer_question(execution, request.metadata)
        else:
            stored = starter.keep_call(execution, call, request.metadata, is_queued)
        if is_queued:
            return partial(execution.put_aside, self._store.clock.now())
        return partial(starter.start, execution, stored)

    async def _once_queued(self, execution: Execution, call: Call) -> Taken:
        try:
            await execution.commit()
            found = await self._finder.find(execution.task.id, call)
        except StoreError as error:
            raise call.failure_after_taking(error) from None
        return await self._finder.broadcast_of_turn(found), None

    async def _begin_once(
        self, request: SendMessageRequest, call: Call, outbox: Outbox | None, shows: bool
    ) -> Taken:
        while True:
            try:
                return await self._begin(request, call, outbox)
            except (Superseded, Overloaded) as refusal:
                if taken := await self._earlier_try(request, call, outbox, shows):
                    return taken
                if isinstance(refusal, Overloaded):
                    raise

    async def _earlier_try(
        self, request: SendMessageRequest, call: Call, outbox: Outbox | None, shows: bool
    ) -> Taken | None:
        """None if the key is free."""
        store, message, began, pause = self._store, request.message, monotonic(), 0.02
        while record := await recall(store, call, message):
            # Not through `find`, which would show the task and so rule out a direct reply.
            if not shows and (execution := self._executions.by_id.get(record.task_id)):
                return execution.broadcast, None
            with suppress(TaskNotFoundError):
                found = await self._finder.find(record.task_id, call)
                return await self._finder.broadcast_of_turn(found), None
            if await self._recovery.free_key(record.task_id):
                continue
            if await self._may_yet_store(record):
                is_late = monotonic() > began + store.clock.real(2 * LEASE_SECONDS)
                if is_late or self._executions.is_draining:
                    raise Overloaded("an earlier try of this request is still being taken")
                await asyncio.sleep(pause := min(1.5 * pause, 0.5))
                continue
            if record.task_id in self._executions.by_id:
                continue
            # Unless the task has been deleted, its process died before it stored it. If that only
            # froze, its own first write will find the id taken.
            is_too_recent_to_delete = store.clock.now() < record.moment + self._kept_seconds * 1e6
            is_durable_for = self._executions.is_durable_for
            if is_durable_for and is_durable_for(message) and is_too_recent_to_delete:
                with suppress(Superseded):
                    return await self._begin(request, call, outbox, record.task_id)
                continue
            execution = self._new_execution(record.task_id, message, call, outbox)
            execution.fail(OUTCOME_UNKNOWN, is_retryable=is_too_recent_to_delete)
            with suppress(Superseded):
                await execution.broadcast.closed()
                logger.warning("Task %s has failed: %s", record.task_id, OUTCOME_UNKNOWN)
                return execution.broadcast, None
        return None

    async def _may_yet_store(self, record: IdempotencyRecord) -> bool:
        store = self._store
        is_recent = store.clock.now() < record.moment + _SILENCE_SECONDS * 1e6
        return is_recent and record.node != store.node and record.node in await store.leases()

    async def _add_to_task(
        self, task_id: str, request: SendMessageRequest, call: Call, outbox: Outbox | None
    ) -> Taken:
        """Under a key, the task's history says whether an earlier try got through."""
        store, sent = self._store, request.message
        while True:
            record = await recall(store, call, sent) if call.idempotency_key else None
            found, known = await self._find_whole(task_id, call, may_be_kept=not record)
            task = known.task.snapshot() if isinstance(known, Execution) else known.task
            if self._admit_to_task:
                self._admit_to_task(task.history[0], request, call.caller)
            message_id = record.message_id if record else sent.message_id
            message = replace(sent, context_id=task.context_id, message_id=message_id)
            since = record.since if record else None
            with suppress(Superseded):
                if record and is_among(message, task.history[since:]):
                    if isinstance(found, Execution):
                        await found.commit()
                    return await self._finder.broadcast_of_turn(found), None
                _check_open(task, sent)
                if outbox:
                    await outbox.add_to(task_id)
                if call.idempotency_key and not record:
                    first = IdempotencyRecord.of(task_id, sent, len(task.history), store)
                    if not await store.write(first.claim(call)):
                        continue
                    since = first.since
                if isinstance(known, Execution) or is_running(known.head):
                    taken = await self._join(known, message, request, call, since)
                else:
                    taken = await self._resume(known, message, request, call)
                if taken:
                    return taken

    async def _find_whole(
        self, task_id: str, call: Call, may_be_kept: bool
    ) -> tuple[Found, Execution | StoredTask]:
        """If the task was kept in memory, the record that comes with it has only its head."""
        if may_be_kept and (kept := self._executions.recent_pauses.take(task_id)):
            found = await self._finder.find(task_id, call, HEAD_ONLY)
            if isinstance(found, Record) and found.head == kept.head:
                return found, kept
        found = await self._finder.find(task_id, call, EVERYTHING)
        return found, found if isinstance(found, Execution) else StoredTask.of(found)

    # Each method below gives None if the task has moved on, and must be looked up again.

    async def _join(
        self,
        running: Execution | StoredTask,
        message: Message,
        request: SendMessageRequest,
        call: Call,
        since: int | None,
    ) -> Taken | None:
        try:
            if isinstance(running, Execution):
                running.sign_in = call.sign_in
                return await self._join_here(running, message, request, since)
            size = sum(map(message_bytes, [*running.task.history, message]))
            check_history_size(size, self._executions.limits)
            if running.head.node is None:
                return await self._join_resting(running, message, call)
            return await self._join_elsewhere(running, message, call, since)
        except StoreError as error:
            raise call.failure_after_taking(error) from None

    async def _join_here(
        self, execution: Execution, message: Message, request: SendMessageRequest, since: int | None
    ) -> Taken | None:
        if execution.is_closing:
            await execution.broadcast.closed()
            return None
        if not (request.configuration and request.configuration.return_immediately):
            execution.broadcast.check_room(self._executions.limits.max_subscribers)
        execution.join(message, since)
        await execution.commit()
        return execution.broadcast, None

    async def _join_resting(self, stored: StoredTask, message: Message, call: Call) -> Taken | None:
        if call.sign_in:
            self._executions.keep_sign_in(stored.head.id, call.sign_in)
        if not await add_to_resting(self._store, stored, message):
            return None
        found = await self._finder.find(stored.head.id, call)
        return await self._finder.broadcast_of_turn(found), None

    async def _join_elsewhere(
        self, stored: StoredTask, message: Message, call: Call, since: int | None
    ) -> Taken | None:
        def has_joined(latest: Record) -> bool:
            return is_among(message, [it.message for it in entries_in(latest.pieces) if it.message])

        await send_mail(self._store, stored.head, message, since)
        call.memory.release()
        seconds = self._store.clock.real(_SILENCE_SECONDS)
        latest = await self._finder.wait_for(stored.head, MESSAGES, has_joined, seconds)
        if latest is None:
            raise InternalError("the process that runs the task did not take the message")
        if not has_joined(latest):
            return None
        found = await self._finder.find(stored.head.id, call)
        return await self._finder.broadcast_of_turn(found), None

    async def _resume(
        self, paused: StoredTask, message: Message, request: SendMessageRequest, call: Call
    ) -> Taken | None:
        task_id, version = paused.head.id, paused.head.version
        if is_queued := self._waiting.must_queue:
            await self._waiting.make_place_in_queue()
        if task_id in self._executions.by_id:
            return None

        def start() -> None:
            self._recovery.forget_pause(task_id)
            self._finder.watchers.hand_over(task_id, version, execution.broadcast, has_news=True)
            start_handler()

        execution = Execution(self._executions, paused, call.caller_key)
        execution.begin_turn(message, self._store.clock.now(), is_queued=is_queued)
        start_handler = self._prepare_start(execution, request, call, is_queued)
        await execution.prepare(None, start)
        return (
            await self._once_queued(execution, call)
            if is_queued
            else (execution.broadcast, execution)
        )


def _check_open(task: Task, message: Message) -> None:
    if message.context_id and message.context_id != task.context_id:
        raise InvalidParamsError("`message.contextId` is not the context of that task")
    if not may_move(task.state, TaskState.WORKING):
        raise UnsupportedOperationError(
            f"the task is {task.state.label} and takes no more messages; "
            "leave out `taskId` to start a new one"
        )
