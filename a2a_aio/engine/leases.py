"""Tells a dead process from one that is only slow.

A lease is a count that its process raises every round. Another process takes it for dead once the
count has stood still through a lease's worth of its own rounds in a row. No time of day is
compared, so a step of the clock harms no one. Nor does a store that is away: rounds that fail
count against no one.

Rounds run in a thread, on a connection of their own. So neither a handler that blocks the event
loop nor a queue of large writes keeps a lease from being renewed.
"""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from time import monotonic

from ..protocol.errors import StoreError
from ..stores.base import Store
from ..stores.checkpoints import DUE_AFTER_CRASH
from ..stores.commits import Outcome
from ..stores.records import Release, Renew
from .execution import Executions

logger = logging.getLogger("a2a_aio.engine")

ROUND_SECONDS = 2.0
_ROUNDS_PER_LEASE = 5
LEASE_SECONDS = _ROUNDS_PER_LEASE * ROUND_SECONDS
# A process whose event loop is blocked for this long stops renewing, and so counts as dead.
STUCK_SECONDS = 300.0


class Judge:
    """Owns what one process has seen of the others' leases. It does no I/O."""

    def __init__(self) -> None:
        # Each node's count, and for how many rounds it has stood still.
        self._seen: dict[str, tuple[int, int]] = {}

    def dead(self, leases: dict[str, int]) -> dict[str, int]:
        """Takes each round's counts, and gives those that have stood still for a lease."""
        before, self._seen = self._seen, {}
        for node, count in leases.items():
            last, rounds = before.get(node, (None, 0))
            self._seen[node] = count, rounds + 1 if count == last else 0
        return {node: it[0] for node, it in self._seen.items() if it[1] >= _ROUNDS_PER_LEASE}


class LeaseKeeper:
    """Owns the thread that renews this process's lease and watches its event loop."""

    def __init__(self, executions: Executions, on_lapse: Callable[[], None]):
        self._executions = executions
        self._store = executions.store
        self._on_lapse = on_lapse
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._judge = Judge()
        # When the loop was asked for a sign of life that it has not given yet, and for how many
        # rounds it has owed that.
        self._asked: float | None = None
        self._silent_rounds = 0
        self._has_warned = False
        self._stopping: Future[None] = Future()
        self._stopped: Future[None] = Future()

    async def start(self) -> None:
        began = monotonic()
        await self._store.write(Renew())
        self._note_renewal(began, True)
        threading.Thread(target=self._run_thread, name="a2a-lease", daemon=True).start()

    async def stop(self) -> None:
        """Also gives up whatever this process still holds, for others to take up at once."""
        self._stopping.set_result(None)
        await asyncio.wrap_future(self._stopped)
        with suppress(StoreError):
            await self._store.write(Release(self._store.node, None, DUE_AFTER_CRASH))

    def _run_thread(self) -> None:
        try:
            # Not the application's policy, whose kind of loop may not suit a second thread.
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                runner.run(self._keep())
        finally:
            self._stopped.set_result(None)

    async def _keep(self) -> None:
        stopping, clock = asyncio.wrap_future(self._stopping), self._store.clock
        twin, began = None, monotonic()
        try:
            while True:
                # Half a round at least, so that rounds that were held up do not come in a rush.
                interval = clock.real(ROUND_SECONDS)
                await asyncio.wait(
                    [stopping], timeout=max(began + interval - monotonic(), interval / 2)
                )
                if stopping.done() or self._loop.is_closed():
                    return
                began = monotonic()
                if self._is_loop_stuck():
                    continue
                try:
                    twin = twin or await self._open_twin()
                    if twin:
                        await self._renew(twin, began)
                    else:
                        self._tell(self._note_renewal, began, True)
                except Exception as error:
                    self._judge = Judge()
                    self._tell(self._store.note_outcome, error)
                    self._tell(self._note_renewal, began, StoreError(str(error)))
                    # The server may only be refusing new connections, while the old ones work.
                    self._tell(self._store.submit, Renew(), partial(self._note_renewal, began))
        finally:
            if twin:
                await twin.close()

    async def _open_twin(self) -> Store | None:
        if twin := self._store.twin():
            await twin.open()
        return twin

    async def _renew(self, twin: Store, began: float) -> None:
        self._tell(self._note_renewal, began, await twin.write(Renew()))
        self._tell(self._store.note_outcome, None)
        for node, renewals in self._judge.dead(await twin.leases()).items():
            self._tell(self._release, node, renewals)

    def _note_renewal(self, began: float, outcome: Outcome) -> None:
        """No process can take this one for dead until a lease after a renewal began."""
        executions = self._executions
        if outcome is False or (outcome is not True and began > executions.lease_until):
            # An answer that was lost may have said that the lease had lapsed.
            executions.lease_since = monotonic()
        if isinstance(outcome, bool):
            until = began + self._store.clock.real(LEASE_SECONDS - ROUND_SECONDS)
            executions.lease_until = max(executions.lease_until, until)
        if outcome is False and not self._stopping.done():
            logger.warning("This process had lost its lease; others may have taken its tasks")
            self._on_lapse()

    def _release(self, node: str, renewals: int) -> None:
        # If this fails, the next round comes to the same verdict.
        self._store.submit(Release(node, renewals, DUE_AFTER_CRASH), lambda _: None)

    def _tell(self, callback: Callable[..., None], *arguments: object) -> None:
        # The loop is closed if its program never stopped the server.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _is_loop_stuck(self) -> bool:
        if (asked := self._asked) is None:
            self._asked, self._silent_rounds, self._has_warned = monotonic(), 0, False
            self._tell(setattr, self, "_asked", None)
            return False
        self._silent_rounds += 1
        if not self._has_warned and (seconds := monotonic() - asked) > ROUND_SECONDS / 2:
            self._has_warned = True
            logger.warning(
                "%s has blocked the event loop for over %d s, and every other task waits; "
                "call blocking code with asyncio.to_thread",
                self._blocker(),
                seconds,
            )
        stuck_rounds = round(STUCK_SECONDS / ROUND_SECONDS)
        if self._silent_rounds == stuck_rounds:
            logger.error("%s is stuck, so this process gives up its lease", self._blocker())
        return self._silent_rounds >= stuck_rounds

    def _blocker(self) -> str:
        task = asyncio.current_task(self._loop)
        name = task.get_name() if task else ""
        who = f"The handler of task {name}" if name in self._executions.by_id else "Code"
        frame = sys._current_frames().get(self._loop_thread)
        return f"{who} at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else who
