"""How one process asks another to cancel a task that it runs, or to pass it a message or signal."""

import asyncio
from contextlib import suppress

import msgspec

from ..protocol.errors import ProtocolError, StoreError
from ..protocol.lifecycle import TaskState
from ..protocol.model import Message
from ..protocol.reading import read
from ..protocol.wire import encode
from ..stores.base import Store
from ..stores.checkpoints import Checkpoint
from ..stores.layout import private_of
from ..stores.records import DeleteMail, Head, Mail
from .endings import TaskFailed
from .execution import Executions

_RETRY_SECONDS = 0.5


class ProcessMessage(msgspec.Struct, omit_defaults=True):
    """With neither a `message` nor a `signal`, it cancels the task."""

    task_id: str
    turn: int
    message: msgspec.Raw = msgspec.Raw(b"null")
    # As for `Execution.join`.
    unless_since: int | None = None
    signal: Checkpoint | None = None
    runs: int = 0
    # For a cancel of a task that this process need not be running.
    is_from_operator: bool = False


def run_of(head: Head) -> tuple[str | None, int, int]:
    """Who runs the task, and which turn and run that is. A later one takes only its cancels."""
    private = private_of(head)
    return head.node, private.turn, private.call.runs if private.call else 0


async def send_mail(
    store: Store, head: Head, news: Message | Checkpoint | None, unless_since: int | None = None
) -> None:
    """Writes to the process that runs the task, if one does."""
    node, turn, runs = run_of(head)
    if node:
        message, signal = (None, news) if isinstance(news, Checkpoint) else (news, None)
        json = msgspec.Raw(encode(message))
        body = ProcessMessage(head.id, turn, json, unless_since, signal, runs)
        await store.write(Mail(node, encode(body)))


async def ask_to_cancel(store: Store, node: str, task_id: str) -> None:
    await store.write(Mail(node, encode(ProcessMessage(task_id, 0, is_from_operator=True))))


async def keep_reading_mail(executions: Executions) -> None:
    store, has_mail = executions.store, asyncio.Event()
    # Those that have been acted on, and are not known to be deleted.
    delivered: set[int] = set()
    store.watch(store.node, has_mail.set)
    try:
        while True:
            await has_mail.wait()
            has_mail.clear()
            try:
                if mail := await store.mail():
                    for number, body in mail:
                        if number not in delivered:
                            delivered.add(number)
                            _deliver(executions, msgspec.json.decode(body, type=ProcessMessage))
                    await store.write(DeleteMail([number for number, _ in mail]))
                delivered.clear()
            except StoreError:
                await store.clock.sleep(_RETRY_SECONDS)
                has_mail.set()
    finally:
        store.unwatch(store.node)


def _deliver(executions: Executions, mail: ProcessMessage) -> None:
    if mail.is_from_operator:
        executions.write_behind.spawn(executions.cancel_for_operator(mail.task_id))
        return
    execution = executions.by_id.get(mail.task_id)
    if execution is None or execution.is_closing:
        return
    state = execution.call_state
    if bytes(mail.message) == b"null" and mail.signal is None:
        execution.close(TaskState.CANCELED, None)
    elif (mail.turn, mail.runs) == (len(execution.turns), state.runs if state else 0):
        # The sender sees that its mail was not taken, and tells its caller.
        with suppress(ProtocolError, TaskFailed):
            if mail.signal:
                execution.signal(mail.signal)
            else:
                execution.join(read(mail.message, Message), mail.unless_since)
