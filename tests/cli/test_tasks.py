import asyncio
import json

from a2a_aio import A2AClient, InputRequired, Message, Part
from tests.interop.sdk_agent import sdk_agent


async def test_an_anonymous_caller_lists_by_context(serve, run, tmp_path):
    async def cook(ctx):
        yield "Ready"
        yield Part(raw=b"salt", filename="recipe.txt")

    url = await serve(cook)
    async with A2AClient(url) as client:
        first, second = [await client.send(dish, context_id="lunch") for dish in ("Soup", "Stew")]
    code, out, err = await run("tasks", url)
    assert (code, out, "--context" in err) == (1, "", True)
    _, out, _ = await run("tasks", url, "--context", "lunch")
    assert [(row[0], row[1], row[-1]) for row in map(str.split, out.splitlines())] == [
        (second.id, "completed", "Stew"),
        (first.id, "completed", "Soup"),
    ]
    _, out, err = await run("tasks", url, "--context", "lunch", "--json", "--limit", "1")
    assert (json.loads(out)["id"], "--limit" in err) == (second.id, True)
    empty = await run("tasks", url, "--context", "lunch", "--state", "failed", "list")
    assert empty == (0, "", "No tasks.\n")
    _, out, _ = await run("tasks", url, "get", first.id, "--out", "out")
    assert (out.splitlines()[1], (tmp_path / "out/recipe.txt").read_text()) == ("Ready", "salt")


async def test_watching_a_paused_task_shows_its_next_turn(serve, launch):
    seen = asyncio.Event()

    async def cook(ctx):
        if not ctx.resumed:
            raise InputRequired("For how many?")
        yield "Soup"
        await seen.wait()
        yield " for four"

    url = await serve(cook)
    async with A2AClient(url) as client:
        task = await client.send("Soup")
        watcher = await launch("tasks", url, "watch", task.id)
        assert b"For how many?" in await watcher.stderr.readline()
        await client.send("Four", task_id=task.id, blocking=False)
    assert await watcher.stdout.readexactly(4) == b"Soup"
    seen.set()
    assert (await watcher.communicate(), watcher.returncode) == ((b" for four\n", b""), 0)


async def test_the_official_servers_tasks(run, launch):
    async with sdk_agent() as url, A2AClient(url) as client:
        task = await client.send("half", blocking=False)
        assert task.id in (await run("tasks", url))[1]
        watcher = await launch("tasks", url, "watch", task.id)
        assert await watcher.stdout.readexactly(4) == b"Half"
        assert (await run("tasks", url, "cancel", task.id))[1].split()[:2] == [task.id, "canceled"]
        assert (b"ended canceled" in (await watcher.communicate())[1], watcher.returncode) == (
            True,
            1,
        )
        code, _, err = await run("tasks", url, "get", "absent")
        assert (code, err.count("\n")) == (1, 1)


async def test_no_command_lets_remote_text_drive_the_terminal(serve, run):
    codes = "<\x1b]0;x\x07\x9b2J\u202e\u2066\x08>"

    async def noisy(ctx):
        ctx.progress(codes)
        yield codes
        yield {codes: codes}
        yield Part(raw=b"", filename=codes)
        yield Part(url=f"https://files.example/{codes}")
        raise InputRequired(codes)

    url = await serve(noisy, name="Noisy", description=codes)
    async with A2AClient(url) as client:
        task = await client.send(codes, context_id="lunch")
    for command, *rest in (
        ["chat"],
        ["card"],
        ["card", "--json"],
        ["tasks", "--context", "lunch"],
        ["tasks", "get", task.id],
        ["tasks", "get", task.id, "--json"],
    ):
        code, out, err = await run(command, url, *rest, stdin=b"go\n")
        assert (code, "\\u202e" in out) == (0, True), err
        assert (out + err).replace("\n", "").isprintable()


async def test_a_running_tasks_status_shows_its_data_and_files(serve, run, tmp_path):
    announced, finish = asyncio.Event(), asyncio.Event()

    async def cook(ctx):
        ctx.progress(Message.agent({"percent": 40}, Part(raw=b"salt", filename="preview.txt")))
        announced.set()
        await finish.wait()

    url = await serve(cook)
    async with A2AClient(url) as client:
        task = await client.send("Soup", blocking=False)
    await announced.wait()
    _, out, _ = await run("tasks", url, "get", task.id, "--out", "out")
    finish.set()
    assert out.splitlines()[-1] == '{"percent":40}'
    assert (tmp_path / "out/preview.txt").read_text() == "salt"
