"""The mark of a handler that may be called again, and the errors that its steps raise."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import msgspec

from ..protocol.errors import A2AError

_MARK = "__a2a_durable__"


def durable[H: Callable[..., Any]](handler: H) -> H:
    """Says that a handler may be called again from the top, so that its task outlives a process.

    Whatever must not be repeated goes in `ctx.step`.
    """
    try:
        setattr(handler, _MARK, True)
    except AttributeError:
        # A bound method takes no attributes.
        return cast(H, durable(partial(handler)))
    return handler


def is_durable(handler: Any) -> bool:
    while not getattr(handler, _MARK, False):
        if not isinstance(handler, partial):
            return getattr(type(handler).__call__, _MARK, False) is True
        handler = handler.func
    return True


class StepError(A2AError):
    """A step raised, or its result cannot be stored. Every later run gets this error again.

    Only the run in which the step ran has the original exception, as `__cause__`.
    """

    def __init__(self, step: str, reason: str) -> None:
        super().__init__(f"the step {step!r} failed: {reason}")
        self.step = step
        self.reason = reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.step, self.reason)


class Suspended(BaseException):
    """Stops a run that will be repeated, at a step or a wait. Let it pass.

    Anywhere else in the handler, asyncio's `CancelledError` stops the run. So code that cleans up
    after a cancel asks `ctx.is_cancelled` first.
    """


class Rehearsal(msgspec.Struct, frozen=True):
    """What `a2a_aio.testing` does to a durable handler."""

    crashes_after: Callable[[str], bool]
    skips_sleeps: bool
    signals: Mapping[str, Any]
