"""The default store: one SQLite file, shared by any number of processes on one host.

Handing work to a thread costs more than a small statement does, so small statements run on the
event loop. Whatever can wait (a sync, a lock, a scan, a large value) never does.
"""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..._util.clock import Clock
from ..._util.serial_thread import SerialThread
from ..._util.timeouts import PeerTimeout
from ...protocol.errors import StoreError
from ..base import LARGE_BYTES, Store
from ..records import Delete, OutboxRow, Page, Purge, Query, Record, Release, Write, claim_name
from .backup import back_up
from .files import DatabaseFiles, Loss
from .format1 import SQLiteMigration
from .tables import Tables, create_tables, empty_wal, stored_format, vacuum

_LOCK_WAIT_SECONDS = 3.0
# At start, another process may be holding the lock to add an index to a large store.
_FIRST_LOCK_WAIT_SECONDS = 120.0
_RETRY_SECONDS = 0.001
_WIPE_SECONDS = 30.0
_POLL_SECONDS = 0.04
# For so long, the check after one commit serves as the check before the next. A commit's own
# statements leave as long a gap.
_CHECK_LASTS_SECONDS = 0.0002
# These scan, or may free any number of pages.
_SLOW_WRITES = frozenset({Purge, Release, Delete})


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


class SQLiteStore(Store):
    """Owns three connections: a writer, a reader on the event loop, and one for slow reads."""

    def __init__(self, namespace: str, clock: Clock, path: str | Path) -> None:
        super().__init__(namespace, clock)
        self.path = Path(path).expanduser().absolute()

    def _copy(self) -> SQLiteStore:
        return SQLiteStore(self.namespace, self.clock, self.path)

    async def _connect(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tables = Tables(self.namespace, self.node, self.clock)
        self._resources = ExitStack()
        self._files: DatabaseFiles
        self._loss: Loss | None = None
        self._checked_at = 0.0
        self._is_open = True
        self._poller: asyncio.TimerHandle | None = None
        # Small and large writes queue apart, and take turns here.
        self._writing = asyncio.Lock()
        self._lock_wait = _FIRST_LOCK_WAIT_SECONDS
        # A thread for each, so that a long scan never holds up a commit.
        self._sync_thread = SerialThread("a2a-sync")
        self._scan_thread = ThreadPoolExecutor(1, "a2a-scan")
        try:
            await self._sync_thread.run(self._open_connections)
            if not self._is_twin:
                await self._prepare_tables()
                self._last_notice = await self._scan(self._tables.last_notice)
                self._poller = self._loop.call_later(_POLL_SECONDS, self._poll)
        except BaseException as error:
            await self._disconnect()
            if isinstance(error, OSError | sqlite3.Error | StoreError):
                raise StoreError(f"cannot open the task store {self.path}: {error}") from error
            raise
        self._lock_wait = self.clock.real(_LOCK_WAIT_SECONDS)

    async def _prepare_tables(self) -> None:
        if not await self._scan(stored_format):
            await self._transact(create_tables)
        await SQLiteMigration(self, self._tables, self._scan, self._transact).run()

    def _open_connections(self) -> None:
        if not (self._may_set_up or self.path.exists()):
            raise StoreError("there is no such file")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite gives its side files the same mode. An existing file must not be opened here:
        # closing it would drop the locks of this process's other connections.
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        self._after_connections = self._resources.enter_context(ExitStack())
        self._scanner = self._connection(_LOCK_WAIT_SECONDS)
        deadline = time.monotonic() + 3 * _LOCK_WAIT_SECONDS
        while True:
            try:
                self._enter_wal_mode(self._scanner)
                break
            except sqlite3.OperationalError as error:
                # Processes that switch a new file to WAL together get no busy wait.
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self._reader = self._connection(0)
        # 16 MB, to hold the inner pages of the trees of a million tasks beside passing leaves.
        self._reader.execute("PRAGMA cache_size = -16000")
        self._writer = self._connection(0)
        self._files = DatabaseFiles(self.path)
        self._resources.callback(self._release_files)
        if loss := self._files.find_loss():
            self._loss = loss
            raise StoreError(f"{loss.description} while another process has it open")

    def _connection(self, lock_wait: float) -> sqlite3.Connection:
        db = sqlite3.connect(
            self.path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._resources.callback(db.close)
        db.execute("PRAGMA synchronous = FULL")
        # On macOS, a plain sync leaves the data in the drive's cache.
        db.execute("PRAGMA fullfsync = ON")
        db.execute("PRAGMA checkpoint_fullfsync = ON")
        # What a task no longer holds, such as a secret in its state, must not stay in free pages.
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA journal_size_limit = 67108864")
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute(f"PRAGMA busy_timeout = {lock_wait * 1000:.0f}")
        return db

    def _enter_wal_mode(self, db: sqlite3.Connection) -> None:
        self._check_format(stored_format(db))
        db.execute("PRAGMA journal_mode = WAL").fetchall()
        # The first read makes the WAL and its index.
        stored_format(db)

    def _release_files(self) -> None:
        """The last connection to close empties the WAL into the database, and deletes it by name.

        Our locks prevent that, so they go first, unless the names may now be someone else's.
        """
        self._after_connections.callback(self._files.close)
        with suppress(OSError):
            if not (self._loss or self._files.find_loss()):
                self._files.close()

    async def _disconnect(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        if self._poller:
            self._poller.cancel()
        # Not in the loop's own threads, which handlers that are stuck may have used up.
        await self._sync_thread.run(self._close_connections)
        self._sync_thread.stop()

    def _close_connections(self) -> None:
        self._scan_thread.shutdown()
        self._resources.close()

    async def _commit(self, writes: list[Write], size: int, changed: list[str]) -> list[bool]:
        is_quick = size <= LARGE_BYTES and _SLOW_WRITES.isdisjoint(map(type, writes))
        return await self._transact(self._tables.apply, writes, changed, is_quick=is_quick)

    async def _transact[T](
        self, statements: Callable[..., T], *arguments: Any, is_quick: bool = False
    ) -> T:
        """From taking the write lock to freeing it, nothing waits for the event loop.

        So a handler that blocks the loop holds up no other process, and no renewal of a lease.
        """
        async with self._writing:
            self._check_usable()
            try:
                await self._begin()
                # Before, so as not to disturb a file that has taken the place of ours. After, so
                # that nothing is acknowledged from a file that is gone. These few calls are
                # quick, and in a thread each would queue for the interpreter's lock.
                is_fresh = time.monotonic() < self._checked_at + _CHECK_LASTS_SECONDS
                if not (
                    loss := None if is_fresh else self._run_or_roll_back(self._files.find_loss)
                ):
                    work = partial(statements, self._writer, *arguments)
                    if is_quick:
                        result = self._run_or_roll_back(work)
                        await self._sync_thread.run(self._end_transaction)
                    else:
                        result = await self._sync_thread.run(self._run_and_commit, work)
                    if not (loss := self._files.find_loss()):
                        self._checked_at = time.monotonic()
                        return result
                    await self._begin()
                self._loss = loss
                await self._sync_thread.run(self._salvage, loss)
            except (OSError, sqlite3.Error) as error:
                raise StoreError(f"cannot write to {self.path}: {error}") from error
        raise self._loss_error(loss)

    def _run_or_roll_back[T](self, function: Callable[[], T]) -> T:
        try:
            return function()
        except BaseException:
            try:
                self._writer.rollback()
            finally:
                self._files.end_turn()
            raise

    def _end_transaction(self) -> None:
        self._run_or_roll_back(self._writer.commit)
        self._files.end_turn()

    def _run_and_commit[T](self, function: Callable[[], T]) -> T:
        result = self._run_or_roll_back(function)
        self._end_transaction()
        return result

    async def _begin(self) -> None:
        if self._try_to_begin():
            return
        # SQLite's own wait backs off to 100 ms, and would starve one process among busy ones.
        try:
            async with PeerTimeout(self._lock_wait):
                while not self._try_to_begin():
                    await asyncio.sleep(_RETRY_SECONDS)
        except TimeoutError:
            raise sqlite3.OperationalError("database is locked") from None

    def _try_to_begin(self) -> bool:
        if not self._files.try_turn():
            return False
        try:
            self._writer.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            self._files.end_turn()
            if not _is_busy(error):
                raise
            return False
        return True

    def _salvage(self, loss: Loss) -> None:
        """Empties the open WAL into the open database.

        That saves the tasks in a deleted WAL, completes a database that was moved, and keeps the
        old WAL from being applied to a database that took its place.
        """
        with suppress(sqlite3.Error):
            self._writer.rollback()
            if loss.may_checkpoint:
                self._writer.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_SECONDS * 1000:.0f}")
                self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        self._files.end_turn()

    def _check_usable(self) -> None:
        if not self._is_open:
            raise StoreError(f"the task store {self.path} is closed")
        if self._loss:
            raise self._loss_error(self._loss)

    @staticmethod
    def _loss_error(loss: Loss) -> StoreError:
        return StoreError(
            f"{loss.description} while the task store was open, so nothing more can be stored; "
            "stop every process that uses the store, and start them again"
        )

    async def _scan[T](self, query: Callable[..., T], *arguments: Any) -> T:
        self._check_usable()
        try:
            return await self._loop.run_in_executor(
                self._scan_thread, self._files.read, query, self._scanner, *arguments
            )
        except sqlite3.Error as error:
            raise StoreError(f"cannot read {self.path}: {error}") from error

    async def _look_up[T](self, query: Callable[..., T], *arguments: Any) -> T:
        if self._is_open and not self._loss:
            try:
                return self._files.read(query, self._reader, *arguments)
            except sqlite3.Error:
                # The file may be locked for a moment, and only a thread can wait for that.
                pass
        return await self._scan(query, *arguments)

    def _poll(self) -> None:
        """SQLite cannot call us when another process commits, so each commit leaves a notice."""
        self._poller = self._loop.call_later(_POLL_SECONDS, self._poll)
        try:
            notices = self._files.read(self._tables.notices, self._reader, self._last_notice)
        except sqlite3.Error:
            return
        if notices and notices[0][0] != self._last_notice + 1:
            self._notice(None)
        for number, names in notices:
            self._last_notice = number
            self._notice(names.split())

    def _load(
        self, task_ids: Sequence[str], kinds: int, after: int, most: int
    ) -> Awaitable[list[Record] | int]:
        read = self._look_up if most <= LARGE_BYTES else self._scan
        return read(self._tables.load, task_ids, kinds, after, most)

    async def claimed(self, owner: str, key: str) -> bytes | None:
        return await self._look_up(self._tables.claimed, claim_name(owner, key))

    async def page(self, query: Query) -> Page:
        return await self._scan(self._tables.page, query)

    async def owners(self, containing: str) -> list[str]:
        return await self._scan(self._tables.owners, containing)

    async def outbox(self, task_id: str) -> list[OutboxRow]:
        return await self._look_up(self._tables.outbox, task_id)

    async def due_tasks(self, now: int, limit: int) -> list[str]:
        return await self._look_up(self._tables.due_tasks, now, limit)

    async def due_outbox(self, now: int, limit: int) -> list[OutboxRow]:
        return await self._look_up(self._tables.due_outbox, now, limit)

    async def running(self) -> list[str]:
        return await self._scan(self._tables.running)

    async def leases(self) -> dict[str, int]:
        return await self._scan(self._tables.leases)

    async def mail(self) -> list[tuple[int, bytes]]:
        return await self._scan(self._tables.mail)

    async def namespaces_of(self, identity: str) -> list[str]:
        return await self._look_up(self._tables.namespaces_of, identity)

    async def namespaces(self) -> list[str]:
        return await self._scan(self._tables.namespaces)

    async def wipe_deleted(self) -> None:
        """Zeroing what is freed is not enough: a page that is split keeps copies of its old rows.

        So the database is written anew, and then the WAL, which has the old pages, is emptied.
        """
        deadline = time.monotonic() + self.clock.real(_WIPE_SECONDS)
        for statement in (vacuum, empty_wal):
            while not await self._try_outside_transaction(statement):
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"the tasks are deleted, but another program that uses {self.path} keeps "
                        "their text in its files; stop that and the agent, and run VACUUM on it"
                    )
                await asyncio.sleep(_RETRY_SECONDS)
            deadline = time.monotonic() + self.clock.real(_WIPE_SECONDS)

    async def _try_outside_transaction(
        self, statement: Callable[[sqlite3.Connection], bool]
    ) -> bool:
        def run() -> bool:
            try:
                return statement(self._writer)
            finally:
                self._files.end_turn()

        async with self._writing:
            self._check_usable()
            try:
                return self._files.try_turn() and await self._sync_thread.run(run)
            except sqlite3.Error as error:
                if _is_busy(error):
                    return False
                raise StoreError(f"cannot rewrite {self.path}: {error}") from error

    async def back_up(self, path: Path) -> None:
        try:
            await asyncio.to_thread(back_up, self.path, path, self._files)
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            raise StoreError(f"cannot write the backup {path}: {reason}") from error

    async def has_tasks(self, namespace: str) -> bool:
        return await self._look_up(self._tables.has_tasks, namespace)
