"""The time limit of a call."""

import asyncio
from collections.abc import Awaitable, Callable
from math import isfinite

from ..protocol.errors import A2AError, DeadlineError, TransportError, UsageError


class Deadline:
    """The time by which a whole call, however many requests it takes, must be over."""

    __slots__ = ("_seconds", "_when")

    def __init__(self, seconds: float | None) -> None:
        if seconds is not None and not (isinstance(seconds, int | float) and isfinite(seconds)):
            raise UsageError(f"`timeout` must be a number of seconds or None, not {seconds!r}")
        self._seconds = seconds
        self._when = None if seconds is None else asyncio.get_running_loop().time() + seconds

    def bound[T](self, step: Awaitable[T], last_failure: A2AError | None = None) -> Awaitable[T]:
        return step if self._when is None else self._bounded(step, last_failure)

    async def _bounded[T](self, step: Awaitable[T], last_failure: A2AError | None) -> T:
        try:
            async with asyncio.timeout_at(self._when) as timeout:
                return await step
        except TimeoutError as error:
            if not timeout.expired():
                raise
            # A step that was waiting to try again was cancelled while it handled its last failure.
            handled = error.__context__ and error.__context__.__context__
            raise self.error(handled or last_failure) from error

    def error(self, last_failure: BaseException | None = None) -> DeadlineError:
        why = f"; last, {last_failure}" if isinstance(last_failure, TransportError) else ""
        return DeadlineError(f"the agent did not finish within {self._seconds:g} s{why}")

    def alarm(self, ring: Callable[[A2AError], None]) -> asyncio.TimerHandle | None:
        """Calls `ring` when time is up. One timer for a stream is cheaper than one a read."""
        if self._when is None:
            return None
        return asyncio.get_running_loop().call_at(self._when, lambda: ring(self.error()))
