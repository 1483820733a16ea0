import asyncio

import pytest

from a2a_aio import InputRequired, Message, TaskFailed
from tests.interop.sdk_agent import WORDS, sdk_agent


async def _words(text):
    for word in WORDS if text == "count" else ["Echo: ", text]:
        yield word
        await asyncio.sleep(0.01 if text == "count" else 0.08)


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


@pytest.fixture(params=["1.0", "0.3"])
def version(request):
    return request.param


@pytest.fixture
async def our_url(serve):
    return (await serve(our_agent, name="Ours", heartbeat_interval=0.02)).rstrip("/")


@pytest.fixture
async def sdk_url(version):
    async with sdk_agent(version) as url:
        yield url
