"""Times what users call, on small and large inputs: `python -m benchmarks.survey [STORE_URL]`.

These are wall times with client and server in one process. They find gaps; the goals judge them.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import uvloop
from aiohttp import web
from aiohttp.test_utils import TestServer

from a2a_aio import (
    A2AClient,
    A2AServer,
    Context,
    InputRequired,
    Part,
    PushNotifications,
    PushReceiver,
    TaskState,
)
from a2a_aio.bench import WrongAnswer

from . import survey_durable, survey_skills
from .servers import ON_DISK
from .timing import drained, timed

DIALECTS = {
    "JSON-RPC 1.0": {},
    "REST": {"binding": "HTTP+JSON"},
    "JSON-RPC 0.3": {"version": "0.3"},
    "gRPC": {"binding": "GRPC"},
}
CONTENTS = {
    "a short text": Part(text="Hello"),
    "5 MB of ASCII text": Part(text="soup " * 1_000_000),
    "5 MB of non-ASCII text": Part(text="суп 汤 🍲 " * 312_500),
    "a 10 MB file": Part(raw=os.urandom(10_000_000), media_type="application/pdf"),
    "50,000 JSON records": Part(data=[{"n": n, "tags": ["a", "é"]} for n in range(50_000)]),
}
TURNS = 1_000


async def agent(ctx: Context) -> AsyncIterator[Any]:
    mode = ctx.metadata.get("mode")
    if mode == "recall":
        yield str(len(await ctx.conversation()))
    elif mode == "chunks":
        for number in range(10_000):
            yield f"{ctx.text}{number}"
    else:
        yield ctx.message.parts[0]
    if mode == "ask":
        raise InputRequired("And?")


async def contents(name: str, client: A2AClient) -> None:
    for label, part in CONTENTS.items():
        sent = await timed(f"{name}: send {label}", partial(client.send, part))
        streamed = await timed(f"{name}: stream {label}", partial(drained, client, part))
        got = await timed(f"{name}: get {label}", partial(client.get_task, sent.id))
        for task in (sent, streamed, got):
            if task.artifacts[0].parts != [part]:
                raise WrongAnswer(f"{label} did not come back as it was sent")
    for text in ("soup ", "汤🍲\u2028"):
        chunks = partial(drained, client, text, metadata={"mode": "chunks"})
        await timed(f"{name}: stream 10,000 chunks of {text!r}", chunks)


async def long_conversations(client: A2AClient) -> None:
    for mode, label in (("ask", "one task"), ("recall", "a context that the handler reads")):
        turn = partial(client.conversation().send, "One more " * 20, metadata={"mode": mode})
        await timed(f"the first turns of {label}", turn)
        for _ in range(TURNS - 10):
            await turn()
        await timed(f"turn {TURNS:,} of {label}", turn)


async def webhooks(client: A2AClient) -> None:
    closed: asyncio.Queue[None] = asyncio.Queue()

    async def hear(event: Any) -> None:
        if hasattr(event, "status") and event.status.state.is_final:
            closed.put_nowait(None)

    receiver, app = PushReceiver(hear, token="survey"), web.Application()
    app.router.add_post("/", receiver.handle)
    async with TestServer(app) as server:

        async def pushed(mode: str) -> None:
            config = receiver.config(str(server.make_url("/")))
            await client.send("soup ", push=config, metadata={"mode": mode})
            await closed.get()

        await timed("a send, until its webhook hears the end", partial(pushed, "echo"))
        await timed("10,000 chunks, until their webhook hears the end", partial(pushed, "chunks"))


async def operators_view(server: A2AServer) -> None:
    async def every_task() -> list[Any]:
        return [entry async for entry in server.tasks.list()]

    entries = await timed("an operator lists every task, some of them large", every_task)
    paused = next(entry for entry in entries if entry.task.state is TaskState.INPUT_REQUIRED)
    await timed(f"the timeline of {TURNS:,} turns", partial(server.tasks.get, paused.task.id))


async def starts() -> None:
    for label, arguments in (
        ("python itself", ["-c", "pass"]),
        ("import aiohttp.web", ["-c", "import aiohttp.web"]),
        ("import a2a_aio", ["-c", "import a2a_aio"]),
        ("from a2a_aio import create_app", ["-c", "from a2a_aio import create_app"]),
        ("from a2a_aio import A2AClient", ["-c", "from a2a_aio import A2AClient"]),
        ("a2a-aio --help", ["-m", "a2a_aio", "--help"]),
    ):
        run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
        await timed(label, partial(asyncio.to_thread, run))


async def main(store: str) -> None:
    ours = A2AServer(agent, store=store, push=PushNotifications(["127.0.0.1"]), grpc_port=0)
    ours.setup(app := web.Application())
    async with TestServer(app) as server:
        url = str(server.make_url("/"))
        for name, pins in DIALECTS.items():
            async with A2AClient(url, **pins) as client:
                await contents(name, client)
        async with A2AClient(url) as client:
            await long_conversations(client)
            await webhooks(client)
        await operators_view(ours)
    await survey_durable.survey(store)
    await survey_skills.survey(store)
    await starts()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=ON_DISK) as folder:
        uvloop.run(main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/tasks.db"))
