"""The store contract, and what every backend shares: commits, health and change notices."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from time import monotonic

from .._util.clock import Clock
from .._util.observer import Activity, Observer, observed
from ..protocol.errors import StoreError, UsageError
from ..protocol.stamps import new_id
from .commits import CommitQueue, Outcome
from .records import (
    EVERY_STATE,
    FORMAT_VERSION,
    STEPS,
    Append,
    Delete,
    DeleteClaims,
    DeleteMail,
    Mail,
    OutboxRow,
    Page,
    Query,
    Record,
    Save,
    Write,
    size_of,
)

logger = logging.getLogger("a2a_aio.stores")

# Past this size, a read or a write is kept out of the way of the others.
LARGE_BYTES = 256 * 1024
# Moving a megabyte holds the event loop, or the store, for a few milliseconds.
_REST_SECONDS_PER_BYTE = 1e-9
_TASKS_PER_READ = 50

# Waits until the caller may hold that many bytes.
Reserve = Callable[[int], Awaitable[None]]


async def rest_for(size: int) -> None:
    """Comes between two large steps, so that small requests can get all the way through."""
    await asyncio.sleep(size * _REST_SECONDS_PER_BYTE)


class Store(ABC):
    """One namespace of a store, as one process sees it.

    Small writes take effect in the order they were submitted. A large one may be overtaken, so a
    task should have one write under way at a time. Every failure is a `StoreError`, and comes
    promptly; the next call tries afresh.
    """

    def __init__(self, namespace: str, clock: Clock) -> None:
        self.namespace = namespace
        self.clock = clock
        # Names this process in leases and mail.
        self.node = ""
        self.observers: Sequence[Observer] = ()
        # Called when a commit of this process has made a row due.
        self.on_due: Callable[[], None] | None = None
        # By `time.monotonic`, if the latest commit failed. Renewals keep that fresh when idle.
        self.failing_since: float | None = None
        self._last_failure = ""
        self._is_twin = False
        self._small_writes = CommitQueue(self._commit_and_notify)
        self._large_writes = CommitQueue(self._commit_and_notify)
        self._watchers: dict[str, Callable[[], None]] = {}

    async def open(self, may_set_up: bool = True) -> None:
        """Sets up an empty store, and migrates one of an older format, or else refuses them."""
        self._may_set_up = may_set_up
        # Not chosen earlier, so that workers forked from one parent differ.
        self.node = self.node if self._is_twin else new_id()
        await self._connect()

    async def close(self) -> None:
        await self._small_writes.emptied()
        await self._large_writes.emptied()
        await self._disconnect()

    def twin(self) -> Store | None:
        """The same node on connections of its own, to open in another thread and renew a lease.

        It logs nothing and hears of no changes. None if no other process can share the store.
        """
        if twin := self._copy():
            twin.node, twin._is_twin = self.node, True
        return twin

    def submit(self, write: Write, done: Callable[[Outcome], None]) -> None:
        """Queues a write for the next commit. `done` is called later, and must not raise."""
        size = size_of(write)
        (self._large_writes if size > LARGE_BYTES else self._small_writes).add(write, size, done)

    async def write(self, write: Write) -> bool:
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.submit(write, partial(_settle, future))
        return await future

    async def probe(self) -> None:
        """Raises unless a commit succeeds now. It changes nothing."""
        await self.write(DeleteMail([]))

    async def _commit_and_notify(self, writes: list[Write], size: int, queued: float) -> list[bool]:
        changed = _changed_names(writes)
        activity = Activity("commit", self.namespace, began=queued) if self.observers else None
        try:
            with observed(self.observers, activity) if activity else nullcontext():
                outcomes = await self._commit(writes, size, changed)
        except Exception as error:
            self.note_outcome(error)
            raise StoreError(str(error)) from None
        self.failing_since = None
        if outcomes.pop() and self.on_due:
            self.on_due()
        if changed and self._watchers:
            # After the writers' own callbacks, which may take a watcher's readers over.
            asyncio.get_running_loop().call_soon(self._notice, changed)
        return outcomes

    def note_outcome(self, error: Exception | None) -> None:
        """Of a commit, this store's or its twin's. A run of like failures is logged once."""
        if error is None:
            self.failing_since = None
            return
        if not self._is_twin and (self.failing_since is None or str(error) != self._last_failure):
            is_expected = isinstance(error, StoreError)
            logger.error("A commit failed: %s", error, exc_info=not is_expected and error)
        self.failing_since, self._last_failure = self.failing_since or monotonic(), str(error)

    def watch(self, name: str, changed: Callable[[], None]) -> None:
        """Calls back when the task of that id may have changed, or the node may have mail."""
        self._watchers[name] = changed

    def unwatch(self, name: str) -> None:
        del self._watchers[name]

    def _notice(self, names: Iterable[str] | None) -> None:
        """Tells watchers of changes. None stands for changes that a backend may have missed."""
        for name in list(self._watchers) if names is None else names:
            if changed := self._watchers.get(name):
                changed()

    async def load(
        self, task_id: str, kinds: int, after: int = 0, reserve: Reserve | None = None
    ) -> Record | None:
        """A task's head, and its pieces of those kinds above the position `after`."""
        most = LARGE_BYTES
        while isinstance(found := await self._load([task_id], kinds, after, most), int):
            if reserve:
                await reserve(found)
            # With room for what a running task adds meanwhile.
            most = found + found // 4
        return found[0] if found else None

    async def load_each(
        self, task_ids: Sequence[str], kinds: int, reserve: Reserve | None = None
    ) -> AsyncGenerator[Record]:
        """Those that exist, in the order given. Small ones share a read; others come singly."""
        for start in range(0, len(task_ids), _TASKS_PER_READ):
            some = task_ids[start : start + _TASKS_PER_READ]
            found = await self._load(some, kinds, 0, LARGE_BYTES)
            by_id = None if isinstance(found, int) else {each.head.id: each for each in found}
            for task_id in some:
                if by_id is not None:
                    record = by_id.get(task_id)
                else:
                    await asyncio.sleep(0)
                    record = await self.load(task_id, kinds, reserve=reserve)
                if record:
                    yield record
            await asyncio.sleep(0)

    async def erase(self, owner: str, states: tuple[int, ...] = EVERY_STATE) -> int:
        """Deletes an owner's tasks in those states, and its claims. Says how many tasks went."""
        count = 0
        while positions := (await self.page(Query(owner, 200, states=states))).positions:
            count += sum(await asyncio.gather(*(self.write(Delete(name)) for _, name in positions)))
        await self.write(DeleteClaims(owner))
        return count

    async def wipe_deleted(self) -> None:
        """Gets what has been deleted out of the store's files, where that is in our power."""
        return

    async def back_up(self, path: Path) -> None:
        raise UsageError(
            "only a SQLite store is backed up here; for a database server, use its own tools"
        )

    def _check_format(self, found: int) -> None:
        """`found` is 0 for an empty store."""
        if found < FORMAT_VERSION and not self._may_set_up:
            older = "an older release wrote it; start its agent once, which migrates it"
            raise StoreError(older if found else "no agent has used it")
        if found > FORMAT_VERSION:
            raise StoreError(
                f"it is in store format {found}, and this release of a2a-aio reads up to "
                f"format {FORMAT_VERSION}; upgrade a2a-aio"
            )

    @abstractmethod
    def _copy(self) -> Store | None:
        """A new, unopened store at the same place."""

    @abstractmethod
    async def _connect(self) -> None: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    @abstractmethod
    async def _commit(self, writes: list[Write], size: int, changed: list[str]) -> list[bool]:
        """Applies the writes durably, and has other processes `_notice` the changed names.

        Gives each write's outcome, and then whether any of them has made a row due.
        """

    @abstractmethod
    def _load(
        self, task_ids: Sequence[str], kinds: int, after: int, most: int
    ) -> Awaitable[list[Record] | int]:
        """The records in any order, or only their size if it is over `most` bytes."""

    @abstractmethod
    async def claimed(self, owner: str, key: str) -> bytes | None:
        """The value of a claim that has not expired."""

    @abstractmethod
    async def page(self, query: Query) -> Page: ...

    @abstractmethod
    async def owners(self, containing: str) -> list[str]:
        """Each owner that has tasks and holds this text, such as a caller's subject."""

    @abstractmethod
    async def outbox(self, task_id: str) -> list[OutboxRow]:
        """A task's outbox rows, in no order."""

    @abstractmethod
    async def due_tasks(self, now: int, limit: int) -> list[str]:
        """The ids of tasks that have no node and are due, the earliest first."""

    @abstractmethod
    async def due_outbox(self, now: int, limit: int) -> list[OutboxRow]:
        """The rows that have no node and are due, the earliest first."""

    @abstractmethod
    async def running(self) -> list[str]:
        """The ids of the tasks that are stored as running in this process."""

    @abstractmethod
    async def leases(self) -> dict[str, int]:
        """Each node's count of renewals. It is 0 for one that holds rows and has no lease."""

    @abstractmethod
    async def mail(self) -> list[tuple[int, bytes]]:
        """This process's mail with its numbers, oldest first."""

    @abstractmethod
    async def namespaces_of(self, identity: str) -> list[str]:
        """Every namespace in which the agent with this identity has enrolled."""

    @abstractmethod
    async def namespaces(self) -> list[str]:
        """Every namespace in which any agent has enrolled."""

    @abstractmethod
    async def has_tasks(self, namespace: str) -> bool: ...


def _settle(future: asyncio.Future[bool], outcome: Outcome) -> None:
    if future.done():
        return
    if isinstance(outcome, StoreError):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


def _changed_names(writes: list[Write]) -> list[str]:
    names = []
    for write in writes:
        if type(write) is Save:
            # No one can be watching a task before its first version.
            if write.replaces:
                names.append(write.head.id)
        elif type(write) is Append:
            # A step's result is nothing that a watcher passes on.
            if len(write.pieces) != 1 or write.pieces[0].kind != STEPS:
                names.append(write.task_id)
        elif type(write) is Delete:
            names.append(write.task_id)
        elif type(write) is Mail:
            names.append(write.node)
    return names
