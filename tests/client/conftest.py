import ssl
from contextlib import AsyncExitStack

import aiohttp
import pytest
import trustme

from a2a_aio import A2AClient
from a2a_aio.testing import Clock
from tests.client.scripted import Scripted, ScriptedRest
from tests.client.scripted_grpc import ScriptedGrpc


@pytest.fixture
async def new_peer(serve):
    async def start(kind=Scripted):
        peer = kind()
        if kind is ScriptedGrpc:
            await peer.server.start()
            stack.push_async_callback(peer.server.stop, None)
        peer.url = (await serve(peer.app)).rstrip("/")
        return peer

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture(params=[Scripted, ScriptedRest, ScriptedGrpc], ids=["jsonrpc", "rest", "grpc"])
async def peer(request, new_peer):
    return await new_peer(request.param)


@pytest.fixture
async def client(peer):
    async with A2AClient(peer.url, timeout=10, retries=0, clock=Clock(speed=100)) as client:
        yield client


@pytest.fixture
async def tls(aiohttp_server):
    """Serves an app over HTTPS, and gives its URL and a session that trusts it."""
    authority = trustme.CA()
    server_side = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server_side)
    client_side = ssl.create_default_context()
    authority.configure_trust(client_side)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=client_side)) as session:

        async def start(app):
            server = await aiohttp_server(app, ssl=server_side)
            return f"https://127.0.0.1:{server.port}", session

        yield start
