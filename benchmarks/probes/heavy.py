"""An agent for large files and long tasks. The message's text says what it does."""

import asyncio
import os
from collections.abc import AsyncIterator
from time import perf_counter
from typing import Any

from a2a_aio import Context, InputRequired, create_app

from .hosting import serve_aiohttp


async def _longest_hold(ctx: Context) -> float:
    """In milliseconds, while the conversation is read."""
    reading, longest, last = asyncio.create_task(ctx.conversation()), 0.0, perf_counter()
    while not reading.done():
        await asyncio.sleep(0)
        longest, last = max(longest, perf_counter() - last), perf_counter()
    await reading
    return longest * 1000


async def heavy(ctx: Context) -> AsyncIterator[Any]:
    verb, _, argument = ctx.text.partition(" ")
    if verb == "weigh":
        yield str(sum(len(part.raw or b"") for part in ctx.files))
    elif verb == "file":
        yield os.urandom(int(argument))
    elif verb == "rows":
        for number in range(int(argument)):
            yield {"row": number}
        raise InputRequired("More?")
    elif verb == "recall":
        yield str(await _longest_hold(ctx))


if __name__ == "__main__":
    serve_aiohttp(create_app(heavy, name="Heavy"))
