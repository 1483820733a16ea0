"""Takes up waiting work. All of it is a stored row that has no node, and a time when it is due."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol

from ..protocol.errors import StoreError
from ..stores.base import Store

logger = logging.getLogger("a2a_aio.engine")

# How soon this process sees a row that another has made due and not taken up.
_POLL_SECONDS = 1.0
# The same, where a caller may be waiting for that row.
_EAGER_POLL_SECONDS = 0.25
_BATCH = 200
# The rest stay in the store, where they take no memory.
_MAX_JOBS = 10_000

Job = Coroutine[Any, Any, None]


class Work(Protocol):
    """One kind of due row."""

    async def due(self, now: int, limit: int) -> Sequence[Any]: ...

    async def take_up(self, row: Any, /) -> Job | None:
        """Makes a versioned write after which the row is not due, or finds that another has.

        Gives whatever is then left to do.
        """


class Scheduler:
    """Owns the task that looks for due rows, and the jobs that those have led to."""

    def __init__(self, store: Store, is_eager: bool) -> None:
        self._poll_seconds = _EAGER_POLL_SECONDS if is_eager else _POLL_SECONDS
        self.kinds: list[Work] = []
        self._store = store
        self._woken = asyncio.Event()
        self._is_idle = False
        self._jobs: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        self._store.on_due = self._woken.set
        self._task = asyncio.create_task(self._run())

    def wake(self) -> None:
        self._woken.set()

    def wake_in(self, seconds: float) -> None:
        """For a row that this process has put off, so that it need not wait for the next poll."""
        asyncio.get_running_loop().call_later(seconds + 0.001, self._woken.set)

    async def stop(self, seconds: float) -> None:
        """Work that is due goes on for a while. What is left stays in the store."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._jobs or self._woken.is_set() or not self._is_idle:
                    await asyncio.sleep(0.005)
        tasks = [self._task, *self._jobs]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _run(self) -> None:
        while True:
            self._woken.clear()
            self._is_idle = False
            for kind in self.kinds:
                try:
                    await self._take_up_due(kind)
                except StoreError as error:
                    logger.debug("Due work waits for the store: %s", error)
            self._is_idle = True
            with suppress(TimeoutError):
                async with asyncio.timeout(self._store.clock.real(self._poll_seconds)):
                    await self._woken.wait()

    async def _take_up_due(self, kind: Work) -> None:
        if (room := min(_BATCH, _MAX_JOBS - len(self._jobs))) > 0:
            rows = await kind.due(self._store.clock.now(), room)
            if sum(await asyncio.gather(*(self._take_up(kind, row) for row in rows))) == room:
                self._woken.set()

    async def _take_up(self, kind: Work, row: Any) -> bool:
        try:
            if job := await kind.take_up(row):
                self._jobs.add(task := asyncio.create_task(job))
                task.add_done_callback(self._jobs.discard)
        except StoreError:
            return False
        except Exception:
            logger.exception("Due work failed, and will be tried again")
            return False
        return True
