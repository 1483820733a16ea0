"""Has gRPC calls that arrive close together begin together."""

import asyncio
from time import monotonic

from ..._util.gathering import until_quiet

# grpcio accepts one call in about four iterations of the event loop, however many are waiting.
_QUIET_ITERATIONS = 8
_LONGEST_WAIT_SECONDS = 0.01


class Arrivals:
    """Over HTTP, one iteration reads every request that has come. This does the same for gRPC.

    The calls then take each step side by side, which is cheaper, and share more of their commits.
    """

    def __init__(self) -> None:
        self._count = 0
        self._released: asyncio.Event | None = None

    async def join(self) -> None:
        """The first to come waits for the rest, and releases them even if it is cancelled."""
        self._count += 1
        if self._released:
            await self._released.wait()
            return
        self._released = released = asyncio.Event()
        try:
            deadline = monotonic() + _LONGEST_WAIT_SECONDS
            await until_quiet(lambda: self._count, _QUIET_ITERATIONS, deadline)
        finally:
            self._released = None
            released.set()
