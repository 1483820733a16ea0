"""Each task operation of the protocol (3.1), written once. Bindings and versions only translate."""

import asyncio
import logging
from contextlib import suppress
from math import inf
from time import monotonic

from msgspec import Raw
from msgspec.structs import replace

from .._util.exiting import leave_behind
from ..protocol.errors import (
    A2AError,
    InternalError,
    StoreError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
    UsageError,
)
from ..protocol.fold import status_update
from ..protocol.lifecycle import TaskState, may_move
from ..protocol.model import Event, Message, Task, TaskStatus
from ..protocol.operations import (
    ListTasksRequest,
    ListTasksResponse,
    SendMessageConfiguration,
    SendMessageRequest,
    TaskRequest,
)
from ..protocol.sizes import task_bytes
from ..protocol.wire import V03, V1
from ..stores.base import LARGE_BYTES
from ..stores.layout import CONTENT, EVERYTHING, StoredTask, direct_reply
from ..stores.memory import MemoryStore
from ..stores.records import FINISHED, HEAD_ONLY, OUTPUT, STATE_CODES, Head, Record
from . import listing
from .adk import reader_type
from .broadcast import Broadcast, Reader, Superseded
from .budget import MemoryBudget, Reservation
from .call import Call, caller_of
from .context import Handler
from .durable import Rehearsal
from .execution import Execution, Executions
from .finder import TaskFinder, task_of
from .leases import LeaseKeeper
from .limits import Overloaded
from .mail import ask_to_cancel, send_mail
from .maintenance import Maintenance
from .recovery import Recovery
from .router import AdmitToTask, MessageRouter, Outbox
from .scheduler import Scheduler
from .signals import ONLY_DURABLE, send_signal
from .starter import Starter
from .waiting import WaitingTasks
from .watcher import StoreWatchers

logger = logging.getLogger("a2a_aio.engine")

SHUT_DOWN = "The server shut down before this task finished."

# How long another process has to cancel its own task, before the store is changed under it.
_CANCEL_WAIT_SECONDS = 2.0
# After the grace period: for closing statuses to be stored and handlers to clean up, and then for
# due work such as their webhooks.
_CLEANUP_SECONDS = 5.0
_LAST_WORK_SECONDS = 2.0
_DEFAULTS = SendMessageConfiguration()


