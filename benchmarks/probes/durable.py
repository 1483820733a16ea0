"""The probe as a durable handler. Beside those of `script`, it knows three messages:

- `steps COUNT` adds one to a number that many times, each in a step.
- `sleep UNTIL` sleeps until that time of day, and notes how late it was.
- `lateness` answers how many tasks have woken, and how late the last was, in seconds.
"""

import time
from collections.abc import AsyncIterator

from a2a_aio import Context, create_app, durable

from . import script
from .hosting import serve_aiohttp

_lateness: list[float] = []


async def add_one(number: int) -> int:
    return number + 1


@durable
async def probe(ctx: Context) -> str | AsyncIterator[str]:
    """Echoes, streams numbered chunks, takes steps or sleeps."""
    text = ctx.text
    if text.startswith("steps "):
        number = 0
        for step in range(int(text.split()[1])):
            number = await ctx.step(f"add {step}", add_one, number)
        return str(number)
    if text.startswith("sleep "):
        until = float(text.split()[1])
        await ctx.sleep("sleep", until - time.time())
        _lateness.append(time.time() - until)
    if text == "lateness":
        return f"{len(_lateness)} {max(_lateness, default=0)}"
    return script.chunks(text) if script.asks_for_chunks(text) else script.echo(text)


if __name__ == "__main__":
    serve_aiohttp(create_app(probe, name="Probe"))
