"""Bounds the connections and the memory of webhooks, so that no receiver can take them all."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .._util.urls import http_url, origin
from ..engine.budget import MemoryBudget, Reservation
from ..stores.base import Reserve

# A quarter of the usual limit on open files. No URL, and no server, may take them all.
_MAX_CONNECTIONS = 256
_MAX_FOR_ORIGIN = 128
_MAX_FOR_URL = 64
# Past this many, an origin's deliveries wait in the store, and leave the scheduler room for others.
_MAX_WAITING_FOR_ORIGIN = 2000


class _Share:
    """What one URL, one origin or all of them may take, and how many hold it or wait for it."""

    def __init__(self, connections: int, max_bytes: int) -> None:
        self.semaphore = asyncio.Semaphore(connections)
        self.budget = MemoryBudget(max_bytes)
        self.users = 0


class DeliveryLimits:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._shares: dict[object, _Share] = {}

    def is_crowded(self, url: str) -> bool:
        share = self._shares.get(origin(http_url(url, "url")))
        return share is not None and share.users >= _MAX_WAITING_FOR_ORIGIN

    @asynccontextmanager
    async def slot(self, url: str) -> AsyncIterator[Reserve]:
        """Waits for a connection, and gives the way to wait for memory as well."""
        sizes = {
            url: (_MAX_FOR_URL, self._max_bytes // 2),
            origin(http_url(url, "url")): (_MAX_FOR_ORIGIN, self._max_bytes // 2),
            None: (_MAX_CONNECTIONS, self._max_bytes),
        }
        for key, size in sizes.items():
            if key not in self._shares:
                self._shares[key] = _Share(*size)
            self._shares[key].users += 1
        of_url, of_origin, of_all = (self._shares[key] for key in sizes)
        in_origin, in_all = Reservation(of_origin.budget), Reservation(of_all.budget)

        async def reserve(size: int) -> None:
            # Holding the wider share while waiting for the narrower one could wait for ever.
            in_all.release()
            await in_origin.reserve(size)
            await in_all.reserve(size)

        try:
            async with of_url.semaphore, of_origin.semaphore, of_all.semaphore:
                yield reserve
        finally:
            in_origin.release()
            in_all.release()
            for key in sizes:
                self._shares[key].users -= 1
                if not self._shares[key].users:
                    del self._shares[key]
