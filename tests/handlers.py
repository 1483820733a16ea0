"""Handlers and an authenticator that many server tests use."""

import asyncio

from a2a_aio import Caller, InputRequired


async def echo(ctx):
    """Says it back."""
    return ctx.text


async def interview(ctx):
    yield f"heard {ctx.text}"
    if ctx.text != "done":
        raise InputRequired("And?")


class Held:
    """Yields `a`, waits for `release`, yields `b`."""

    def __init__(self):
        self.release = asyncio.Event()
        self.started, self.cancelled = [], []

    async def __call__(self, ctx):
        self.started.append(ctx.task_id)
        yield "a"
        try:
            await self.release.wait()
        except asyncio.CancelledError:
            self.cancelled.append(ctx.task_id)
            raise
        yield "b"


async def by_user_header(request):
    user = request.headers.get("User")
    return None if user is None else Caller(user)
