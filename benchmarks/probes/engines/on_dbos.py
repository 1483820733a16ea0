"""Steps on DBOS, in a synced SQLite file."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing

from aiohttp import web
from dbos import DBOS

from ..hosting import serve_aiohttp
from . import load_app


@DBOS.step()
async def add_one(number: int) -> int:
    return number + 1


@DBOS.workflow()
async def run_task(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await add_one(number)
    return number


async def launched(app: web.Application) -> AsyncIterator[None]:
    # The faster journal, and the one that ours uses. A file keeps this setting.
    with closing(sqlite3.connect("dbos.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    DBOS(config={"name": "probe", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})
    DBOS.launch()
    yield


if __name__ == "__main__":
    app = load_app(run_task)
    app.cleanup_ctx.append(launched)
    serve_aiohttp(app)
