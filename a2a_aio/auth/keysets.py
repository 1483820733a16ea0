"""The keys that a validator trusts: fixed, or a JWK set that it follows."""

import asyncio
import math
import os
from collections.abc import Callable
from time import monotonic
from typing import Any

from yarl import URL

from ..protocol.errors import A2AError, ParseError, TransportError, UsageError
from ..protocol.reading import parse
from .fetching import fetch_json, session_for
from .files import read_file
from .keys import Key, keys_in, logger
from .single_flight import SingleFlight

# How long a key that was withdrawn may still be trusted.
FRESH_SECONDS = 300.0
# The same while the set cannot be fetched.
OUTAGE_SECONDS = 3600.0
# Anyone can send an unknown key id, so those fetches are spaced, and so are failed ones.
REFETCH_SECONDS = 5.0


class KeySet:
    """One key, whatever id a token gives it."""

    def __init__(self, keys: list[Key]) -> None:
        # Replaced whole by each fetch, so that its identity says which keys verified a token.
        self.keys = keys
        self.fresh_until = math.inf

    async def matching(self, key_id: str | None) -> list[Key]:
        return self.keys

    async def close(self) -> None:
        pass


class FollowedKeySet(KeySet):
    def __init__(self, source: URL | str | os.PathLike[str]) -> None:
        super().__init__([])
        self._source = source
        self._fetch = SingleFlight(self._refresh)
        self.fresh_until = self._usable_until = self._next_try = self._next_guess = -math.inf
        self._problem = ""
        if not isinstance(source, URL):
            self._take(_from_file(source, keys_in))

    async def matching(self, key_id: str | None) -> list[Key]:
        now = monotonic()
        may_fetch = self._fetch.is_running or now >= self._next_try
        if now >= self._usable_until:
            if may_fetch:
                await self._fetch.result()
            if monotonic() >= self._usable_until:
                raise TransportError(f"the signing keys cannot be had: {self._problem}")
        elif now >= self.fresh_until and may_fetch and not self._problem:
            await self._fetch.result()
        elif not self._with_id(key_id):
            if self._fetch.is_running or (may_fetch and now >= self._next_guess):
                self._next_guess = now + REFETCH_SECONDS
                await self._fetch.result()
        elif now >= self.fresh_until and may_fetch:
            # During an outage, no request waits for the next try.
            self._fetch.start()
        return self._with_id(key_id)

    def _with_id(self, key_id: str | None) -> list[Key]:
        return [key for key in self.keys if key_id is None or key.id in (key_id, None)]

    def _take(self, keys: list[Key]) -> None:
        now = monotonic()
        self.keys, self._problem = keys, ""
        self.fresh_until, self._usable_until = now + FRESH_SECONDS, now + OUTAGE_SECONDS

    async def _refresh(self) -> None:
        source = self._source
        try:
            if isinstance(source, URL):
                self._take(await _from_url(source))
            else:
                self._take(await asyncio.to_thread(_from_file, source, _keys_left))
        except A2AError as error:
            self._problem, self._next_try = str(error), monotonic() + REFETCH_SECONDS
            logger.warning("The signing keys could not be refreshed: %s", error)

    async def close(self) -> None:
        await self._fetch.stop()


def _keys_left(jwks: Any) -> list[Key]:
    """An empty set is no outage: its owner has withdrawn every key."""
    return [] if isinstance(jwks, dict) and jwks.get("keys") == [] else keys_in(jwks)


def _from_file(path: str | os.PathLike[str], read_keys: Callable[[Any], list[Key]]) -> list[Key]:
    json = read_file(path)
    try:
        return read_keys(parse(json))
    except (ParseError, UsageError) as error:
        raise UsageError(f"{os.fspath(path)}: {error}") from error


async def _from_url(url: URL) -> list[Key]:
    async with session_for(url) as session:
        status, json = await fetch_json(session, url)
    if status != 200:
        raise TransportError(f"the JWKS URL answered HTTP {status}")
    return _keys_left(json)
