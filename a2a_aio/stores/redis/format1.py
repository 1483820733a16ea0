"""Finds format 1's keys on a Redis server, for `migration`."""

from collections.abc import AsyncIterator
from typing import Any

from ..migration import HOOKS_SUFFIX, Migration, OldRow
from ..records import FORMAT_VERSION
from ..remote import RemoteStore, space_of
from ..task_log import ONE_ROW_BYTES
from .scripts import FORMAT_KEY

_UNDER_WAY_KEY = "a2a:migrating"
_KEYS_PER_SCAN = 5000
# `a2a:`, a space and a colon.
_PREFIX = "a2a:" + "?" * 32 + ":"

_BEGIN = f"""
if redis.call('GET', '{FORMAT_KEY}') == '1' then
    redis.call('MSET', '{FORMAT_KEY}', {FORMAT_VERSION}, '{_UNDER_WAY_KEY}', 1)
end
"""
# Notes the owner of each of these tasks, and gives those that may need rewriting.
_SIFT = f"""
local found = {{}}
for _, key in ipairs(KEYS) do
    local owner, node = unpack(redis.call('HMGET', key, 'owner', 'node'))
    if owner then
        redis.call('SADD', string.sub(key, 1, {len(_PREFIX)}) .. 'owners', owner)
        local private = redis.call('HSTRLEN', key, 'private')
        local task = redis.call('HSTRLEN', key, 'task')
        local is_hooks = string.sub(key, -{len(HOOKS_SUFFIX)}) == '{HOOKS_SUFFIX}'
        if is_hooks or node ~= '' or private > 0 or task > {ONE_ROW_BYTES} then
            found[#found + 1] = {{key, private + task}}
        end
    end
end
return found
"""


class RedisMigration(Migration):
    def __init__(self, store: RemoteStore[Any]) -> None:
        super().__init__(store)
        self._remote = store

    async def _call(self, *command: Any) -> Any:
        return await self._remote.run_slowly(lambda link: link.call(*command))

    async def _keys(self, pattern: str) -> AsyncIterator[list[bytes]]:
        cursor = b""
        while cursor != b"0":
            options = ("MATCH", _PREFIX + pattern, "COUNT", _KEYS_PER_SCAN)
            cursor, keys = await self._call("SCAN", cursor or 0, *options)
            if keys:
                yield keys

    async def _is_untouched(self) -> bool:
        return bool(await self._call("GET", FORMAT_KEY) == b"1")

    async def _is_leased(self) -> bool:
        return any([keys async for keys in self._keys("lease:*")])

    async def _begin(self) -> None:
        await self._call("EVAL", _BEGIN, 0)

    async def _is_under_way(self) -> bool:
        return bool(await self._call("EXISTS", _UNDER_WAY_KEY))

    async def _scan(self) -> AsyncIterator[list[OldRow]]:
        async for keys in self._keys("task:*"):
            found = await self._call("EVAL", _SIFT, len(keys), *keys)
            parts = ((key.decode().split(":", 3), size) for key, size in found)
            yield [OldRow(space, name, size) for (_, space, _, name), size in parts]

    def _use_space(self, space: str | None) -> None:
        self._remote.space = space or space_of(self._remote.namespace)

    async def _old_log(self, task_id: str) -> list[bytes]:
        return list(await self._call("LRANGE", f"a2a:{self._remote.space}:log:{task_id}", 0, -1))

    async def _finish(self) -> None:
        for pattern in ("log:*", "running:*", "nodes"):
            async for keys in self._keys(pattern):
                await self._call("UNLINK", *keys)
        await self._call("DEL", _UNDER_WAY_KEY)
