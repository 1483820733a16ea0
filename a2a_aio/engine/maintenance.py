"""A process's standing jobs: its mail, the limit on run time, retention and reconciling."""

import asyncio
import logging
from contextlib import suppress
from time import monotonic

from ..protocol.errors import StoreError
from ..stores.records import Purge
from .execution import Executions
from .leases import ROUND_SECONDS
from .mail import keep_reading_mail
from .recovery import Recovery

logger = logging.getLogger("a2a_aio.engine")

# Small, since callers' commits wait behind each batch.
_PURGE_BATCH = 200
_PURGE_PAUSE_SECONDS = 0.01


class Maintenance:
    """Owns a task for each job, from the engine's start to its stop."""

    def __init__(self, executions: Executions, recovery: Recovery, retention: float | None) -> None:
        self._executions = executions
        self._recovery = recovery
        self._retention = retention
        self._store = executions.store
        self._tasks: list[asyncio.Task[None]] = []

    def start(self) -> None:
        jobs = [keep_reading_mail(self._executions), self._keep_to_run_time(), self._reconcile()]
        if self._retention:
            jobs.append(self._keep_purging(self._retention))
        self._tasks = [asyncio.create_task(job) for job in jobs]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _keep_to_run_time(self) -> None:
        """Executions are held oldest first, so one sleep serves for all their deadlines."""
        limit = self._executions.limits.max_run_seconds
        while True:
            now, overdue, wait = monotonic(), [], limit
            for execution in self._executions.by_id.values():
                if execution.began + limit > now:
                    wait = execution.began + limit - now
                    break
                overdue.append(execution)
            for execution in overdue:
                execution.fail(f"The task ran for longer than {limit:g} s (max_run_seconds).")
            await asyncio.sleep(min(wait, 3600))

    async def _keep_purging(self, seconds: float) -> None:
        while True:
            has_more = False
            with suppress(StoreError):
                before = max(0, self._store.clock.now() - int(seconds * 1e6))
                has_more = await self._store.write(Purge(before, _PURGE_BATCH))
            await asyncio.sleep(_PURGE_PAUSE_SECONDS if has_more else min(seconds / 2, 60))

    async def _reconcile(self) -> None:
        while True:
            await self._store.clock.sleep(ROUND_SECONDS / 4)
            self._executions.recent_pauses.drop_old()
            try:
                await self._recovery.reconcile()
            except StoreError as error:
                logger.debug("Reconciling waits for the store: %s", error)
            except Exception:
                logger.exception("Reconciling failed, and will be tried again")
