"""The probe on a2a-aio with its defaults, so on a synced SQLite file in the working directory."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator

from a2a_aio import Context, JWTValidator, create_app

from . import script
from .hosting import serve_aiohttp


async def probe(ctx: Context) -> str | AsyncIterator[str]:
    """Echoes, or streams numbered chunks."""
    text = ctx.text
    return script.chunks(text) if script.asks_for_chunks(text) else script.echo(text)


if __name__ == "__main__":
    key = os.environ.get("PROBE_PUBLIC_KEY")
    auth = JWTValidator(public_key=key, audience="probe", required_scopes="send") if key else None
    interval = float(os.environ.get("PROBE_HEARTBEAT_SECONDS", 15))
    serve_aiohttp(create_app(probe, name="Probe", auth=auth, heartbeat_interval=interval))
