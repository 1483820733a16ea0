"""Where tasks are kept: one contract, and a backend for each kind of store URL."""

import os

from .._util.clock import Clock
from .._util.extras import extra
from ..protocol.errors import UsageError
from .base import Store
from .memory import MemoryStore
from .sqlite.store import SQLiteStore

__all__ = ["Store", "store_for"]

DEFAULT_URL = "sqlite:///a2a-tasks.db"


def _chosen(url: str | None) -> str:
    return (url or os.environ.get("A2A_STORE") or DEFAULT_URL).strip()


def is_in_memory(url: str | None) -> bool:
    return _chosen(url).startswith("memory://")


def store_for(url: str | None, namespace: str, clock: Clock | None = None) -> Store:
    """The unopened store at `url`, at `$A2A_STORE`, or in the working directory."""
    url = _chosen(url)
    clock = clock or Clock()
    scheme, separator, place = url.partition("://")
    if scheme == "memory" and separator:
        return MemoryStore(namespace, clock)
    if scheme == "sqlite" and place.startswith("/") and place[1:] not in ("", ":memory:"):
        return SQLiteStore(namespace, clock, place[1:])
    if scheme in ("redis", "rediss") and separator:
        with extra("redis"):
            from .redis.store import RedisStore
        return RedisStore(namespace, clock, url)
    if scheme in ("postgresql", "postgres") and separator:
        with extra("postgres"):
            from .postgres.store import PostgresStore
        return PostgresStore(namespace, clock, url)
    # The rest of the URL is left out, since it may hold a password.
    given = f"{scheme}://..." if separator else url.rpartition("@")[2].partition("password")[0]
    raise UsageError(
        f"{given!r} is not a store URL; use sqlite:///relative.db, sqlite:////absolute.db, "
        "redis://host, postgresql://user@host/database or memory://"
    )
