"""Gets a signal to a durable task, wherever it is."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec import Raw

from ..protocol.errors import (
    InternalError,
    InvalidParamsError,
    TaskNotFoundError,
    UnsupportedOperationError,
    UsageError,
)
from ..protocol.wire import encode
from ..stores.checkpoints import SIGNAL, Checkpoint, checkpoints_in
from ..stores.layout import StoredTask, entries_in, private_of
from ..stores.records import FINISHED, STEPS, TIMELINE, Record
from .broadcast import Superseded
from .call import MAX_ID_LENGTH, is_id
from .endings import TaskFailed
from .execution import Execution, Executions
from .finder import TaskFinder
from .leases import LEASE_SECONDS, STUCK_SECONDS
from .mail import send_mail
from .resting import add_to_resting

# A new task is stored a moment after it has begun, and its first step may give its id out sooner.
UNSTORED_SECONDS = 1.0
ONLY_DURABLE = "only a @durable handler can wait for a signal"


async def send_signal(
    executions: Executions, finder: TaskFinder, task_id: str, name: str, value: Any
) -> None:
    """Returns once the signal is stored."""
    store, signal = executions.store, _checked(executions, name, value)

    def is_stored(record: Record) -> bool:
        found = checkpoints_in(record.pieces)
        return any((each.kind, each.name) == (SIGNAL, name) for _, each in found)

    def was_taken(record: Record) -> bool:
        """A call that ends deletes its signals, and it may be this one that let it end."""
        marks = (mark for entry in entries_in(record.pieces) for mark in entry.steps)
        return is_stored(record) or any(mark[:2] == (SIGNAL, name) for mark in marks)

    unstored_until = monotonic() + store.clock.real(UNSTORED_SECONDS)
    while isinstance(task_id, str) and is_id(task_id):
        if execution := executions.by_id.get(task_id):
            with suppress(Superseded):
                is_taken = _deliver_here(execution, signal)
                await execution.commit()
                if is_taken:
                    return
            await asyncio.sleep(0)
            continue
        if (record := await store.load(task_id, STEPS)) is None:
            if monotonic() > unstored_until:
                break
            await store.clock.sleep(UNSTORED_SECONDS / 10)
            continue
        if record.head.state in FINISHED:
            state = StoredTask.of(record).task.state
            raise UnsupportedOperationError(f"the task is {state.label}, and takes no signal")
        if is_stored(record):
            return
        if not executions.is_durable_for and private_of(record.head).call is None:
            raise UsageError(ONLY_DURABLE)
        _check_room(executions, record, signal)
        if record.head.node is None:
            if await add_to_resting(store, StoredTask.of(record), signal):
                return
        elif record.head.node == store.node:
            await finder.settle_if_orphan(task_id)
        else:
            await send_mail(store, record.head, signal)
            seconds = store.clock.real(STUCK_SECONDS + 2 * LEASE_SECONDS)
            latest = await finder.wait_for(record.head, STEPS | TIMELINE, was_taken, seconds)
            if latest is None:
                raise InternalError("the process that runs the task did not take the signal")
            if was_taken(latest):
                return
    raise TaskNotFoundError(f"task {str(task_id)[:MAX_ID_LENGTH]!r} was not found")


def _checked(executions: Executions, name: str, value: Any) -> Checkpoint:
    if not (isinstance(name, str) and name):
        raise UsageError("a signal's name must be a string that is not empty")
    now = executions.store.clock.now()
    try:
        encode(name)
        return Checkpoint(SIGNAL, name, now, now, Raw(encode(value)))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"the signal {name!r} cannot be stored as JSON: {error}") from error


def _deliver_here(execution: Execution, signal: Checkpoint) -> bool:
    """False if its handler has stopped."""
    try:
        return execution.signal(signal)
    except TaskFailed as error:
        raise InvalidParamsError(str(error)) from None


def _check_room(executions: Executions, record: Record, signal: Checkpoint) -> None:
    limits, size = executions.limits, sum([len(piece.body) for piece in record.pieces])
    ended = sum([bool(each.ended and each.name) for _, each in checkpoints_in(record.pieces)])
    if (
        ended >= limits.max_steps
        or size + len(signal.name) + len(signal.value) > limits.max_step_bytes
    ):
        raise InvalidParamsError(
            "the task has no room for this signal (max_steps or max_step_bytes)"
        )
