"""What has happened to a task and when, from its statuses, its steps and its webhooks."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

import msgspec

from ..protocol.lifecycle import TaskState
from ..protocol.model import ATTEMPT, TaskStatus
from ..protocol.stamps import parse_timestamp, time_of_id
from ..push.webhook import Webhook
from ..stores.checkpoints import SIGNAL, STEP, WAITS, Mark
from ..stores.layout import StoredTask
from ..stores.records import OutboxRow

_EPOCH = datetime.fromtimestamp(0, UTC)
_REFERENCE = re.compile(r"\(log reference ([0-9a-f]{12})\)\.\Z")

Kind = Literal["state", "progress", "attempt", "step", "sleep", "wait", "ask", "signal", "webhook"]


class TimelineEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    time: datetime
    kind: Kind
    # A state, an attempt's number, the name of a step, a wait or a signal, or a webhook's id.
    name: str = ""
    # A status message, or how a step or a delivery went.
    text: str = ""
    # For a step or a wait that has ended.
    seconds: float | None = None
    # For a handler that raised: what its line in the log says too.
    reference: str | None = None


def _time(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def timeline_of(stored: StoredTask, outbox: Iterable[OutboxRow]) -> list[TimelineEvent]:
    """Oldest first. It needs the task's timeline and its checkpoints to have been loaded."""
    marks = [mark for entry in stored.entries for mark in entry.steps]
    marks += {each.mark[:2]: each.mark for _, each in stored.checkpoints}.values()
    events = [*_statuses(stored), *_steps(marks), *_deliveries(outbox)]
    return sorted(events, key=lambda event: event.time)


def _statuses(stored: StoredTask) -> Iterator[TimelineEvent]:
    # A task's first status is written over by the next, but its id says when it was made.
    if began := time_of_id(stored.head.id):
        yield TimelineEvent(_time(began * 1000), "state", TaskState.SUBMITTED.label)
    updates = [(it.status.status, it.status.metadata) for it in stored.entries if it.status]
    if not updates or updates[-1][0] != stored.task.status:
        updates.append((stored.task.status, stored.task.metadata))
    state, attempt = TaskState.SUBMITTED, 1
    for status, metadata in updates:
        time = _time_of(status, stored)
        if (latest := (metadata or {}).get(ATTEMPT, attempt)) != attempt:
            yield TimelineEvent(time, "attempt", str(attempt := latest))
        is_progress = status.state is TaskState.WORKING and status.message is not None
        if status.state is not state:
            found = _REFERENCE.search(status.text)
            text, state = "" if is_progress else status.text, status.state
            yield TimelineEvent(time, "state", state.label, text, None, found and found[1])
        if is_progress:
            yield TimelineEvent(time, "progress", text=status.text)


def _time_of(status: TaskStatus, stored: StoredTask) -> datetime:
    """A status has whole milliseconds. It comes after the steps of the same one, as an end does."""
    if status.timestamp is None:
        return _time(stored.head.updated)
    return _time(
        parse_timestamp(status.timestamp) * 1000 + 999 * (status.state is not TaskState.WORKING)
    )


def _steps(marks: Iterable[Mark]) -> Iterator[TimelineEvent]:
    for kind, name, began, ended, problem in marks:
        if kind == SIGNAL:
            yield TimelineEvent(_time(began), "signal", name)
        elif kind == STEP or kind in WAITS:
            seconds = (ended - began) / 1e6 if ended else None
            yield TimelineEvent(_time(began), kind, name, problem, seconds)  # type: ignore[arg-type]


def _deliveries(outbox: Iterable[OutboxRow]) -> Iterator[TimelineEvent]:
    for webhook in map(Webhook.of, outbox):
        for each in webhook.progress.deliveries:
            text = f"{each.outcome}, {each.count} times" if each.count > 1 else each.outcome
            yield TimelineEvent(_time(each.moment), "webhook", webhook.config.id or "", text)
