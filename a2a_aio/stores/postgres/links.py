"""Connections to PostgreSQL: straight to a server, or through a pooler such as PgBouncer.

A pooler may give each transaction another server connection, and shares those with other
applications. So through a pooler, in any mode, nothing outlasts its transaction: no setting, no
named statement and no LISTEN.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

if TYPE_CHECKING:
    _Connection = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection

# Plans are kept, and one made while a table was small would scan it once it is large.
# The timeouts end what a caller has given up on, and the session of a frozen listener, which
# would keep the server's notice queue from being trimmed.
_SETTINGS = """
    ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('jit', 'off'),
    ('plan_cache_mode', 'force_generic_plan'), ('default_transaction_isolation', 'read committed'),
    ('lock_timeout', '3s'), ('statement_timeout', '5min'), ('tcp_user_timeout', '60s'),
    ('idle_in_transaction_session_timeout', '5s'),
    ('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'))
"""

_OUR_NAME = re.compile(r"\ba2a_\w+")
_SCHEMAS = """
    SELECT relname::text, relnamespace::regnamespace::text FROM pg_class
    WHERE relname = ANY ($1::name[]) AND pg_table_is_visible(oid)
    UNION SELECT proname::text, pronamespace::regnamespace::text FROM pg_proc
    WHERE proname = ANY ($1::name[]) AND pg_function_is_visible(oid)
"""


class Link:
    """A session of our own, which keeps its settings and its prepared statements."""

    def __init__(self, connection: _Connection) -> None:
        self.connection = connection

    async def run_script(self, script: str) -> None:
        await self.connection.execute(script)

    async def read(self, query: str, *arguments: Any) -> list[asyncpg.Record]:
        return await self.connection.fetch(query, *arguments)

    async def write(self, call: str, *arguments: Any) -> Any:
        """Commits a `SELECT` of one function, and gives its value."""
        return await self.connection.fetchval(call, *arguments)

    async def has_table(self, name: str) -> bool:
        return bool(await self.connection.fetch(_SCHEMAS, [name]))


class PooledLink(Link):
    """Sends a statement's text with its arguments every time, still in one round trip."""

    def __init__(self, connection: _Connection, set_for_transaction: str) -> None:
        super().__init__(connection)
        self._set = set_for_transaction
        self._statements: dict[str, PreparedStatement[asyncpg.Record]] = {}
        self._is_read_committed: bool | None = None

    async def run_script(self, script: str) -> None:
        async with self._transaction():
            await self.connection.execute(script)

    async def read(self, query: str, *arguments: Any) -> list[asyncpg.Record]:
        # It is planned afresh for its arguments, and so needs none of the settings.
        return await (await self._statement(query)).fetch(*arguments)

    async def write(self, call: str, *arguments: Any) -> Any:
        if self._is_read_committed is None:
            [(level,)] = await self.read("SHOW default_transaction_isolation")
            self._is_read_committed = level == "read committed"
        # The condition is evaluated first, so the function and its commit have the settings.
        statement = await self._statement(
            f"{call} WHERE (SELECT count(s) FROM ({self._set}) s) > 0"
        )
        if self._is_read_committed:
            return await statement.fetchval(*arguments)
        # A statement cannot change the isolation level that it runs at.
        async with self._transaction():
            return await statement.fetchval(*arguments)

    async def has_table(self, name: str) -> bool:
        async with self._transaction():
            return await super().has_table(name)

    async def _statement(self, query: str) -> PreparedStatement[asyncpg.Record]:
        """Learns a statement's types, once.

        asyncpg takes several steps for that, and changes a setting between them, so they share a
        transaction. Names get their schemas, since they are looked up before a statement can set
        `search_path`.
        """
        if query not in self._statements:
            async with self._transaction("ROLLBACK"):
                found = await self.connection.fetch(_SCHEMAS, _OUR_NAME.findall(query))
                full_names = {name: f"{schema}.{name}" for name, schema in found}
                text = _OUR_NAME.sub(lambda name: full_names.get(name[0], name[0]), query)
                self._statements[query] = await self.connection.prepare(text)
        return self._statements[query]

    @asynccontextmanager
    async def _transaction(self, end: str = "COMMIT") -> AsyncIterator[None]:
        await self.connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._set}")
        try:
            yield
        except asyncpg.PostgresError:
            if not self.connection.is_closed():
                await self.connection.execute("ROLLBACK")
            raise
        await self.connection.execute(end)


class Connector:
    """Opens one store's links, and remembers whether its URL leads to a pooler."""

    def __init__(self, url: str, search_path: str | None) -> None:
        self._url = url
        self._is_pooled = False
        self._settings = _SETTINGS
        # A pooler refuses this among the options of a connection.
        if search_path is not None:
            text = f"convert_from(decode('{search_path.encode().hex()}', 'hex'), 'UTF8')"
            self._settings += f", ('search_path', {text})"

    async def open(self) -> Link:
        if not self._is_pooled:
            if link := await self._open_direct():
                return link
            self._is_pooled = True
        # With no cache, asyncpg leaves statements unnamed, and parses them at each use.
        connection = await asyncpg.connect(self._url, statement_cache_size=0)
        return PooledLink(connection, self._set(is_local=True))

    async def _open_direct(self) -> Link | None:
        connection = await asyncpg.connect(self._url, max_cached_statement_lifetime=0)
        # A pooler makes up the process id that it gives its client, and then nothing is set.
        is_direct = f"pg_backend_pid() = {connection.get_server_pid()}"
        link = None
        try:
            status = await connection.execute(f"{self._set(is_local=False)} WHERE {is_direct}")
            if status != "SELECT 0":
                link = Link(connection)
        finally:
            if link is None:
                connection.terminate()
        return link

    def _set(self, is_local: bool) -> str:
        rows = f"(VALUES {self._settings}) AS settings (name, value)"
        return f"SELECT set_config(name, value, {is_local}) FROM {rows}"
