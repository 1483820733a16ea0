import json
from contextlib import AsyncExitStack, aclosing

import pytest
from aiohttp import web
from yarl import URL

from a2a_aio import A2AClient, Limits, create_app
from a2a_aio.client.endpoints import Pins
from a2a_aio.ui.page import Page
from a2a_aio.ui.remote_agent import RemoteAgent
from a2a_aio.ui.served_agent import add_pages


@pytest.fixture
def served(serve):
    """As `serve --ui`. Gives the page's address."""

    async def served(target, port=0, **options):
        if not isinstance(target, web.Application):
            options = {"name": "Kitchen", "limits": Limits(shutdown_grace_seconds=0)} | options
            target = create_app(target, **options)
        add_pages(target)
        return await serve(target, port=port) + "/ui/"

    return served


@pytest.fixture
async def opened(serve):
    """As `a2a-aio ui URL`. Gives the page's address."""
    async with AsyncExitStack() as stack:

        async def opened(url, **options):
            client = A2AClient(url, **options)
            agent, app = RemoteAgent(client, client._connection.http, Pins()), web.Application()
            await stack.enter_async_context(aclosing(agent))
            Page(agent).setup(app, "")
            address = await serve(app)
            stack.push_async_callback(serve.stop, address)
            return f"{address}/" + (f"#{agent.secret}" if agent.secret else "")

        yield opened


@pytest.fixture
def post(http):
    """Calls the backend as the script does. Gives the status and the lines."""

    async def post(page, name, body=None, headers=None):
        page = URL(page)
        own = {"Origin": str(page.origin()), "X-Page-Secret": page.fragment}
        sent = {name: value for name, value in (own | (headers or {})).items() if value}
        data = body if isinstance(body, bytes) else json.dumps(body or {})
        async with http.post(page / "api" / name, data=data, headers=sent) as response:
            lines = (await response.read()).splitlines()
            return response.status, [json.loads(line) for line in lines if line]

    return post
