"""Pools of connections for an object that is used from several event loops, in turn or at once."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any


class LoopSessions[Session: AbstractAsyncContextManager[Any]]:
    """Owns one session for each event loop that has asked, since a session works only on its own.

    Django's `async_to_sync`, for one, runs each call on a new loop. A loop closes its unfinished
    async generators before it ends, so each session lives in one, and ends with its loop.
    """

    def __init__(self, new_session: Callable[[], Session]) -> None:
        self._new_session = new_session
        self._open: dict[asyncio.AbstractEventLoop, tuple[Session, AsyncGenerator[Session]]] = {}

    def current(self) -> Session | None:
        """This loop's session, if it has one yet."""
        found = self._open.get(asyncio.get_running_loop())
        return found[0] if found else None

    async def get(self) -> Session:
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            for ended in [other for other in list(self._open) if other.is_closed()]:
                self._open.pop(ended, None)
            lifetime = _lifetime(self._new_session())
            self._open[loop] = await anext(lifetime), lifetime
        return self._open[loop][0]

    async def close(self) -> None:
        """Closes this loop's session. Each other loop closes its own once it is let go."""
        mine, self._open = self._open.get(asyncio.get_running_loop()), {}
        if mine:
            await mine[1].aclose()


async def _lifetime[Session: AbstractAsyncContextManager[Any]](
    session: Session,
) -> AsyncGenerator[Session]:
    async with session:
        yield session
