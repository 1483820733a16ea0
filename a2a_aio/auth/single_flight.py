"""One run of a job, shared by all who need its result."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """Runs a job once for all who ask while it runs. One that gives up stops it for no one."""

    def __init__(self, job: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._job = job
        self._task: asyncio.Task[T] | None = None
        self._waiting = 0

    @property
    def is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    def start(self) -> asyncio.Task[T]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._job())
            # Everyone may have left by the time that it fails.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._task

    async def result(self) -> T:
        self._waiting += 1
        try:
            return await asyncio.shield(self.start())
        finally:
            self._waiting -= 1

    async def stop(self) -> None:
        """Unless someone waits for it: a validator that one user closes may have others."""
        if not self._waiting and (task := self._task) and task.cancel():
            self._task = None
            await asyncio.wait([task])
