"""The one interface by which metrics and tracing attach to a server or a client."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Literal, Protocol

import msgspec

from .errors import ProtocolError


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
        """Entered and left in the task that does the activity."""


# Set while an observed handler runs, so that the clients it uses carry its trace on.
inherited_observers: ContextVar[Sequence[Observer]] = ContextVar("a2a_aio.observers", default=())


def outcome_of(error: BaseException) -> str:
    """A name from a small set, and never the error's text, which may quote a message."""
    return error.reason if isinstance(error, ProtocolError) else type(error).__name__


@contextmanager
def observed(observers: Sequence[Observer], activity: Activity) -> Iterator[Activity]:
    with ExitStack() as stack:
        for observer in observers:
            stack.enter_context(observer.observe(activity))
        try:
            yield activity
        except BaseException as error:
            activity.outcome = outcome_of(error)
            raise
