"""The agent under test. It notes its runs in `runs.log`, which no fault of the store can touch."""

import asyncio
import os
import re
import secrets
import time
from pathlib import Path

from aiohttp import web

from a2a_aio import (
    A2AClient,
    InputRequired,
    Limits,
    Message,
    Public,
    PushNotifications,
    create_app,
    durable,
)
from a2a_aio.engine.leases import LEASE_SECONDS
from a2a_aio.testing import Clock

RUNS = "runs.log"
# By how many seconds the nodes' clock is ahead.
STEPPED = Path("clock.txt")
_wall, _wall_ns = time.time, time.time_ns
CHUNK_SECONDS = 0.05
# One context for all, so that a listing finds even the tasks that no caller was told of.
CONTEXT = "the-context-of-every-task"
FOR_SUB_AGENT = "-helper"


def order(name, ending="done", chunks=0):
    """A message for the agent: make that many chunks, then be `done`, `ask` or `reply`.

    With `block`, it blocks the event loop for that many seconds instead.
    """
    return f"{name} {ending} {chunks}"


def chunks_of(message):
    name, _, count = message.split()
    return [f"{name}:{number}é " for number in range(int(count))]


def text_of(message):
    return "".join(chunks_of(message))


def _note(what, name, ctx):
    with open(RUNS, "a") as log:
        log.write(f"{what} {name} {ctx.task_id} {os.getpid()}\n")


def noted(folder, what="began"):
    """The name, task id and process id of each run that `began`, or that has `stopped`."""
    (folder / RUNS).touch()
    lines = map(str.split, (folder / RUNS).read_text().splitlines())
    return [(name, task_id, int(pid)) for kind, name, task_id, pid in lines if kind == what]


async def handler(ctx):
    name, ending, count = ctx.text.split()
    _note("began", name, ctx)
    if ending == "block":
        await asyncio.sleep(0.1)
        time.sleep(int(count))
        return
    try:
        if ctx.resumed and ctx.state["asked"] != ctx.history[0].text:
            raise AssertionError("the state of the paused task was lost")
        for chunk in chunks_of(ctx.text):
            yield chunk
            await asyncio.sleep(CHUNK_SECONDS)
        if ending == "ask":
            ctx.state["asked"] = ctx.text
            raise InputRequired(f"{name}?")
        if ending == "reply":
            yield Message.agent(name)
    finally:
        _note("stopped", name, ctx)


def without_takes(text):
    return re.sub(r"<\w+>", "", text)


async def _write(chunks, step, ctx):
    """Like a model, it writes something a little different each time."""
    take = secrets.token_hex(4)
    _note("step", step, ctx)
    for chunk in chunks:
        yield f"{chunk}<{take}>"
        await asyncio.sleep(CHUNK_SECONDS)


async def _delegate(name, step, ctx):
    _note("step", step, ctx)
    async with A2AClient(f"http://127.0.0.1:{os.environ['PORT']}") as client:
        helped = await client.send(order(name + FOR_SUB_AGENT, chunks=2), context_id=CONTEXT)
    return helped.id


async def _turn(message, ctx):
    """Streams the message's chunks in two steps. Some sleep in between, or call a sub-agent."""
    name, chunks = message.split()[0], chunks_of(message)
    for half, some in enumerate((chunks[: len(chunks) // 2], chunks[len(chunks) // 2 :])):
        step, text = f"{name}/{half}", ""
        async for chunk in ctx.step(step, _write, some, step, ctx):
            text += chunk
            yield chunk
        _note("recorded", f"{step}={text.replace(' ', '_')}", ctx)
        if half == 0 and len(chunks) % 3 == 0:
            await ctx.sleep(f"{name}/sleep", 0.2 if len(chunks) % 2 else 1.5)
        elif half == 0 and len(chunks) % 3 == 1:
            helper = await ctx.step(f"{name}/help", _delegate, name, f"{name}/help", ctx)
            _note("recorded", f"{name}/help={helper}", ctx)


@durable
async def durable_handler(ctx):
    """Does what `handler` does, in steps."""
    name, ending, _ = ctx.text.split()
    _note("began", name, ctx)
    if ending == "reply":
        yield Message.agent(name)
        return
    async for chunk in _turn(ctx.text, ctx):
        yield chunk
    if ending == "ask":
        async for chunk in _turn((await ctx.ask("question", f"{name}?")).text, ctx):
            yield chunk


def step_notes(folder):
    """In their order, each time that a step's function began, and that a handler had its result."""
    lines = map(str.split, (folder / RUNS).read_text().splitlines())
    return [(kind, name, task) for kind, name, task, _ in lines if kind in ("step", "recorded")]


async def process_id(request):
    return web.json_response(os.getpid())


def read_clock():
    """A step of the system's clock holds for all code in a process, and for its next life too."""
    seconds = float(STEPPED.read_text()) if STEPPED.exists() else 0
    time.time = lambda: _wall() + seconds
    time.time_ns = lambda: _wall_ns() + int(seconds * 1e9)


async def step_clock_at_start(app):
    read_clock()


async def step_clock(request):
    read_clock()
    return web.Response()


async def block_loop(request):
    asyncio.get_running_loop().call_later(0.01, time.sleep, float(request.query["seconds"]))
    return web.Response()


grace = os.environ.get("GRACE_SECONDS")
app = create_app(
    durable_handler if os.environ.get("DURABLE") else handler,
    concurrency=int(os.environ.get("CONCURRENCY", 0)) or None,
    name="Faults",
    auth=Public(),
    clock=Clock(LEASE_SECONDS / float(os.environ.get("LEASE_SECONDS", LEASE_SECONDS))),
    push=PushNotifications(allow_hosts=["127.0.0.1"]),
    limits=Limits(shutdown_grace_seconds=float(grace)) if grace else None,
)
app.on_startup.insert(0, step_clock_at_start)
app.router.add_get("/pid", process_id)
app.router.add_post("/step-clock", step_clock)
app.router.add_post("/block-loop", block_loop)

if __name__ == "__main__":
    web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), print=None)
