"""Group commit: writes that are waiting together share one transaction and one sync."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic

from .._util.gathering import until_quiet
from ..protocol.errors import StoreError
from .records import Write

# A commit holds at most this much, or else a single write.
MAX_COMMIT_BYTES = 4 * 2**20
# A request needs about four loop iterations to reach the write queue, and twice that over gRPC,
# so wait that many before committing.
_ITERATIONS_TO_QUEUE = 8
# After a commit that held a single write, there is probably no one else to wait for.
_ITERATIONS_WHEN_ALONE = 1
_GATHER_SECONDS = 0.005

# True: durably stored. False: refused, by its own condition. An error: it may be either.
Outcome = bool | StoreError
# Takes the writes, their size, and when the oldest was queued. Raises only `StoreError`.
Commit = Callable[[list[Write], int, float], Awaitable[Sequence[bool]]]


class CommitQueue:
    """Owns the writes that wait for a commit, and the task that commits them in order."""

    def __init__(self, commit: Commit) -> None:
        self._commit = commit
        self._oldest_queued = 0.0
        self._iterations = _ITERATIONS_TO_QUEUE
        self._queued: list[tuple[Write, int, Callable[[Outcome], None]]] = []
        self._committer: asyncio.Task[None] | None = None

    def add(self, write: Write, size: int, done: Callable[[Outcome], None]) -> None:
        if not self._queued:
            self._oldest_queued = monotonic()
        self._queued.append((write, size, done))
        if self._committer is None:
            self._committer = asyncio.create_task(self._commit_all())

    async def emptied(self) -> None:
        if self._committer:
            await self._committer

    async def _commit_all(self) -> None:
        try:
            while self._queued:
                # A commit costs as much as many writes, so requests under way may join it.
                deadline = self._oldest_queued + _GATHER_SECONDS
                await until_quiet(lambda: len(self._queued), self._iterations, deadline)
                await self._commit_next()
        finally:
            self._committer = None

    async def _commit_next(self) -> None:
        writes: list[Write] = []
        total = 0
        for write, size, _ in self._queued:
            if writes and total + size > MAX_COMMIT_BYTES:
                break
            writes.append(write)
            total += size
        batch, self._queued = self._queued[: len(writes)], self._queued[len(writes) :]
        outcomes: Sequence[Outcome]
        try:
            outcomes = await self._commit(writes, total, self._oldest_queued)
        except StoreError as error:
            # Those that queued meanwhile have waited as long, and would only wait again.
            batch, self._queued = batch + self._queued, []
            outcomes = [StoreError(str(error)) for _ in batch]
        is_alone = len(batch) == 1 and not self._queued
        self._iterations = _ITERATIONS_WHEN_ALONE if is_alone else _ITERATIONS_TO_QUEUE
        for position, (_, _, done) in enumerate(batch):
            done(outcomes[position])
