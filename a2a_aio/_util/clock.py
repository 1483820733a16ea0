"""The time of day and the pace of the library's own waits, which a test can replace."""

import asyncio
import math
import time

from .errors import UsageError


class Clock:
    """With `speed=20`, leases, retries and store timeouts pass twenty times as fast.

    Times that the user sets, such as `retention` and the limits, are not sped up.
    """

    def __init__(self, speed: float = 1) -> None:
        if not 0 < speed < math.inf:
            raise UsageError("a clock's `speed` must be a positive number")
        self.speed = speed
        self._offset = 0

    def now(self) -> int:
        """Microseconds since the epoch. It may jump either way, so it must not time a lease."""
        return time.time_ns() // 1000 + self._offset

    def step(self, seconds: float) -> None:
        """Moves the time of day, as waking a laptop does."""
        self._offset += round(seconds * 1e6)

    def real(self, seconds: float) -> float:
        """How long one of the library's own waits really takes."""
        return seconds / self.speed

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds / self.speed)
