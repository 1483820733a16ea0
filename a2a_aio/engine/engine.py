"""Each protocol operation, written once. Bindings and versions only translate."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from time import monotonic

from msgspec.structs import replace

from ..protocol import hints
from ..protocol.errors import (
    InternalError,
    InvalidParamsError,
    StoreError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from ..protocol.fold import TaskFold, status_update
from ..protocol.lifecycle import FINAL, TaskState, may_move
from ..protocol.model import Event, Message, Task
from ..protocol.operations import (
    ListTasksRequest,
    ListTasksResponse,
    SendMessageConfiguration,
    SendMessageRequest,
    TaskRequest,
)
from ..protocol.stamps import new_id
from ..protocol.wire import Wire, encode
from ..stores.base import Store
from ..stores.records import REPLIED, STATE_CODES, Record, Save
from . import listing, stored
from .context import Call, Context, Handler
from .feed import Feed, Reader, Superseded
from .follower import Followers
from .limits import Limits, Overloaded
from .run import Run, Runs, check_history_size
from .upkeep import LEASE_SECONDS, UNSTORED, Upkeep

MAX_ID_LENGTH = 256
# Where anyone may call, a context's id is all that keeps it private.
MIN_PUBLIC_CONTEXT_ID_LENGTH = 16
SHUT_DOWN = "The server shut down before this task finished."

# How long another process has to cancel its own task, before the store is changed under it.
_CANCEL_WAIT_SECONDS = 2.0
_CLEANUP_SECONDS = 5.0
_DEFAULTS = SendMessageConfiguration()


class Engine:
    def __init__(self, handler: Handler, store: Store, limits: Limits, is_open: bool) -> None:
        self._handler = handler
        self._store = store
        self._limits = limits
        self._is_open = is_open
        self._is_draining = False
        self._runs = Runs(store, limits)
        self._followers = Followers(store, self._runs.dispatcher)
        self._upkeep = Upkeep(self._runs)

    async def start(self) -> None:
        await self._store.open()
        try:
            await self._upkeep.start()
        except BaseException:
            await self._store.close()
            raise

    async def drain(self) -> None:
        """Starts no more turns, lets those running finish for a while, and fails the rest."""
        self._is_draining = True
        await self._wait_for_runs(self._limits.shutdown_grace_seconds)
        for run in list(self._runs.by_id.values()):
            run.fail(SHUT_DOWN)
        await self._wait_for_runs(_CLEANUP_SECONDS)
        for run in list(self._runs.by_id.values()):
            run.end(StoreError("the store could not be written before shutdown"))
        self._followers.cut_all()

    async def _wait_for_runs(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        while self._runs.by_id and monotonic() < deadline:
            await asyncio.sleep(0.01)

    async def stop(self) -> None:
        await self.drain()
        if self._runs.stopping:
            await asyncio.wait(self._runs.stopping, timeout=_CLEANUP_SECONDS)
        await self._upkeep.stop()
        await self._store.close()

    async def send(self, request: SendMessageRequest, call: Call) -> Task | Message:
        options = request.configuration or _DEFAULTS
        feed, run = await self._accept(request, call)
        if options.return_immediately:
            task = feed.current()
            if run:
                task = task if run.turns else _as_submitted(task)
                await self._show_unless_direct(run)
            else:
                feed.check_deserted()
        else:
            task = await self._closed(feed, call)
        return (run and run.reply) or _trimmed(task, options.history_length)

    async def stream(self, request: SendMessageRequest, call: Call, wire: Wire) -> Reader:
        history_length = (request.configuration or _DEFAULTS).history_length
        feed, run = await self._accept(request, call)
        if run is None or feed.end:
            return _read(feed, wire, history_length)
        task = _trimmed(feed.fold.snapshot(), history_length)
        opening: list[Event] = [task] if run.turns else [_as_submitted(task), status_update(task)]
        reader = Reader(wire, opening)
        feed.attach(reader)
        try:
            await self._show_unless_direct(run)
        except BaseException:
            reader.close()
            raise
        if run.reply:
            reader.close()
            return Reader(wire, [run.reply])
        return reader

    async def get(self, request: TaskRequest, call: Call) -> Task:
        return _trimmed(_task_of(await self._find(request.id, call)), request.history_length)

    async def subscribe(
        self, request: TaskRequest, call: Call, wire: Wire, *, even_finished: bool
    ) -> Reader:
        feed = self._feed_of(await self._find(request.id, call))
        if isinstance(feed.end, Task) and feed.end.state.is_final and not even_finished:
            raise UnsupportedOperationError(
                f"the task is {feed.end.state.label}, so there is nothing to subscribe to"
            )
        return _read(feed, wire, request.history_length)

    async def cancel(self, request: TaskRequest, call: Call) -> Task:
        asked = False
        while True:
            found = await self._find(request.id, call)
            if isinstance(found, Run):
                found.close(TaskState.CANCELED, None)
                asked = True
                with suppress(Superseded):
                    await found.feed.closed()
                continue
            task = stored.task_of(found)
            if asked and task.state is TaskState.CANCELED:
                return task
            if not may_move(task.state, TaskState.CANCELED):
                raise TaskNotCancelableError(f"the task is {task.state.label} already")
            if found.node and not asked:
                # Its own process can keep the output that the store does not have yet.
                await self._upkeep.send(found, None)
                await self._wait_for(found.id, lambda _: False, _CANCEL_WAIT_SECONDS)
                asked = True
                continue
            task, canceled = stored.ended(found, TaskState.CANCELED, None)
            if await self._store.write(Save(canceled)):
                if found.node:
                    await self._upkeep.send(found, None)
                return task

    async def list_tasks(self, request: ListTasksRequest, call: Call) -> ListTasksResponse:
        query = listing.query_for(request, call.owner, self._limits)
        size = query.limit - 1
        # Anonymous callers share one owner, so a context's id is what tells them apart.
        if not (call.owner or query.context_id) or not _is_id(query.context_id or "any"):
            return ListTasksResponse(page_size=size)
        page = await self._store.page(query)
        tasks, taken, room = [], 0, self._limits.max_output_bytes
        for _, task_id in page.positions[:size]:
            if room < 0:
                break
            taken += 1
            with suppress(TaskNotFoundError):
                task = _trimmed(_task_of(await self._find(task_id, call)), request.history_length)
                if STATE_CODES[task.state] in query.states:
                    task = task if request.include_artifacts else replace(task, artifacts=[])
                    tasks.append(task)
                    room -= len(encode(task))
        has_more = len(page.positions) > taken
        token = listing.page_token(page.positions[taken - 1]) if has_more else ""
        return ListTasksResponse(tasks, token, size, page.total)

    async def _find(self, task_id: str, call: Call) -> Run | Record:
        """The caller's task: its run if this process has one, else its record."""
        runs = self._runs.by_id
        while _is_id(task_id):
            if run := runs.get(task_id):
                if run.owner != call.owner:
                    break
                with suppress(Superseded):
                    await run.show()
                if not run.feed.end:
                    return run
                continue
            record = await self._store.load(task_id)
            if record is None or record.owner != call.owner:
                break
            if task_id in runs:
                continue
            if record.node != self._store.node:
                return record
            await self._upkeep.fail(record, UNSTORED)
        raise TaskNotFoundError(f"there is no task {task_id[:MAX_ID_LENGTH]!r}")

    def _feed_of(self, found: Run | Record) -> Feed:
        if isinstance(found, Run):
            return found.feed
        if found.state in _FINAL_CODES:
            return Feed.ended(stored.task_of(found), self._runs.dispatcher)
        if self._is_draining:
            raise Overloaded("the server is shutting down")
        return self._followers.follow(found).feed

    def _feed_of_turn(self, found: Run | Record) -> Feed:
        """Unlike a subscriber, a sender does not wait past a pause."""
        if isinstance(found, Record) and found.node is None:
            return Feed.ended(stored.task_of(found), self._runs.dispatcher)
        try:
            return self._feed_of(found)
        except Overloaded as error:
            # Its message was taken, so it must not be told to send that again.
            raise InternalError(
                "the server is shutting down; the task goes on elsewhere"
            ) from error

    async def _closed(self, feed: Feed, call: Call) -> Task:
        while True:
            try:
                return await feed.closed()
            except Superseded:
                feed = self._feed_of_turn(await self._find(feed.fold.id, call))

    async def _wait_for(
        self, task_id: str, is_ready: Callable[[Record], bool], seconds: float
    ) -> Record | None:
        """Polls a task that another process runs, until it is ready or no longer running."""
        deadline, pause = monotonic() + seconds, 0.01
        while monotonic() < deadline:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.25)
            record = await self._store.load(task_id)
            if record and (record.node is None or is_ready(record)):
                return record
        return None

    async def _show_unless_direct(self, run: Run) -> None:
        # A handler that answers with a message before it first waits needs no task.
        await asyncio.sleep(0)
        await (run.feed.closed() if run.reply else run.show())

    async def _accept(self, request: SendMessageRequest, call: Call) -> tuple[Feed, Run | None]:
        """Gives a message to its task. If it begins a run, the handler starts at the next await."""
        message = request.message
        self._check(message, call)
        if request.metadata:
            hints.number(request.metadata, hints.TIMEOUT)
            hints.number(request.metadata, hints.DEPTH)
        if not message.task_id:
            run = self._new_run(message, call)
            self._start(run, request, call)
            return run.feed, run
        while True:
            found = await self._find(message.task_id, call)
            task = _task_of(found)
            if message.context_id and message.context_id != task.context_id:
                raise InvalidParamsError("`message.contextId` is not the context of that task")
            if not may_move(task.state, TaskState.WORKING):
                raise UnsupportedOperationError(
                    f"the task is {task.state.label} and takes no more messages; "
                    "leave out `taskId` to start a new one"
                )
            message = replace(message, context_id=task.context_id)
            with suppress(Superseded):
                if isinstance(found, Run):
                    if not found.is_closing:
                        found.join(message)
                        await found.commit()
                        return found.feed, None
                    await found.feed.closed()
                elif found.node is None:
                    run = self._resumed_run(found, task, message)
                    # Not done after the wait, which a caller that hangs up may cancel.
                    # The commit runs under the context variables of whichever request began it.
                    resume = partial(self._resume, run, found, request, call)
                    run.on_stored = partial(copy_context().run, resume)
                    await run.show()
                    return run.feed, run
                elif feed := await self._join_elsewhere(found, task, message):
                    return feed, None

    def _check(self, message: Message, call: Call) -> None:
        if not message.parts:
            raise InvalidParamsError("`message.parts` needs at least one part")
        if not message.message_id:
            raise InvalidParamsError("`message.messageId` must not be empty")
        if not message.context_id or message.task_id:
            return
        if not _is_id(message.context_id):
            raise InvalidParamsError(
                f"`message.contextId` must be printable, and at most {MAX_ID_LENGTH} characters"
            )
        is_secret = self._is_open and not call.owner
        if is_secret and len(message.context_id) < MIN_PUBLIC_CONTEXT_ID_LENGTH:
            raise InvalidParamsError(
                f"`message.contextId` needs at least {MIN_PUBLIC_CONTEXT_ID_LENGTH} characters "
                "on a public agent, where anyone who guesses it can read the conversation"
            )

    def _admit(self) -> None:
        if self._is_draining:
            raise Overloaded("the server is shutting down")

    def _new_run(self, message: Message, call: Call) -> Run:
        self._admit()
        task_id, context_id, moment = new_id(), message.context_id or new_id(), stored.now()
        task = Task(
            id=task_id,
            context_id=context_id,
            status=stored.stamped(TaskState.WORKING, None, moment),
            history=[replace(message, task_id=task_id, context_id=context_id)],
        )
        return Run(self._runs, task, call.owner, 0, moment)

    def _resumed_run(self, paused: Record, task: Task, message: Message) -> Run:
        self._admit()
        moment, private = stored.now(), stored.read_private(paused.private)
        private.turns.append((len(task.history), [made.artifact_id for made in task.output]))
        fold = TaskFold(task)
        fold.begin_turn()
        fold.status = stored.stamped(TaskState.WORKING, None, moment)
        fold.apply(message)
        check_history_size(len(encode(fold.history)), self._limits)
        run = Run(self._runs, fold.snapshot(), paused.owner, paused.version, moment)
        run.state, run.turns, run.private = private.state, tuple(private.turns), encode(private)
        return run

    def _resume(self, run: Run, paused: Record, request: SendMessageRequest, call: Call) -> None:
        self._followers.hand_over(paused, run.feed)
        self._start(run, request, call)

    def _start(self, run: Run, request: SendMessageRequest, call: Call) -> None:
        context = Context(run, call, run.feed.fold.history[-1], request.metadata)
        run.start(self._handler, context, request.metadata)

    async def _join_elsewhere(self, record: Record, task: Task, message: Message) -> Feed | None:
        """None if the turn closed before its process took the message."""

        def has_joined(latest: Record) -> bool:
            return message in stored.task_of(latest).history[len(task.history) :]

        def is_settled(latest: Record) -> bool:
            # Each turn has a `private` of its own, and a later one ignores this turn's mail.
            return latest.private != record.private or has_joined(latest)

        check_history_size(len(encode([*task.history, message])), self._limits)
        await self._upkeep.send(record, message)
        latest = await self._wait_for(record.id, is_settled, 2 * LEASE_SECONDS)
        if latest is None:
            raise InternalError("the process that runs the task did not take the message")
        return self._feed_of_turn(latest) if has_joined(latest) else None


_FINAL_CODES = {REPLIED, *(STATE_CODES[state] for state in FINAL)}


def _is_id(text: str) -> bool:
    return 0 < len(text) <= MAX_ID_LENGTH and text.isprintable()


def _task_of(found: Run | Record) -> Task:
    return found.feed.fold.snapshot() if isinstance(found, Run) else stored.task_of(found)


def _as_submitted(task: Task) -> Task:
    """A new task as its sender first sees it."""
    return replace(task, status=replace(task.status, state=TaskState.SUBMITTED))


def _trimmed(task: Task, history_length: int | None) -> Task:
    if history_length is None:
        return task
    return replace(task, history=task.history[-history_length:] if history_length else [])


def _read(feed: Feed, wire: Wire, history_length: int | None) -> Reader:
    task = feed.current()
    opening = _trimmed(task, history_length)
    if feed.end is task:
        return Reader(wire, [opening, status_update(task)], task)
    reader = Reader(wire, [opening])
    feed.attach(reader)
    return reader
