"""Steps on LangGraph's functional API, in a synced SQLite file."""

from collections.abc import AsyncIterator
from uuid import uuid4

from aiohttp import web
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task

from ..hosting import serve_aiohttp
from . import load_app


@task
async def add_one(number: int) -> int:
    return number + 1


@entrypoint()
async def workflow(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await add_one(number)
    return number


async def run_task(steps: int) -> int:
    config = {"configurable": {"thread_id": uuid4().hex}}
    number: int = await workflow.ainvoke(steps, config, durability="sync")
    return number


async def saved(app: web.Application) -> AsyncIterator[None]:
    async with AsyncSqliteSaver.from_conn_string("langgraph.db") as workflow.checkpointer:
        yield


if __name__ == "__main__":
    app = load_app(run_task)
    app.cleanup_ctx.append(saved)
    serve_aiohttp(app)
