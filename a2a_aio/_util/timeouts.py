"""Timeouts for waiting on a peer, which do not blame the peer for our own blocked loop.

After a block, a plain timer rings before the loop has read the answer that came meanwhile.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import Self

STEPS = 8


class Countdown:
    """A timer that counts only time in which the event loop was not blocked.

    It counts in steps, so a restart is only a write to `steps_left`, and needs no new timer.
    """

    __slots__ = ("_step", "_timer", "steps_left")

    def __init__(self) -> None:
        self.steps_left: float = STEPS
        self._timer: asyncio.TimerHandle | None = None

    def start(self, seconds: float | None, ring: Callable[[], None]) -> None:
        """With no `seconds`, it never rings."""
        self.stop()
        if seconds is not None:
            self.restart(seconds)
            self._schedule(ring)

    def restart(self, seconds: float) -> None:
        self._step, self.steps_left = seconds / STEPS, STEPS

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _schedule(self, ring: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        too_late = loop.time() + 2 * self._step + 0.01
        self._timer = loop.call_later(self._step, self._count, too_late, ring)

    def _count(self, too_late: float, ring: Callable[[], None]) -> None:
        if asyncio.get_running_loop().time() < too_late:
            self.steps_left -= 1
        if self.steps_left:
            self._schedule(ring)
        else:
            ring()


class PeerTimeout:
    """Like `asyncio.timeout`, but time in which the event loop was blocked does not count."""

    __slots__ = ("_countdown", "_seconds", "_timeout")

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._countdown = Countdown()
        self._timeout = asyncio.timeout(None)

    def restart(self, seconds: float) -> None:
        self._countdown.restart(seconds)

    def _expire(self) -> None:
        self._timeout.reschedule(0)

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._countdown.start(self._seconds, self._expire)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._countdown.stop()
        await self._timeout.__aexit__(kind, error, trace)
