"""A store in a PostgreSQL database. Each call is one statement, and NOTIFY carries notices.

So a process that freezes holds no lock. `links` has the one exception, for poolers.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import asyncpg

from ..._util.clock import Clock
from .. import rows as kinds
from ..remote import QUIET_SECONDS, RemoteStore
from ..rows import Row
from .format1 import PostgresMigration
from .links import Connector, Link, PooledLink
from .sql import COMMIT, FORMAT, INSTALL, MARKS, READS

# NOTIFY takes under 8,000 bytes, which include the sender's name.
_NAMES_BYTES = 7900
# Every commit locks rows in this order, and then by name, so no two can deadlock. Writes to one
# name keep their order, and writes to different names cannot tell.
_LOCK_ORDER = {
    **dict.fromkeys((kinds.CLAIM, kinds.UNCLAIM), 1),
    **dict.fromkeys((kinds.MAIL, kinds.DELETE_MAIL, kinds.RENEW, kinds.ENROLL), 2),
    **dict.fromkeys((kinds.RELEASE, kinds.PURGE, kinds.DELETE_CLAIMS), 3),
}
# All other rows belong to a task, and lock its head.
_TASKS = 0
_POLL_SECONDS = 0.1


class PostgresStore(RemoteStore[Link]):
    _driver_errors = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

    def __init__(self, namespace: str, clock: Clock, url: str) -> None:
        super().__init__(namespace, clock, url)
        self._channel = f"a2a_{self.space}"
        search_path = self._take_option("search_path")
        self._connector = Connector(self._url, search_path)

    @property
    def _key(self) -> bytes:
        return bytes.fromhex(self.space)

    def _migration(self) -> PostgresMigration:
        return PostgresMigration(self)

    async def _open_link(self) -> Link:
        return await self._connector.open()

    def _is_alive(self, link: Link) -> bool:
        return not link.connection.is_closed()

    def _cut(self, link: Link) -> None:
        link.connection.terminate()

    async def _settings_to_fix(self, link: Link) -> list[str]:
        [(fsync,)] = await link.read("SHOW fsync")
        return [] if fsync == "on" else ["`fsync = on`"]

    async def _prepare(self, link: Link) -> None:
        found = 0
        with suppress(asyncpg.UndefinedTableError):
            [(found,)] = await link.read(FORMAT)
        self._check_format(found)
        if found != 1:
            await link.run_script(INSTALL)

    async def _listen(self, link: Link, answered: Callable[[], None]) -> None:
        if isinstance(link, PooledLink):
            return await self._poll(link, answered)
        lost, connection = asyncio.Event(), link.connection
        connection.add_termination_listener(lambda _: lost.set())
        await connection.add_listener(self._channel, lambda *message: self._hear(str(message[-1])))
        self._notice(None)
        while True:
            answered()
            with suppress(TimeoutError):
                async with asyncio.timeout(self.clock.real(QUIET_SECONDS)):
                    await lost.wait()
            await connection.execute("SELECT")

    async def _poll(self, link: Link, answered: Callable[[], None]) -> None:
        """Stands in for LISTEN, which needs a session: one query covers all that is watched."""
        marks: dict[bytes, str] = {}
        while True:
            rows = await link.read(MARKS, self._key, [name.encode() for name in self._watchers])
            answered()
            before, marks = marks, {row[0]: row[1] for row in rows}
            self._notice([name.decode() for name in marks if marks[name] != before.get(name)])
            await asyncio.sleep(_POLL_SECONDS)

    async def _apply(self, link: Link, rows: list[Row], changed: list[str]) -> list[bool]:
        places = [(_LOCK_ORDER.get(row.kind, _TASKS), row.name) for row in rows]
        order = sorted(range(len(rows)), key=places.__getitem__)
        applied = await link.write(
            COMMIT, self._key, [rows[at] for at in order], self._channel, self._notices(changed)
        )
        has_due = applied.pop()
        firsts = (at for at in order if rows[at].kind >= kinds.SAVE)
        return [*(outcome for _, outcome in sorted(zip(firsts, applied, strict=True))), has_due]

    def _notices(self, names: list[str]) -> list[str]:
        if not names:
            return []
        step = _NAMES_BYTES // (max(len(name.encode()) for name in names) + 1)
        return [self._notice_of(names[at : at + step]) for at in range(0, len(names), step)]

    async def _ask(
        self, link: Link, query: str, most: int, arguments: Sequence[Any]
    ) -> Sequence[Any] | int:
        rows = await link.read(READS[query], self._key, most, *arguments)
        if rows and rows[0][0] > most:
            return int(rows[0][0])
        return [row[1:] for row in rows]
