"""The probe on a2a-aio with its defaults, so on a synced SQLite file in the working directory."""

from __future__ import annotations

from collections.abc import AsyncIterator

from a2a_aio import Context, create_app

from . import script
from .hosting import serve_aiohttp


async def probe(ctx: Context) -> str | AsyncIterator[str]:
    """Echoes, or streams numbered chunks."""
    text = ctx.text
    return script.chunks(text) if script.asks_for_chunks(text) else script.echo(text)


if __name__ == "__main__":
    serve_aiohttp(create_app(probe, name="Probe"))
