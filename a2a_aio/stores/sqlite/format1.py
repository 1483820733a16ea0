"""Finds format 1's rows in a SQLite file, for `migration`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from sqlite3 import Connection
from typing import Any

from ..base import Store
from ..migration import HOOKS_SUFFIX, Migration, OldRow
from ..task_log import ONE_ROW_BYTES
from .tables import Tables, column, create_tables, has_table, stored_format

_ROWS_PER_SCAN = 2000
# Under this name, the old log also marks a migration that has not finished.
_OLD_LOG = "a2a_format1_log"

# Runs a function of a connection, in a thread.
Run = Callable[..., Awaitable[Any]]


class SQLiteMigration(Migration):
    def __init__(self, store: Store, tables: Tables, read: Run, write: Run) -> None:
        super().__init__(store)
        self._tables, self._read, self._write = tables, read, write

    async def _is_untouched(self) -> bool:
        return bool(await self._read(stored_format) == 1)

    async def _is_leased(self) -> bool:
        def is_leased(db: Connection) -> bool:
            query, now = "SELECT 1 FROM a2a_leases WHERE expires > ?", self._store.clock.now()
            return bool(column(db, query, now / 1e6))

        return bool(await self._read(is_leased))

    async def _begin(self) -> None:
        def begin(db: Connection) -> None:
            if stored_format(db) == 1:
                # After these, each write of a format 1 process that was only frozen fails.
                db.execute("ALTER TABLE a2a_tasks ADD COLUMN due INTEGER NOT NULL DEFAULT 0")
                db.execute(f"ALTER TABLE a2a_log RENAME TO {_OLD_LOG}")
                db.execute("DROP TRIGGER a2a_count_removed")
                db.execute("DELETE FROM a2a_format")
                create_tables(db)

        await self._write(begin)

    async def _is_under_way(self) -> bool:
        return bool(await self._read(has_table, _OLD_LOG))

    async def _scan(self) -> AsyncIterator[list[OldRow]]:
        def scan(db: Connection, after: int) -> list[Any]:
            return db.execute(
                "SELECT rowid, namespace, id, length(task) + length(private) FROM a2a_tasks"
                " WHERE rowid > ? AND (id LIKE ? OR node IS NOT NULL OR length(private)"
                " OR length(task) > ?) ORDER BY rowid LIMIT ?",
                (after, f"%{HOOKS_SUFFIX}", ONE_ROW_BYTES, _ROWS_PER_SCAN),
            ).fetchall()

        rows = await self._read(scan, 0)
        while rows:
            yield [OldRow(*row[1:]) for row in rows]
            rows = await self._read(scan, rows[-1][0])

    def _use_space(self, space: str | None) -> None:
        self._tables.namespace = self._store.namespace if space is None else space

    async def _old_log(self, task_id: str) -> list[bytes]:
        query = f"SELECT entry FROM {_OLD_LOG} WHERE task_id = ? ORDER BY position"
        return list(await self._read(column, query, task_id))

    async def _finish(self) -> None:
        def finish(db: Connection) -> None:
            db.execute(f"DROP TABLE IF EXISTS {_OLD_LOG}")
            db.execute("DROP TABLE IF EXISTS a2a_leases")

        await self._write(finish)
