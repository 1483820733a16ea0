"""A store in a PostgreSQL database. Each call is one statement, and NOTIFY carries notices.

No transaction spans two round trips, so a process that freezes holds no lock.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import asyncpg

from .postgres_sql import COMMIT, FORMAT, INSTALL, READS, SESSION
from .remote import QUIET_SECONDS, RemoteStore
from .rows import APPEND, CLAIM, PURGE, SAVE, Row

if TYPE_CHECKING:
    _Link = asyncpg.Connection[asyncpg.Record]
else:
    _Link = asyncpg.Connection

# NOTIFY takes under 8,000 bytes, which include the sender's name.
_NAMES_BYTES = 7900
# Every commit locks rows in this order, and then by name, so no two can deadlock. Writes to one
# name keep their order, and writes to different names cannot tell.
_LOCK_ORDER = {SAVE: 0, APPEND: 0, CLAIM: 1, PURGE: 3}
_OWN_ROWS = 2


class PostgresStore(RemoteStore[_Link]):
    _driver_errors = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

    def __init__(self, namespace: str, url: str) -> None:
        super().__init__(namespace, url)
        self._key = bytes.fromhex(self._space)
        self._channel = f"a2a_{self._space}"

    async def _open_link(self) -> _Link:
        link = await asyncpg.connect(self._url, max_cached_statement_lifetime=0)
        try:
            await link.execute(SESSION)
        except BaseException:
            link.terminate()
            raise
        return link

    def _is_open(self, link: _Link) -> bool:
        return not link.is_closed()

    def _cut(self, link: _Link) -> None:
        link.terminate()

    async def _prepare(self, link: _Link) -> None:
        with suppress(asyncpg.UndefinedTableError):
            self._check_format(await link.fetchval(FORMAT), "it")
        await link.execute(INSTALL)

    async def _listen(self, link: _Link, answered: Callable[[], None]) -> None:
        lost = asyncio.Event()
        link.add_termination_listener(lambda _: lost.set())
        await link.add_listener(self._channel, lambda *message: self._hear(str(message[-1])))
        self._notice(None)
        while True:
            answered()
            with suppress(TimeoutError):
                async with asyncio.timeout(QUIET_SECONDS):
                    await lost.wait()
            await link.execute("SELECT")

    async def _apply(self, link: _Link, rows: list[Row], changed: list[str]) -> list[bool]:
        places = [(_LOCK_ORDER.get(row.kind, _OWN_ROWS), row.name) for row in rows]
        order = sorted(range(len(rows)), key=places.__getitem__)
        applied = await link.fetchval(
            COMMIT, self._key, [rows[at] for at in order], self._channel, self._notices(changed)
        )
        return [outcome for _, outcome in sorted(zip(order, applied, strict=True))]

    def _notices(self, names: list[str]) -> list[str]:
        if not names:
            return []
        step = _NAMES_BYTES // (max(len(name.encode()) for name in names) + 1)
        return [self._notice_of(names[at : at + step]) for at in range(0, len(names), step)]

    async def _ask(
        self, link: _Link, query: str, most: int, arguments: Sequence[Any]
    ) -> Sequence[Any] | int:
        rows = await link.fetch(READS[query], self._key, most, *arguments)
        if rows and rows[0][0] > most:
            return int(rows[0][0])
        return [row[1:] for row in rows]
