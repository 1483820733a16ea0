import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from aiohttp import web

from a2a_aio import A2AClient, A2AServer, Limits
from a2a_aio.testing import Clock


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
def any_url(request, tmp_path):
    if request.param in ("memory", "sqlite"):
        return {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/tasks.db"}[request.param]
    return request.getfixturevalue(request.param).fresh()


@pytest.fixture
def clock():
    return Clock(speed=5)


@pytest.fixture
async def node(serve, clock):
    """Starts a server, and gives its `url`, a `client`, its `tasks`, and a way to `stop` it."""
    async with AsyncExitStack() as stack:

        async def node(handler, grace=0, limits=None, **options):
            limits = Limits(shutdown_grace_seconds=grace, **(limits or {}))
            server = A2AServer(handler, name="Agent", limits=limits, clock=clock, **options)
            server.setup(app := web.Application())
            url = await serve(app)
            client = await stack.enter_async_context(A2AClient(url, timeout=20))
            return SimpleNamespace(
                url=url, client=client, tasks=server.tasks, stop=lambda: serve.stop(url)
            )

        yield node


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


async def ended(client, task_id):
    """The task, once its turn has ended."""
    async with asyncio.timeout(15):
        while (task := await client.get_task(task_id)).state.label in ("submitted", "working"):
            await asyncio.sleep(0.02)
    return task


async def shown_by(stream):
    """The text on a caller's screen, and how often it was rewritten."""
    screen, rewrites = "", 0
    async for event in stream:
        screen = stream.text if event.rewrites else screen + event.text
        rewrites += event.rewrites
    return screen, rewrites
