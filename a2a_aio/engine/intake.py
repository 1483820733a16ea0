"""Takes a message in: as a new task, as a paused task's next turn, or into a turn that runs."""

from __future__ import annotations

from contextlib import suppress
from contextvars import copy_context
from functools import partial

from msgspec.structs import replace

from ..protocol import hints
from ..protocol.errors import InternalError, InvalidParamsError, UnsupportedOperationError
from ..protocol.fold import TaskFold
from ..protocol.lifecycle import TaskState, may_move
from ..protocol.model import Message, Task
from ..protocol.operations import SendMessageRequest
from ..protocol.stamps import new_id
from ..protocol.wire import encode
from ..stores.records import Record
from . import stored
from .context import Call, Context, Handler
from .feed import Feed, Superseded
from .hooks import Hook
from .limits import Overloaded
from .lookup import MAX_ID_LENGTH, Found, Lookup, is_id, task_of
from .pusher import Pushers
from .run import Run, Runs, check_history_size
from .upkeep import LEASE_SECONDS, send_letter

# Where anyone may call, a context's id is all that keeps it private.
MIN_PUBLIC_CONTEXT_ID_LENGTH = 16

# The turn that a message is part of, and its run if the message began it.
Taken = tuple[Feed, Run | None]


class Intake:
    def __init__(
        self, handler: Handler, runs: Runs, lookup: Lookup, pushers: Pushers, is_open: bool
    ) -> None:
        self._handler = handler
        self._runs = runs
        self._lookup = lookup
        self._pushers = pushers
        self._is_open = is_open

    async def accept(self, request: SendMessageRequest, call: Call) -> Taken:
        """If the message begins a run, its handler starts at the caller's next await."""
        message = request.message
        self._check(request, call)
        config = request.configuration and request.configuration.task_push_notification_config
        hook = Hook(config, call.version) if config else None
        if not message.task_id:
            self._admit()
            task_id = new_id()
            if hook is None:
                return self._begin(task_id, request, call)
            async with self._pushers.holding(task_id, call.owner, hook):
                return self._begin(task_id, request, call)
        while True:
            found = await self._lookup.find(message.task_id, call.owner)
            task = task_of(found)
            if message.context_id and message.context_id != task.context_id:
                raise InvalidParamsError("`message.contextId` is not the context of that task")
            if not may_move(task.state, TaskState.WORKING):
                raise UnsupportedOperationError(
                    f"the task is {task.state.label} and takes no more messages; "
                    "leave out `taskId` to start a new one"
                )
            async with self._pushers.holding(task.id, call.owner, hook, task):
                with suppress(Superseded):
                    if taken := await self._continue(found, task, request, call):
                        return taken

    def _check(self, request: SendMessageRequest, call: Call) -> None:
        message = request.message
        if not message.parts:
            raise InvalidParamsError("`message.parts` needs at least one part")
        if not message.message_id:
            raise InvalidParamsError("`message.messageId` must not be empty")
        if request.metadata:
            hints.number(request.metadata, hints.TIMEOUT)
            hints.number(request.metadata, hints.DEPTH)
        if not message.context_id or message.task_id:
            return
        if not is_id(message.context_id):
            raise InvalidParamsError(
                f"`message.contextId` must be printable, and at most {MAX_ID_LENGTH} characters"
            )
        is_secret = self._is_open and call.caller.is_anonymous
        if is_secret and len(message.context_id) < MIN_PUBLIC_CONTEXT_ID_LENGTH:
            raise InvalidParamsError(
                f"`message.contextId` needs at least {MIN_PUBLIC_CONTEXT_ID_LENGTH} characters "
                "on a public agent, where anyone who guesses it can read the conversation"
            )

    def _admit(self) -> None:
        if self._runs.is_draining:
            raise Overloaded("the server is shutting down")

    def _begin(self, task_id: str, request: SendMessageRequest, call: Call) -> Taken:
        context_id, moment = request.message.context_id or new_id(), stored.now()
        task = Task(
            id=task_id,
            context_id=context_id,
            status=stored.stamped(TaskState.WORKING, None, moment),
            history=[replace(request.message, task_id=task_id, context_id=context_id)],
        )
        run = Run(self._runs, task, call.owner, 0, moment)
        self._start(run, request, call)
        return run.feed, run

    def _start(self, run: Run, request: SendMessageRequest, call: Call) -> None:
        self._pushers.attach(run)
        context = Context(run, call, run.feed.fold.history[-1], request.metadata)
        run.start(self._handler, context, request.metadata)

    async def _continue(
        self, found: Found, task: Task, request: SendMessageRequest, call: Call
    ) -> Taken | None:
        """None if the task has moved on, and must be looked up again."""
        message = replace(request.message, context_id=task.context_id)
        if isinstance(found, Run):
            if found.is_closing:
                await found.feed.closed()
                return None
            found.join(message)
            await found.commit()
            return found.feed, None
        if found.node:
            return await self._join_elsewhere(found, task, message)
        if task.id in self._runs.by_id:
            return None
        run = self._resumed_run(found, task, message)
        # Not done after the wait, which a caller that hangs up may cancel.
        # The commit runs under the context variables of whichever request began it.
        resume = partial(self._resume, run, found, request, call)
        run.on_stored = partial(copy_context().run, resume)
        await run.show()
        return run.feed, run

    def _resumed_run(self, paused: Record, task: Task, message: Message) -> Run:
        self._admit()
        moment, private = stored.now(), stored.read_private(paused.private)
        private.turns.append((len(task.history), [made.artifact_id for made in task.output]))
        fold = TaskFold(task)
        fold.begin_turn()
        fold.status = stored.stamped(TaskState.WORKING, None, moment)
        fold.apply(message)
        check_history_size(len(encode(fold.history)), self._runs.limits)
        run = Run(self._runs, fold.snapshot(), paused.owner, paused.version, moment)
        run.state, run.turns, run.private = private.state, tuple(private.turns), encode(private)
        return run

    def _resume(self, run: Run, paused: Record, request: SendMessageRequest, call: Call) -> None:
        self._lookup.followers.hand_over(paused, run.feed)
        self._start(run, request, call)

    async def _join_elsewhere(self, record: Record, task: Task, message: Message) -> Taken | None:
        def has_joined(latest: Record) -> bool:
            return message in stored.task_of(latest).history[len(task.history) :]

        def is_settled(latest: Record) -> bool:
            # Each turn has a `private` of its own, and a later one ignores this turn's mail.
            return latest.private != record.private or has_joined(latest)

        check_history_size(len(encode([*task.history, message])), self._runs.limits)
        await send_letter(self._runs.store, record, message)
        latest = await self._lookup.wait_for(record.id, is_settled, 2 * LEASE_SECONDS)
        if latest is None:
            raise InternalError("the process that runs the task did not take the message")
        return (self._lookup.feed_of_turn(latest), None) if has_joined(latest) else None