class Engine:
    """Owns one agent's executions and background work, from the store's opening to its closing."""

    def __init__(
        self,
        handler: Handler,
        executions: Executions,
        retention: float | None,
        admit_to_task: AdmitToTask | None,
        is_bystander: bool = False,
    ) -> None:
        """A bystander is never started. It has no handler, and only reads and changes the store."""
        self._is_bystander = is_bystander
        self.store = store = executions.store
        self._limits = executions.limits
        self._executions = executions
        self.dispatcher = executions.dispatcher
        self._starter = starter = Starter(handler, executions)
        watchers = StoreWatchers(store, executions.dispatcher)
        self._waiting = waiting = WaitingTasks(executions, starter, watchers)
        recovery = Recovery(executions, waiting)
        self.finder = TaskFinder(executions, recovery, watchers)
        self.scheduler = Scheduler(store, bool(executions.is_durable_for or executions.concurrency))
        self.scheduler.kinds.append(waiting)
        kept_seconds = 0 if isinstance(store, MemoryStore) else retention or inf
        self._router = MessageRouter(
            starter, executions, self.finder, recovery, waiting, kept_seconds, admit_to_task
        )
        self._maintenance = Maintenance(executions, recovery, retention)
        self._lease = LeaseKeeper(executions, recovery.note_doubt)
        executions.cancel_for_operator = self._cancel_for_operator
        executions.tell_of_cancel = starter.tell_of_cancel
        executions.on_aside = self._keep_streams
        if executions.concurrency:
            executions.on_room = self._fill_room
        # The tasks that the shutdown stopped, and until when their handlers may clean up.
        self._interrupted: list[str] = []
        self._cleanup_deadline = 0.0

    async def start(self) -> None:
        await self._lease.start()
        self._maintenance.start()
        self.scheduler.start()

    def _keep_streams(self, stored: StoredTask, broadcast: Broadcast) -> None:
        # At a shutdown they are cut, so that their callers go on with another process at once.
        if not self._executions.is_draining:
            self.finder.watchers.take_over(stored, broadcast)

    def _fill_room(self) -> None:
        if self._waiting.has_backlog and self._executions.room:
            self.scheduler.wake()

    def rehearse(self, rehearsal: Rehearsal) -> None:
        self._executions.rehearsal = rehearsal

    async def signal(self, task_id: str, name: str, value: object) -> None:
        if not (self._executions.is_durable_for or self._is_bystander):
            raise UsageError(ONLY_DURABLE)
        await send_signal(self._executions, self.finder, task_id, name, value)

    def why_not_ready(self) -> str | None:
        if self._executions.is_draining:
            return "the server is shutting down"
        return "the task store cannot be written" if self.store.failing_since else None

    async def drain(self) -> None:
        """Starts no more turns or steps, and lets those running finish for a while.

        What is left then is handed over if its handler is durable, and otherwise fails.
        """
        executions = self._executions
        if executions.is_draining:
            return
        executions.is_draining = True
        for execution in executions.by_id.values():
            execution.note_shutdown()
        await self._wait_for_executions(monotonic() + self._limits.shutdown_grace_seconds)
        self._cleanup_deadline = monotonic() + self.store.clock.real(_CLEANUP_SECONDS)
        for task_id, execution in list(executions.by_id.items()):
            if execution.is_closing:
                continue
            self._interrupted.append(task_id)
            if execution.is_durable:
                logger.info(
                    "Task %s is handed over at the shutdown", task_id, extra={"task": task_id}
                )
                execution.hand_over()
            elif not execution.return_to_queue():
                logger.warning("Task %s has failed: %s", task_id, SHUT_DOWN)
                execution.fail(SHUT_DOWN, is_retryable=True)
        await self._wait_for_executions(self._cleanup_deadline)
        for execution in list(executions.by_id.values()):
            execution.abandon(StoreError("the store could not be written before shutdown"))
        self.finder.watchers.cut_all()

    async def _wait_for_executions(self, deadline: float) -> None:
        while self._executions.by_id and monotonic() < deadline:
            await asyncio.sleep(0.01)

    async def stop(self) -> None:
        await self.drain()
        stopping = self._executions.stopping
        if stopping:
            await asyncio.wait(stopping, timeout=max(self._cleanup_deadline - monotonic(), 0.01))
        for task in stopping:
            logger.error("The handler of task %s ignores its cancellation", task.get_name())
        leave_behind(list(stopping), self._interrupted)
        await self.scheduler.stop(self.store.clock.real(_LAST_WORK_SECONDS))
        await self._maintenance.stop()
        await self._lease.stop()

    async def send(
        self, request: SendMessageRequest, call: Call, outbox: Outbox | None
    ) -> Task | Message:
        options = request.configuration or _DEFAULTS
        at_once = options.return_immediately
        broadcast, execution = await self._router.accept(request, call, outbox, shows=at_once)
        try:
            if at_once:
                task = await _as_it_stands(broadcast, execution)
                return direct_reply(task) or task.with_history(options.history_length)
            if execution is None:
                self._check_audience(broadcast, call)
            if call.memory.held:
                if execution:
                    with suppress(Superseded):
                        await execution.commit()
                # The message is no longer in flight, and the handler may take any time.
                call.memory.release()
            task = await self.finder.closed(broadcast, call)
        except StoreError as error:
            raise call.failure_after_taking(error) from None
        task = task.with_history(options.history_length)
        if execution and options.history_length is None:
            if execution.size > LARGE_BYTES:
                await call.memory.reserve(execution.size)
        else:
            await call.memory.reserve(task_bytes(task))
        return direct_reply(task) or task

    async def stream(
        self, request: SendMessageRequest, call: Call, outbox: Outbox | None
    ) -> Reader:
        history_length = (request.configuration or _DEFAULTS).history_length
        broadcast, execution = await self._router.accept(request, call, outbox, shows=True)
        if execution is None or broadcast.end:
            return self._follow_as_sender(broadcast, call, history_length)
        task = broadcast.current().with_history(history_length)
        opening: list[Event] = (
            [task] if execution.turns else [_as_submitted(task), status_update(task)]
        )
        reader = reader_type(broadcast)(call.wire, opening)
        broadcast.attach(reader)
        try:
            await _show_unless_direct(execution)
        except BaseException as error:
            reader.close()
            if isinstance(error, StoreError):
                raise call.failure_after_taking(error) from None
            raise
        if execution.is_direct_reply:
            reader.close()
            return self._follow_as_sender(broadcast, call, history_length)
        return reader

    def _follow_as_sender(
        self, broadcast: Broadcast, call: Call, history_length: int | None
    ) -> Reader:
        wire, kind = call.wire, reader_type(broadcast)
        if not isinstance(task := broadcast.end, Task):
            self._check_audience(broadcast, call)
            return broadcast.reader(wire, history_length, kind)
        if reply := direct_reply(task):
            return Reader(wire, [reply])
        # To its sender, a stream that opened as paused would look like the turn before.
        working = replace(task, status=TaskStatus(TaskState.WORKING, None, task.status.timestamp))
        return kind(wire, [working.with_history(history_length), status_update(task)], task)

    def _check_audience(self, broadcast: Broadcast, call: Call) -> None:
        """For a sender who follows a turn that its message did not begin."""
        try:
            broadcast.check_room(self._limits.max_subscribers)
        except Overloaded as refusal:
            if call.idempotency_key:
                raise
            # A 429 would tell the sender that it is safe to send the message again.
            raise InternalError(f"the message was taken, but {refusal}") from refusal

    async def get(self, request: TaskRequest, call: Call) -> Task | Raw:
        """A task that is one row is stored as its JSON in 1.0, and then comes as that."""
        length = request.history_length
        found = await self.finder.find(request.id, call, OUTPUT if length == 0 else CONTENT)
        is_whole = length is None and call.wire is not V03
        if is_whole and type(found) is Record and not found.head.private:
            return Raw(found.head.task)
        return task_of(found).with_history(length)

    async def subscribe(self, request: TaskRequest, call: Call) -> Reader:
        broadcast = await self.finder.broadcast_of(await self.finder.find(request.id, call))
        end = broadcast.end
        # 1.0 refuses a task that has ended (3.1.6). Callers of 0.3 expect to get it.
        if isinstance(end, Task) and end.state.is_final and call.wire is not V03:
            raise UnsupportedOperationError(
                f"the task is {end.state.label}, so there is nothing to subscribe to"
            )
        broadcast.check_room(self._limits.max_subscribers)
        return broadcast.reader(call.wire, request.history_length)

    async def cancel(self, request: TaskRequest, call: Call) -> Task:
        store, has_asked = self.store, False
        if store.failing_since:
            await store.probe()
        while True:
            # A task that runs here is stopped first, since a large answer may have to wait.
            kinds = HEAD_ONLY if request.id in self._executions.by_id else EVERYTHING
            found = await self.finder.find(request.id, call, kinds)
            if isinstance(found, Execution):
                # Its clean-up may have remote tasks to cancel, and its own token may have expired.
                found.sign_in = call.sign_in or found.sign_in
                found.close(TaskState.CANCELED, None)
                has_asked = True
                with suppress(Superseded):
                    await found.broadcast.closed()
                continue
            if kinds == HEAD_ONLY:
                continue
            stored = StoredTask.of(found)
            head, state = stored.head, stored.task.state
            if has_asked and state is TaskState.CANCELED:
                return stored.task
            if not may_move(state, TaskState.CANCELED):
                raise TaskNotCancelableError(f"the task is {state.label} already")
            if head.node and not has_asked:
                # Its own process can keep the output that the store does not have yet.
                await send_mail(store, head, None)
                await self.finder.wait_for(head, HEAD_ONLY, lambda _: False, _CANCEL_WAIT_SECONDS)
                has_asked = True
                continue
            execution = Execution(self._executions, stored)
            execution.close(TaskState.CANCELED, None)
            with suppress(Superseded):
                task = await execution.broadcast.closed()
                await send_mail(store, head, None)
                if head.node is None:
                    self._starter.tell_of_cancel(execution, call)
                return task

    async def store_now(self, task_id: str) -> None:
        """Has the store catch up with a task, if it runs here."""
        if execution := self._executions.by_id.get(task_id):
            with suppress(Superseded):
                await execution.show()
                await execution.commit()

    async def cancel_any(self, task_id: str) -> Task:
        """For an operator, whoever the task's caller is."""
        await self.store_now(task_id)
        if (record := await self.store.load(task_id, HEAD_ONLY)) is None:
            raise TaskNotFoundError(f"task {task_id!r} was not found")
        head = record.head
        # What the task has made is the operator's to read, and waits for no caller's share.
        memory = Reservation(MemoryBudget(self._limits.max_bytes_in_flight))
        call = Call(caller_of(head.owner), head.owner, "", V1, "", frozenset(), "", memory)
        is_resting = head.node is None and head.state not in FINISHED
        if self._is_bystander and is_resting and await self._has_agent_cancel(head):
            return task_of(await self.finder.find(task_id, call))
        return await self.cancel(TaskRequest(task_id), call)

    async def _has_agent_cancel(self, head: Head) -> bool:
        """Only a process that has the handler can tell it, so that it cleans up."""
        if nodes := [node for node, renewals in (await self.store.leases()).items() if renewals]:
            # Ids sort by time, and the youngest process is the likeliest to be alive.
            await ask_to_cancel(self.store, max(nodes), head.id)
            canceled = STATE_CODES[TaskState.CANCELED]
            latest = await self.finder.wait_for(
                head, HEAD_ONLY, lambda it: it.head.state in FINISHED, _CANCEL_WAIT_SECONDS
            )
            return latest is not None and latest.head.state == canceled
        return False

    async def _cancel_for_operator(self, task_id: str) -> None:
        with suppress(A2AError):
            await self.cancel_any(task_id)

    async def list_tasks(self, request: ListTasksRequest, call: Call) -> ListTasksResponse:
        return await listing.list_tasks(self._executions, request, call)


async def _as_it_stands(broadcast: Broadcast, execution: Execution | None) -> Task:
    """The answer to a send that does not wait."""
    task = broadcast.current()
    if execution is None:
        broadcast.check_deserted()
        return task
    await _show_unless_direct(execution)
    if execution.is_direct_reply:
        return broadcast.current()
    return task if execution.turns else _as_submitted(task)


async def _show_unless_direct(execution: Execution) -> None:
    # A handler that answers with a message before it first waits needs no task.
    await asyncio.sleep(0)
    await (execution.broadcast.closed() if execution.is_direct_reply else execution.show())


def _as_submitted(task: Task) -> Task:
    """A new task as its sender first sees it."""
    return replace(task, status=replace(task.status, state=TaskState.SUBMITTED))
