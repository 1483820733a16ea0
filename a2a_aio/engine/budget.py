"""Back-pressure: large requests and answers take turns, so that together they fit in memory."""

import asyncio
from collections import deque

from ..stores.base import LARGE_BYTES, rest_for


class MemoryBudget:
    """Owns a count of bytes, and the queue of reservations that wait for some of them."""

    def __init__(self, capacity: int) -> None:
        self.capacity = self._free = capacity
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._resting = asyncio.Lock()

    async def give_way(self, size: int) -> None:
        """While others hold shares too, each pauses in line, so that small requests get through."""
        if self._free + size < self.capacity:
            async with self._resting:
                await rest_for(size)

    async def take(self, size: int, goes_first: bool) -> None:
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if goes_first else self._waiting.append)((size, granted))
        self.give_back(0)
        try:
            await granted
        except asyncio.CancelledError:
            self.give_back(0 if granted.cancelled() else size)
            raise

    def give_back(self, size: int) -> None:
        self._free += size
        waiting = self._waiting
        while waiting and (waiting[0][0] <= self._free or waiting[0][1].done()):
            size, granted = waiting.popleft()
            if not granted.done():
                self._free -= size
                granted.set_result(None)


class Reservation:
    """One request's share of a budget. Whoever makes it releases it, once the answer has left."""

    __slots__ = ("_budget", "_has_held", "held")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._has_held = False
        self.held = 0

    async def reserve(self, size: int) -> None:
        """Waits until the request may hold `size` bytes in all. A small size never waits."""
        if size > LARGE_BYTES and (size := min(size, self._budget.capacity)) > self.held:
            # Two that each kept a share while they waited for more could wait for ever. One that
            # has had a share goes first, since finishing it frees memory.
            self.release()
            await self._budget.take(size, goes_first=self._has_held)
            self.held, self._has_held = size, True

    async def give_way(self) -> None:
        """Comes before a step that holds the event loop because the request is large."""
        await self._budget.give_way(self.held)

    def release(self) -> None:
        if held := self.held:
            self.held = 0
            self._budget.give_back(held)
