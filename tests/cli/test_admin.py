"""An operator's day, through the command alone."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from a2a_aio import A2AClient, RemoteTaskError
from a2a_aio.auth import TokenSigner
from tests.handlers import echo
from tests.programs import free_port

SECRET = "a secret that is long enough for HS256"
AGENT = """
import asyncio
from a2a_aio import durable

async def shop(ctx):
    ctx.progress("Looking it up \\x1b[2J")
    if ctx.text == "slow":
        await asyncio.sleep(60)
    return str(1 / len(ctx.text.removeprefix("break")))

@durable
async def approvals(ctx):
    if ctx.text == "busy":
        await asyncio.gather(ctx.wait("approval"), ctx.step("work", asyncio.sleep, 60))
    return await ctx.wait("approval")
"""


@pytest.fixture
async def shop(listen, tmp_path, monkeypatch):
    """Serves an agent that checks tokens, and gives its process and a client for each name."""
    (tmp_path / "agent.py").write_text(AGENT)
    monkeypatch.setenv("A2A_JWT_SECRET", SECRET)
    clients = []

    async def shop(*flags, target="agent:shop"):
        process, url = await listen(target, "--audience", "shop", *flags)

        def client(name):
            token = name and TokenSigner(secret=SECRET).mint(name, "shop")
            clients.append(A2AClient(url, auth_token=token, retries=0))
            return clients[-1]

        return process, client

    yield shop
    for client in clients:
        await client.close()


async def test_a_customers_task_is_found_with_its_progress_and_its_line_in_the_log(shop, run):
    server, client = await shop()
    await client("bob").send("fine")
    await client("ann").send("fine")
    with pytest.raises(RemoteTaskError) as failed:
        await client("ann").send("break")
    server.terminate()
    log, task_id = (await server.stderr.read()).decode(), failed.value.task_id

    status, out, _ = await run(
        "admin", "list", "--subject", "ann", "--state", "failed", "--since", "1d"
    )
    assert (status, out.split()[0::3], out.split()[1]) == (0, [task_id, "ann"], "failed")
    assert await run("admin", "list", "--until", "2020-01-01") == (0, "", "No tasks.\n")
    _, out, err = await run("admin", "list", "--json", "--limit", "2")
    assert [json.loads(line)["caller"]["subject"] for line in out.splitlines()] == ["ann", "ann"]
    assert "more than 2" in err

    _, out, _ = await run("admin", "show", task_id)
    assert "Caller   ann\n" in out and "progress  Looking it up \\x1b[2J\n" in out
    timeline = json.loads((await run("admin", "show", task_id, "--json"))[1])["timeline"]
    assert f"(reference {timeline[-1]['reference']})" in log and "ZeroDivisionError" in log


async def test_a_failure_a_401_and_a_deploy_are_all_in_the_log(shop):
    server, client = await shop("--log-format", "json", "--grace", "0")
    with pytest.raises(RemoteTaskError):
        await client("ann").send("break")
    with pytest.raises(Exception, match="401"):
        await client(None).send("hello")
    slow = [await client("bob").send("slow", blocking=False) for _ in range(16)]
    server.terminate()
    lines = [json.loads(line) for line in (await server.stderr.read()).splitlines()]
    outcomes = [(it["outcome"], it["caller"]) for it in lines if "outcome" in it]
    assert outcomes == [("failed", "ann"), ("HTTP 401", None), *[("failed", "bob")] * 16]
    assert {it["task"] for it in lines if it.get("caller") == "bob"} == {task.id for task in slow}
    assert any("ZeroDivisionError" in line.get("exception", "") for line in lines)


async def test_a_level_quietens_the_log(shop):
    server, client = await shop("--log-level", "WARNING")
    await client("ann").send("fine")
    server.terminate()
    assert await server.stderr.read() == b""


async def test_a_customer_is_erased_after_a_question(shop, run, tmp_path):
    _, client = await shop()
    await client("bob").send("fine")
    await client("ann").send("ann's own words")
    await client("ann").send("slow", blocking=False)
    for answer in (b"", b"n\n"):
        status, _, err = await run("admin", "erase", "--subject", "ann", stdin=answer)
        assert status == 1 and "This erases 2 tasks of ann" in err and "nothing was erased" in err
    status, out, _ = await run("admin", "erase", "--subject", "ann", stdin=b"y\n")
    assert (status, out) == (0, "Erased 2 tasks.\n")
    assert not [path for path in tmp_path.glob("*.db*") if b"own words" in path.read_bytes()]
    [kept] = (await run("admin", "list"))[1].splitlines()
    assert await run("admin", "erase", kept.split()[0], "--yes", "--json") == (
        0,
        '{"erased":1}\n',
        "",
    )


async def test_a_live_store_is_backed_up(shop, run):
    _, client = await shop()
    await asyncio.gather(*(client("ann").send("fine") for _ in range(50)))
    assert await run("admin", "backup", "copy.db") == (0, "Wrote copy.db.\n", "")
    _, out, _ = await run("admin", "list", "--store", "sqlite:///copy.db", "--limit", "99")
    assert len(out.splitlines()) == 50


async def test_tasks_are_signalled_and_cancelled_on_each_store(shop, run, durable_url):
    _, client = await shop("--store", durable_url, target="agent:approvals")
    ann, store = client("ann"), ("--store", durable_url)
    one, other = [await ann.send("go", blocking=False) for _ in range(2)]
    assert (await run("admin", "signal", one.id, "approval", '{"ok": true}', *store))[0] == 0
    async for _ in (stream := ann.subscribe(one.id)):
        pass
    assert stream.task.data() == {"ok": True}
    assert await run("admin", "cancel", other.id, *store) == (
        0,
        f"Canceled the task {other.id}.\n",
        "",
    )
    assert (await ann.get_task(other.id)).state.label == "canceled"


async def test_a_task_whose_process_was_killed_can_be_signalled_with_none_up(shop, run):
    server, client = await shop(target="agent:approvals")
    task = await client("ann").send("busy", blocking=False)
    server.kill()
    assert (await run("admin", "signal", task.id, "approval"))[0] == 0
    assert "signal    approval" in (await run("admin", "show", task.id))[1]


async def test_a_store_with_several_agents_needs_a_name(serve, run):
    for name in ("One", "Other"):
        async with A2AClient(await serve(echo, name=name, namespace=name)) as client:
            task = await client.send("hi")
    assert (
        "several agents; give --namespace, one of 'One', 'Other'" in (await run("admin", "list"))[2]
    )
    assert (await run("admin", "list", "--name", "Other"))[1].split()[0] == task.id
    assert "no agent 'Third'" in (await run("admin", "list", "--namespace", "Third"))[2]


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        ("show nope", "task 'nope' was not found"),
        ("cancel nope", "was not found"),
        ("signal nope approval {", "the value is not UTF-8 JSON"),
        ("show", "write it as: a2a-aio admin show ID"),
        ("erase --yes", "say what to erase"),
        ("erase --yes --tenant acme", "say what to erase"),
        ("erase --yes --subject nobody", "no caller with the subject 'nobody'"),
        ("erase --yes --subject ann --state failed", "--state does not go with erase"),
        ("list --state done", "invalid choice"),
        ("list --since yesterday", "give an age such as 2d"),
        ("backup a2a-tasks.db", "exists already"),
        ("list --store memory://", "out of this one's reach"),
        ("list --store sqlite:///new/typo.db", "no such file"),
        ("list --store sqlite:///other.db", "no agent has used it"),
        ("list --store sqlite:///mine.py", "not a database"),
    ],
)
async def test_a_mistake_gets_one_sentence_and_changes_nothing(
    serve, run, tmp_path, words, sentence
):
    async with A2AClient(url := await serve(echo)) as client:
        await client.send("hi")
    await serve.stop(url)
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE theirs (a)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = await run("admin", *words.split())
    assert (status != 0, out, err.count("\n")) == (True, "", 1) and sentence in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("kind", ["redis", "postgres"])
async def test_an_empty_database_is_left_empty(run, request, kind):
    url = request.getfixturevalue(kind).fresh()
    for _ in range(2):
        status, _, err = await run("admin", "list", "--store", url)
        assert status == 1 and "no agent has used it" in err


async def test_serve_reads_the_port_and_takes_origins(launch, run, http, monkeypatch):
    monkeypatch.setenv("PORT", port := str(free_port()))
    server = await launch("serve", "mine:handler", "--cors", "https://app.example")
    assert (await server.stderr.readline()).decode().endswith(f":{port}\n")
    url = f"http://127.0.0.1:{port}"
    async with http.options(f"{url}/a2a", headers={"Origin": "https://app.example"}) as response:
        assert response.headers["Access-Control-Allow-Origin"] == "https://app.example"
    async with http.get(url) as response:
        assert "agent-card.json" in await response.text()
    assert "--grace is for a handler" in (await run("serve", "mine:app", "--grace", "0"))[2]
    monkeypatch.setenv("PORT", "eighty")
    assert "$PORT" in (await run("serve"))[2]
