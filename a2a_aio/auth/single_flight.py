"""One run of a job, shared by all who need its result."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class SingleFlight[T]:
    """Runs a job once for all who ask while it runs. One that gives up stops it for no one."""

    def __init__(self, job: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._job = job
        self._task: asyncio.Task[T] | None = None
        self._waiting = 0

    @property
    def is_running(self) -> bool:
        return self._running() is not None

    def _running(self) -> asyncio.Task[T] | None:
        """A run on another event loop cannot be waited for."""
        task = self._task
        is_here = task and not task.done() and task.get_loop() is asyncio.get_running_loop()
        return task if is_here else None

    def start(self) -> asyncio.Task[T]:
        if (task := self._running()) is None:
            self._task = task = asyncio.create_task(self._job())
            # Everyone may have left by the time that it fails.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def result(self) -> T:
        self._waiting += 1
        try:
            return await asyncio.shield(self.start())
        finally:
            self._waiting -= 1

    async def stop(self) -> None:
        """Unless someone waits for it: a validator that one user closes may have others."""
        if not self._waiting and (task := self._running()) and task.cancel():
            self._task = None
            await asyncio.wait([task])
