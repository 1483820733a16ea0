"""A timeout for waiting on a peer, which does not blame the peer for our own blocked loop."""

import asyncio
from types import TracebackType
from typing import Self

_STEPS = 8


class PeerTimeout:
    """Like `asyncio.timeout`, but time in which the event loop was blocked does not count.

    After a block, a plain timer rings before the loop has read the answer that came meanwhile.
    """

    __slots__ = ("_loop", "_step", "_steps_left", "_timeout", "_timer")

    def __init__(self, seconds: float) -> None:
        self._timeout = asyncio.timeout(None)
        self.restart(seconds)

    def restart(self, seconds: float) -> None:
        self._step, self._steps_left = seconds / _STEPS, _STEPS

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        await self._timeout.__aenter__()
        self._schedule()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(kind, error, trace)

    def _schedule(self) -> None:
        too_late = self._loop.time() + 2 * self._step + 0.01
        self._timer = self._loop.call_later(self._step, self._ring, too_late)

    def _ring(self, too_late: float) -> None:
        now = self._loop.time()
        self._steps_left -= now < too_late
        if self._steps_left:
            self._schedule()
        else:
            self._timeout.reschedule(now)
