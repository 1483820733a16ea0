"""The probe on a2a-aio with its defaults, so on a synced SQLite file in the working directory."""

import asyncio
import os
from typing import Any

import uvloop

from a2a_aio import A2AServer, Context, InputRequired, JWTValidator, create_app

from . import script
from .hosting import serve_aiohttp, take_port


async def probe(ctx: Context) -> Any:
    """Echoes, or streams numbered chunks."""
    text = ctx.text
    if text.startswith(("chunks ", "rows ")):
        return script.chunks(text) if script.asks_for_chunks(text) else script.rows(text)
    if text.startswith("ask "):
        raise InputRequired(text)
    return ctx.files[0] if text == "file" else script.echo(text)


async def serve_grpc() -> None:
    async with A2AServer(probe, name="Probe", grpc_port=take_port()):
        await asyncio.Event().wait()


if __name__ == "__main__":
    key = os.environ.get("PROBE_PUBLIC_KEY")
    auth = JWTValidator(public_key=key, audience="probe", required_scopes="send") if key else None
    interval = float(os.environ.get("PROBE_HEARTBEAT_SECONDS", 15))
    if os.environ.get("PROBE_GRPC"):
        uvloop.run(serve_grpc())
    serve_aiohttp(create_app(probe, name="Probe", auth=auth, heartbeat_interval=interval))
