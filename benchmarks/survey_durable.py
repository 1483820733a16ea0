"""The survey's part on durable handlers and the queue."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from a2a_aio import Context, durable
from a2a_aio.testing import connect

from .timing import drained, timed

FILE = os.urandom(5_000_000)
RECORDS = [{"n": n, "tags": ["a", "é"]} for n in range(50_000)]
QUESTIONS = 300


def file() -> bytes:
    return FILE


RESULTS: dict[str, Callable[[], Any]] = {
    "5 MB of text": lambda: "soup " * 1_000_000,
    "5 MB of bytes": file,
    "50,000 JSON records": lambda: RECORDS,
}


async def chunks(count: int) -> AsyncIterator[str]:
    for number in range(count):
        yield f"soup {number}"


@durable
async def agent(ctx: Context) -> AsyncIterator[str]:
    job, _, argument = ctx.text.partition(" ")
    if job == "steps":
        for number in range(int(argument)):
            await ctx.step(f"step {number}", lambda: "soup")
    elif job == "together":
        names = (f"step {number}" for number in range(int(argument)))
        await asyncio.gather(*(ctx.step(name, lambda: "soup") for name in names))
    elif job == "result":
        await ctx.step("result", RESULTS[argument])
    elif job == "stream":
        async for chunk in ctx.step("stream", chunks, int(argument)):
            yield chunk
    elif job == "ask":
        for number in range(QUESTIONS):
            yield await ctx.step(f"step {number}", lambda: "soup " * 20)
            await ctx.ask(f"question {number}", "And?")
    yield "done"


async def survey(store: str) -> None:
    async with connect(agent, name="Durable", store=store) as client:
        for count in (10, 1_000):
            await timed(f"{count:,} steps in a row", partial(client.send, f"steps {count}"))
            await timed(f"{count:,} steps at once", partial(client.send, f"together {count}"))
        for label in RESULTS:
            await timed(f"a step that returns {label}", partial(client.send, f"result {label}"))
        await timed("a step that streams 10,000 chunks", partial(drained, client, "stream 10000"))
        turn = partial(client.conversation().send, "ask")
        await timed("the first answers to ctx.ask", turn)
        for _ in range(QUESTIONS - 10):
            await turn()
        await timed(f"answer {QUESTIONS} to ctx.ask", turn)
    async with connect(agent, name="Durable", store=store, concurrency=4) as client:

        async def rush(count: int) -> None:
            await asyncio.gather(*(client.send("steps 1") for _ in range(count)))

        for count in (20, 500):
            await timed(f"{count} sends at once, to concurrency=4", partial(rush, count), times=3)
