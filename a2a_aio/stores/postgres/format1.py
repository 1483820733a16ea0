"""Finds format 1's rows in a PostgreSQL database, for `migration`."""

from collections.abc import AsyncIterator
from typing import Any

from ..migration import HOOKS_SUFFIX, Migration, OldRow
from ..remote import RemoteStore, space_of
from ..task_log import ONE_ROW_BYTES
from .links import Link
from .sql import FORMAT, INSTALL, LOCK_CATALOG, TABLES

_ROWS_PER_SCAN = 2000
# Under this name, the old log also marks a migration that has not finished.
_OLD_LOG = "a2a_format1_log"

# Without its routines, each write of a format 1 process that was only frozen fails.
_BEGIN = f"""
DO $begin$ DECLARE routine regprocedure; BEGIN
    PERFORM set_config('lock_timeout', '0', true), set_config('enable_seqscan', 'on', true);
    {LOCK_CATALOG};
    IF ({FORMAT}) = 1 THEN
        -- New tables are made in the first schema on the path, and the old ones may be in another.
        PERFORM set_config('search_path', relnamespace::regnamespace::text, true)
        FROM pg_class WHERE oid = 'a2a_format'::regclass;
        FOR routine IN
            SELECT oid FROM pg_proc
            WHERE starts_with(proname, 'a2a_commit_') AND pg_function_is_visible(oid)
        LOOP EXECUTE 'DROP FUNCTION ' || routine; END LOOP;
        ALTER TABLE a2a_log RENAME TO {_OLD_LOG};
        ALTER TABLE a2a_tasks ADD due bigint NOT NULL DEFAULT 0;
        ALTER TABLE a2a_claims ADD listing bytea;
        ALTER TABLE a2a_counts ADD space bytea, ADD owner bytea;
        UPDATE a2a_counts AS c SET (space, owner) = (
            SELECT space, owner FROM a2a_tasks WHERE listing = c.listing ORDER BY state LIMIT 1
        );
        DELETE FROM a2a_counts WHERE space IS NULL;
        DELETE FROM a2a_format;
        {TABLES}
    END IF;
END $begin$; {INSTALL}
"""
_SCAN = f"""
    SELECT space, id, length(task) + length(private) FROM a2a_tasks
    WHERE (id, space) > ($1, $2) AND (
        id LIKE '%{HOOKS_SUFFIX}' OR node <> '' OR length(private) > 0
        OR length(task) > {ONE_ROW_BYTES}
    ) ORDER BY id, space LIMIT {_ROWS_PER_SCAN}
"""


class PostgresMigration(Migration):
    def __init__(self, store: RemoteStore[Link]) -> None:
        super().__init__(store)
        self._remote = store

    async def _read(self, query: str, *arguments: Any) -> list[Any]:
        return await self._remote.run_slowly(lambda link: link.read(query, *arguments))

    async def _is_untouched(self) -> bool:
        return bool((await self._read(FORMAT))[0][0] == 1)

    async def _is_leased(self) -> bool:
        return bool(await self._read("SELECT 1 FROM a2a_leases WHERE expires > now()"))

    async def _begin(self) -> None:
        await self._remote.run_slowly(lambda link: link.run_script(_BEGIN))

    async def _is_under_way(self) -> bool:
        return await self._remote.run_slowly(lambda link: link.has_table(_OLD_LOG))

    async def _scan(self) -> AsyncIterator[list[OldRow]]:
        rows = await self._read(_SCAN, b"", b"")
        while rows:
            yield [OldRow(space.hex(), name.decode(), size) for space, name, size in rows]
            rows = await self._read(_SCAN, rows[-1][1], rows[-1][0])

    def _use_space(self, space: str | None) -> None:
        self._remote.space = space or space_of(self._remote.namespace)

    async def _old_log(self, task_id: str) -> list[bytes]:
        query = f"SELECT entry FROM {_OLD_LOG} WHERE task_id = $1 AND space = $2 ORDER BY position"
        rows = await self._read(query, task_id.encode(), bytes.fromhex(self._remote.space))
        return [entry for (entry,) in rows]

    async def _finish(self) -> None:
        script = f"DROP TABLE IF EXISTS {_OLD_LOG}, a2a_leases"
        await self._remote.run_slowly(lambda link: link.run_script(script))
