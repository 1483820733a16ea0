import asyncio

import pytest

from a2a_aio import A2AClient
from tests.programs import free_port

AGENT = """
import asyncio, os
from a2a_aio import Limits, create_app, durable

async def draft():
    if os.path.exists("drafted"):
        yield "A better soup."
        return
    open("drafted", "w").close()
    yield "A first "
    await asyncio.sleep(60)

@durable
async def write(ctx):
    async for text in ctx.step("draft", draft):
        yield text

async def slow(ctx):
    await asyncio.sleep(60)

app = create_app(write, limits=Limits(shutdown_grace_seconds=0.5))
"""


@pytest.fixture(autouse=True)
def agent(tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)


@pytest.mark.parametrize("command", [("send", "soup"), ("chat",)], ids=lambda words: words[0])
async def test_a_rewrite_after_a_restart_is_shown_plainly(listen, launch, command):
    address = "agent:app", "--port", str(free_port())
    server, url = await listen(*address)
    caller = await launch(command[0], url, *command[1:])
    caller.stdin.write(b"soup\n")
    caller.stdin.close()
    await caller.stdout.readuntil(b"A first ")
    server.terminate()
    await server.wait()
    await listen(*address)
    out, err = await asyncio.gather(caller.stdout.read(), caller.stderr.read())
    assert (await caller.wait(), out.decode().strip()) == (0, "A better soup.")
    assert err.decode().count("withdr") == 1


async def test_serve_takes_a_concurrency(listen, run):
    _, url = await listen("agent:slow", "--concurrency", "2")
    async with A2AClient(url) as client:
        tasks = [await client.send("go", blocking=False) for _ in range(3)]
        states = [(await client.get_task(task.id)).state.label for task in tasks]
    assert states == ["working", "working", "submitted"]
    status, _, err = await run("serve", "agent:slow", "--concurrency", "0")
    assert status != 0 and "concurrency" in err
