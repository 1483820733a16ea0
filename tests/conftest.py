import os
from contextlib import AsyncExitStack, aclosing

import aiohttp
import pytest
from aiohttp import web

from a2a_aio import Limits, create_app
from tests.databases import Postgres, Redis
from tests.grpc_wire import Channels
from tests.wire import DIALECTS, GRPC, Peer


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """The default store lands in the test's own folder, whatever the developer's settings."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("A2A_")]:
        monkeypatch.delenv(name)


class Servers:
    """Starts apps as production does: aiohttp's test server would cancel handlers on hang-up."""

    def __init__(self):
        self.runners = {}

    async def __call__(
        self, target, *, port=0, handler_cancellation=False, shutdown_timeout=0.5, **options
    ):
        if not isinstance(target, web.Application):
            options.setdefault("limits", Limits(shutdown_grace_seconds=0))
            target = create_app(target, **options)
        runner = web.AppRunner(
            target, shutdown_timeout=shutdown_timeout, handler_cancellation=handler_cancellation
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        self.runners[url] = runner
        return url

    async def stop(self, url):
        await self.runners.pop(url).cleanup()


@pytest.fixture
async def serve():
    """`await serve(handler, **options)` or `await serve(app)` gives a base URL."""
    servers = Servers()
    yield servers
    async with AsyncExitStack() as stack:
        for url in servers.runners:
            stack.push_async_callback(servers.stop, url)


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


@pytest.fixture
async def grpc_dialect():
    async with aclosing(Channels()) as GRPC.channels:
        yield GRPC


@pytest.fixture(params=DIALECTS)
def dialect(request, grpc_dialect):
    return DIALECTS[request.param]


@pytest.fixture
def start(serve, http, dialect):
    """Like `serve`, but gives a raw caller of the agent, once in each dialect."""

    async def start(target, **options):
        return Peer(http, await serve(target, **dialect.options | options), dialect)

    return start


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "redis", "postgres"])
def durable_url(request, tmp_path):
    """An empty store of each durable kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/a2a-tasks.db"
    return request.getfixturevalue(request.param).fresh()
