"""A store on one Redis server. Each call is one script, and a stream carries change notices."""

import asyncio
import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from hiredis import pack_command
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, RedisError, ResponseError

from ..._util.clock import Clock
from ...protocol.errors import UsageError
from ..migration import has_old_private
from ..records import FORMAT_VERSION, Record
from ..remote import QUIET_SECONDS, RemoteStore
from ..rows import Row
from .format1 import RedisMigration
from .scripts import COMMIT, FORMAT_KEY, READ

_DIGESTS = {script: hashlib.sha1(script.encode()).hexdigest() for script in (COMMIT, READ)}
# Each is a name in INFO or CONFIG GET, its safe value there, and the line for redis.conf.
_DURABLE_SETTINGS = (
    (b"aof_enabled", b"1", "appendonly yes"),
    (b"appendfsync", b"always", "appendfsync always"),
    (b"no-appendfsync-on-rewrite", b"no", "no-appendfsync-on-rewrite no"),
    (b"maxmemory_policy", b"noeviction", "maxmemory-policy noeviction"),
)


class _Link(NamedTuple):
    connection: AbstractConnection
    # redis-py shows neither, and has no way to drop what a frozen server has not taken.
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def call(self, *command: Any) -> Any:
        # redis-py would first convert each argument in Python, and a commit has thousands.
        await self.connection.send_packed_command(pack_command(command), check_health=False)
        return await self.connection.read_response()


class RedisStore(RemoteStore[_Link]):
    _driver_errors = (RedisError,)

    def __init__(self, namespace: str, clock: Clock, url: str) -> None:
        super().__init__(namespace, clock, url)
        # redis-py would quietly take database 0.
        if not re.fullmatch(r"\w+://[^/]*(/\d*)?", self._place):
            raise UsageError(f"in {self._place}, the database must be a number, such as /0")

    @property
    def _prefix(self) -> str:
        return f"a2a:{self.space}:"

    def _migration(self) -> RedisMigration:
        return RedisMigration(self)

    async def _load(
        self, task_ids: Sequence[str], kinds: int, after: int, most: int
    ) -> list[Record] | int:
        """Redis cannot shut out a format 1 process that was frozen through the migration."""
        while True:
            found = await super()._load(task_ids, kinds, after, most)
            heads = () if isinstance(found, int) else (record.head for record in found)
            if not (old := next(filter(has_old_private, heads), None)):
                return found
            await self._migration().rewrite(old)

    async def _open_link(self) -> _Link:
        pool = ConnectionPool.from_url(self._url)
        # Set afterwards, since the URL's options would win over arguments.
        pool.connection_kwargs.update(
            socket_timeout=None, retry=Retry(NoBackoff(), 0), protocol=2, decode_responses=False
        )
        connection: Any = pool.connection_class(**pool.connection_kwargs)
        await connection.connect()
        return _Link(connection, connection._reader, connection._writer)

    def _is_alive(self, link: _Link) -> bool:
        return not (link.reader.at_eof() or link.writer.is_closing())

    def _cut(self, link: _Link) -> None:
        link.writer.transport.abort()
        link.connection._close()  # type: ignore[no-untyped-call]

    async def _prepare(self, link: _Link) -> None:
        # Read first, so that a full server can still be opened, read and purged.
        self._check_format(found := int(await link.call("GET", FORMAT_KEY) or 0))
        if not found:
            await link.call("SET", FORMAT_KEY, FORMAT_VERSION, "NX")

    async def _settings_to_fix(self, link: _Link) -> list[str]:
        # Hosted servers often refuse one or both.
        info, config = b"", []
        with suppress(ResponseError):
            info = await link.call("INFO")
        with suppress(ResponseError):
            config = await link.call("CONFIG", "GET", "*appendfsync*")
        facts = dict(line.partition(b":")[::2] for line in info.splitlines())
        facts.update(zip(config[::2], config[1::2], strict=True))
        if facts.get(b"maxmemory") == b"0":
            # With no limit, nothing is evicted.
            facts.pop(b"maxmemory_policy", None)
        return [
            f"`{setting}`"
            for name, safe, setting in _DURABLE_SETTINGS
            if facts.get(name, safe) != safe
        ]

    async def _listen(self, link: _Link, answered: Callable[[], None]) -> None:
        stream, wait = self._prefix + "notices", round(self.clock.real(QUIET_SECONDS) * 1000)
        newest = await link.call("XREVRANGE", stream, "+", "-", "COUNT", 1)
        last = newest[0][0] if newest else b"0"
        self._notice(None)
        while True:
            answered()
            reply = await link.call("XREAD", "COUNT", 500, "BLOCK", wait, "STREAMS", stream, last)
            for number, (_, previous, _, notice) in reply[0][1] if reply else ():
                if previous != last:
                    # The stream was trimmed past this reader.
                    self._notice(None)
                last = number
                self._hear(notice.decode())

    async def _run(self, link: _Link, script: str, *arguments: Any) -> Any:
        try:
            return await link.call("EVALSHA", _DIGESTS[script], 0, self._prefix, *arguments)
        except NoScriptError:
            # Nothing has run. Redis forgets its scripts when it restarts.
            return await link.call("EVAL", script, 0, self._prefix, *arguments)

    async def _apply(self, link: _Link, rows: list[Row], changed: list[str]) -> list[bool]:
        notice = self._notice_of(changed) if changed else ""
        return list(map(bool, await self._run(link, COMMIT, notice, *chain.from_iterable(rows))))

    async def _ask(
        self, link: _Link, query: str, most: int, arguments: Sequence[Any]
    ) -> Sequence[Any] | int:
        # A tuple of states goes as a byte for each, and a list of ids as the last arguments.
        flat = [bytes(each) if type(each) is tuple else each for each in arguments]
        if flat and type(flat[-1]) is list:
            flat[-1:] = flat[-1]
        answer: Sequence[Any] | int = await self._run(link, READ, query, most, *flat)
        return answer
