import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web

from a2a_aio import InputRequired, Message, PushNotifications, PushReceiver, TaskFailed
from a2a_aio.protocol.lifecycle import CLOSING
from tests.interop.sdk_agent import WORDS


async def _words(text):
    for word in WORDS if text == "count" else ["Echo: ", text]:
        yield word
        # On a busy machine, one long sleep could end before the heartbeat had its turn in the loop.
        for _ in range(1 if text == "count" else 8):
            await asyncio.sleep(0.01)


async def our_agent(ctx):
    """Does what the agent in `sdk_agent` does, slowly enough for heartbeats to fire."""
    match ctx.text:
        case "hello":
            return Message.agent("hi")
        case "fail":
            raise TaskFailed("no gas")
        case "wait":
            await asyncio.Event().wait()
        case "ask":
            raise InputRequired("For how many?")
        case "mirror":
            return Message.agent(*ctx.message.parts)
    return _words(ctx.text)


@pytest.fixture(params=["JSONRPC 1.0", "JSONRPC 0.3", "HTTP+JSON 1.0"])
def offer(request):
    return request.param


@pytest.fixture
def binding(offer):
    return offer.split()[0]


@pytest.fixture
def version(offer):
    return offer.split()[1]


@pytest.fixture
async def webhook(serve):
    """A receiver's `config`, and `closed()`, which gives its events once one has ended a turn."""
    events, ended = [], asyncio.Event()

    async def note(event):
        events.append(event)
        if hasattr(event, "status") and event.status.state in CLOSING:
            ended.set()

    async def closed():
        await asyncio.wait_for(ended.wait(), 10)
        return events

    receiver, app = PushReceiver(note, token="for-the-webhook"), web.Application()
    app.router.add_post("/hook", receiver.handle)
    return SimpleNamespace(config=receiver.config(await serve(app) + "/hook"), closed=closed)


@pytest.fixture
async def our_url(serve):
    push = PushNotifications(allow_hosts=["127.0.0.1"])
    return await serve(our_agent, name="Ours", heartbeat_interval=0.02, push=push, grpc_port=0)
