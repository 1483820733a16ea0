"""The one interface by which metrics and tracing attach to a server or a client."""

import logging
import traceback
from asyncio import CancelledError
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Literal, Protocol

import msgspec

from .errors import A2AError

logger = logging.getLogger("a2a_aio.observe")

# An observer never awaits, so a `CancelledError` from one is its own fault and no cancellation.
_OBSERVER_FAULTS = (Exception, CancelledError)


class Activity(msgspec.Struct):
    """Something that takes time. `name` and `outcome` are final once its block is left.

    | kind    | name           | outcome                                     |
    |---------|----------------|---------------------------------------------|
    | request | the operation  | `ok`, or the error's name                   |
    | stream  | the operation  | the same                                    |
    | run     |                | the closing state, or `abandoned`           |
    | commit  |                | `ok`, or the error's name                   |
    | call    | the operation  | the same; a client's, up to its first event |
    """

    kind: Literal["request", "stream", "run", "commit", "call"]
    # The server's namespace, or the host that a client calls.
    agent: str
    name: str = ""
    task_id: str = ""
    # A request's, to read; a call's, to add to.
    headers: Mapping[str, str] = {}
    # By `time.monotonic`. A commit begins when its oldest write is queued.
    began: float = msgspec.field(default_factory=monotonic)
    outcome: str = "ok"


class Observer(Protocol):
    def observe(self, activity: Activity) -> AbstractContextManager[object]:
        """Entered and left in the task that does the activity, which it cannot affect."""


# Set while an observed handler runs, so that the clients it uses carry its trace on.
inherited_observers: ContextVar[Sequence[Observer]] = ContextVar("a2a_aio.observers", default=())


def outcome_of(error: BaseException) -> str:
    """A name from a small set, and never the error's text, which may quote a message."""
    return error.outcome if isinstance(error, A2AError) else type(error).__name__


@contextmanager
def observed(observers: Sequence[Observer], activity: Activity) -> Iterator[Activity]:
    """Observers see the block's exception and cannot swallow it. Their own are only logged."""
    entered = []
    for observer in observers:
        try:
            manager = observer.observe(activity)
            manager.__enter__()
        except _OBSERVER_FAULTS as fault:
            _log_fault(observer, activity, fault)
        else:
            entered.append((observer, manager))
    try:
        yield activity
    except BaseException as error:
        activity.outcome = outcome_of(error)
        _leave(entered, activity, error)
        raise
    _leave(entered, activity, None)


def _leave(
    entered: list[tuple[Observer, AbstractContextManager[object]]],
    activity: Activity,
    error: BaseException | None,
) -> None:
    for observer, manager in reversed(entered):
        try:
            if error is None:
                manager.__exit__(None, None, None)
            else:
                manager.__exit__(type(error), error, error.__traceback__)
        except _OBSERVER_FAULTS as fault:
            if fault is not error:
                _log_fault(observer, activity, fault)


def _log_fault(observer: Observer, activity: Activity, fault: BaseException) -> None:
    # The chain is left out, since it holds the activity's own error, which may quote a message.
    details = "".join(traceback.format_exception(fault, chain=False)).rstrip()
    subject = f"{activity.kind} of task {activity.task_id}" if activity.task_id else activity.kind
    logger.error("The observer %s failed on a %s\n%s", type(observer).__name__, subject, details)
