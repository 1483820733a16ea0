"""`server.tasks`, on every store, with the agent up and down."""

import asyncio
import random
import sqlite3
from contextlib import AsyncExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from a2a_aio import (
    A2AClient,
    A2AServer,
    Caller,
    InputRequired,
    Limits,
    Message,
    PushNotifications,
    RemoteTaskError,
    StepError,
    StoreError,
    TaskNotCancelableError,
    TaskNotFoundError,
    TaskState,
    UsageError,
    durable,
)
from a2a_aio.testing import Clock, connect
from tests.durable.conftest import any_url, ended, until  # noqa: F401

# ruff: noqa: F811


async def by_headers(request):
    headers = request.headers
    return Caller(headers.get("User", ""), headers.get("Issuer", ""), headers.get("Tenant", ""))


def as_user(name, **more):
    return {"headers": {"User": name, **more}}


@pytest.fixture
async def shop(serve):
    """Starts an agent, and gives its `tasks`, a `client`, a way to `stop` it, and its `log`."""
    log = []

    @durable
    async def handler(ctx):
        ctx.remember(ctx.text)
        try:
            match ctx.text.split()[0]:
                case "ask":
                    raise InputRequired("?")
                case "direct":
                    return Message.agent("ok")
                case "run":
                    await asyncio.sleep(60)
                case "wait":
                    await ctx.step("note", str, ctx.text)
                    return await ctx.wait("approval")
                case "crash":
                    ctx.progress("Looking")
                    await ctx.step("look", asyncio.sleep, 0.01)
                    await ctx.sleep("nap", 0)
                    await ctx.step("pay", int, "private words")
        finally:
            if ctx.is_cancelled:
                log.append(ctx.task_id)
        return ctx.text

    async with AsyncExitStack() as stack:

        async def shop(store):
            options = {"name": "Shop", "store": store, "auth": by_headers, "clock": Clock(speed=5)}
            options["push"] = PushNotifications(allow_hosts=["127.0.0.1"])
            server = A2AServer(handler, limits=Limits(shutdown_grace_seconds=0), **options)
            server.setup(app := web.Application())
            url = await serve(app)
            return SimpleNamespace(
                tasks=server.tasks,
                # As another process has it, where the agent is not running.
                outside=A2AServer(handler, **options).tasks,
                client=await stack.enter_async_context(A2AClient(url, headers={"User": "ann"})),
                stop=lambda: serve.stop(url),
                log=log,
                handler=handler,
            )

        yield shop


async def ids_in(tasks, **filters):
    return [entry.task.id async for entry in tasks.list(**filters)]


async def test_a_listing_spans_callers_and_takes_filters(shop, any_url):
    agent = await shop(any_url)
    send, tasks = agent.client.send, agent.tasks
    first = await send("one", context_id="ours")
    asked = await send("ask", **as_user("bob", Tenant="acme"))
    await asyncio.sleep(0.01)
    middle = datetime.now(UTC)
    await asyncio.sleep(0.01)
    other = await send("two", **as_user("ann", Issuer="other"))
    odd = await send("three", **as_user('an"n'))
    nobody = await send("four", **as_user(""))
    assert await ids_in(tasks) == [nobody.id, odd.id, other.id, asked.id, first.id]
    for filters, expected in [
        ({"subject": "ann"}, [other, first]),
        ({"subject": "ann", "issuer": ""}, [first]),
        ({"subject": 'an"n'}, [odd]),
        ({"subject": "an"}, []),
        ({"subject": ""}, [nobody]),
        ({"tenant": "acme"}, [asked]),
        ({"state": TaskState.INPUT_REQUIRED}, [asked]),
        ({"state": "completed", "updated_before": middle}, [first]),
        ({"updated_after": middle}, [nobody, odd, other]),
        ({"context_id": "ours"}, [first]),
    ]:
        assert await ids_in(tasks, **filters) == [task.id for task in expected], filters
    entry = await anext(listing := tasks.list(subject="bob"))
    await listing.aclose()
    assert (entry.caller, entry.task.question) == (Caller("bob", "", "acme"), "?")
    with pytest.raises(UsageError, match="no state 'done'; use submitted"):
        await ids_in(tasks, state="done")


async def test_a_long_listing_is_whole_and_in_order(shop, any_url):
    agent, chance = await shop(any_url), random.Random(1)
    users = [f"user{int(chance.expovariate(0.3))}" for _ in range(700)]
    sent = await asyncio.gather(*(agent.client.send("x", **as_user(name)) for name in users))
    entries = [entry async for entry in agent.tasks.list()]
    assert sorted(entry.task.id for entry in entries) == sorted(task.id for task in sent)
    times = [entry.task.status.timestamp for entry in entries]
    assert times == sorted(times, reverse=True)


async def test_a_timeline_says_what_went_wrong(shop, any_url, serve, caplog):
    statuses = iter([500, 500])

    async def hook(request):
        return web.Response(status=next(statuses, 200))

    (app := web.Application()).router.add_post("/secret-path", hook)
    agent = await shop(any_url)
    with pytest.raises(RemoteTaskError) as failed:
        await agent.client.send("crash", push=f"{await serve(app)}/secret-path")
    async with asyncio.timeout(10):
        while "delivered" not in repr(entry := await agent.tasks.get(failed.value.task_id)):
            await asyncio.sleep(0.05)
    own = [(it.kind, it.name, it.text[:16]) for it in entry.timeline if it.kind != "webhook"]
    assert own == [
        ("state", "submitted", ""),
        ("state", "working", ""),
        ("progress", "", "Looking"),
        ("step", "look", ""),
        ("sleep", "nap", ""),
        ("step", "pay", "failed"),
        ("state", "failed", "The agent failed"),
    ]
    posts = [event.text for event in entry.timeline if event.kind == "webhook"]
    assert posts[0] == "HTTP 500, 2 times" and posts[1].startswith("delivered")
    [reference] = filter(None, (event.reference for event in entry.timeline))
    [record] = [it for it in caplog.records if getattr(it, "reference", "") == reference]
    assert isinstance(record.exc_info[1], StepError) and entry.caller.subject == "ann"
    assert next(it.seconds for it in entry.timeline if it.name == "look") >= 0.01
    assert abs(entry.timeline[0].time - datetime.now(UTC)) < timedelta(seconds=20)
    assert "private" not in repr(entry.timeline) and "secret-path" not in repr(entry.timeline)


async def test_a_waiting_task_is_seen_and_signalled_with_the_agent_down(shop, durable_url):
    agent = await shop(durable_url)
    task, running = [await agent.client.send(text, blocking=False) for text in ("wait", "run")]
    await asyncio.sleep(0.2)
    await agent.stop()
    timeline = (await agent.tasks.get(task.id)).timeline
    assert [(it.kind, it.seconds is None) for it in timeline[-2:]] == [
        ("step", False),
        ("wait", True),
    ]
    await agent.tasks.signal(task.id, "approval", "yes")
    agent = await shop(durable_url)
    assert (await ended(agent.client, task.id)).text == "yes"
    timeline = (await agent.tasks.get(running.id)).timeline
    assert ("attempt", "2") in [(event.kind, event.name) for event in timeline]


@pytest.mark.parametrize("text", ["run", "wait"])
@pytest.mark.parametrize("where", ["tasks", "outside"])
async def test_a_cancel_reaches_the_handler(shop, durable_url, text, where):
    agent = await shop(durable_url)
    task, tasks = await agent.client.send(text, blocking=False), getattr(agent, where)
    await asyncio.sleep(0.2)
    assert (await tasks.cancel(task.id)).state is TaskState.CANCELED
    await until(lambda: agent.log == [task.id])
    with pytest.raises(TaskNotCancelableError):
        await tasks.cancel(task.id)


async def test_a_wrong_id_or_filter_changes_nothing(shop, any_url):
    agent = await shop(any_url)
    task, tasks = await agent.client.send("one"), agent.tasks
    for call in (
        tasks.get("nope"),
        tasks.cancel("\n"),
        tasks.erase(task_id=task.id, subject="bob"),
    ):
        with pytest.raises(TaskNotFoundError):
            await call
    for filters in ({}, {"subject": ""}, {"tenant": ""}, {"issuer": "x"}, {"task_id": ""}):
        with pytest.raises(UsageError, match="needs a `subject` or a `task_id`"):
            await tasks.erase(**filters)
    assert await tasks.erase(subject="ann", tenant="other") == 0
    assert await ids_in(tasks) == [task.id]
    assert await tasks.erase(task_id=task.id) == 1
    assert await ids_in(tasks) == []


@pytest.mark.parametrize("where", ["tasks", "outside"])
async def test_erasing_a_caller_takes_all_that_is_theirs(shop, any_url, where):
    if where == "outside" and any_url == "memory://":
        pytest.skip("no other process can reach a memory store")
    agent = await shop(any_url)
    send, key = agent.client.send, {"headers": {"Idempotency-Key": "a-key-that-is-long-enough"}}
    kept = await send("one", **as_user("bob"))
    first = await send("one", **key)
    await send("ask", push="http://127.0.0.1:9/hook")
    await send("direct")
    stopped = [await send(text, blocking=False) for text in ("run", "wait")]
    blocked = asyncio.create_task(send("run"))
    await asyncio.sleep(0.02)
    assert await getattr(agent, where).erase(subject="ann") == 6
    assert await ids_in(agent.tasks) == [kept.id]
    with pytest.raises((RemoteTaskError, TaskNotFoundError)):
        await blocked
    assert {task.id for task in stopped} < set(agent.log)
    assert (await send("two", **key)).id != first.id


async def test_erased_text_is_in_none_of_a_sqlite_stores_files(shop, tmp_path):
    agent, chance = await shop(f"sqlite:///{tmp_path}/tasks.db"), random.Random(2)

    async def send(number):
        name = chance.choice(["erasable", "bob", "cy"])
        text = f"{name}-words " * chance.choice([1, 2, 5, 10, 30, 200])
        options = {"context_id": f"{name}-{number % 40}", **as_user(name)}
        task = await agent.client.send(f"{chance.choice(['echo', 'ask'])} {text}", **options)
        # A row that grows makes SQLite move its neighbours, which leaves copies of them behind.
        if task.state.is_paused and chance.random() < 0.7:
            await agent.client.send(text, task_id=task.id, **options)

    for start in range(0, 4200, 60):
        await asyncio.gather(*map(send, range(start, start + 60)))
    files = list(tmp_path.glob("tasks.db*"))
    assert any(b"erasable-words" in file.read_bytes() for file in files)
    assert await agent.outside.erase(subject="erasable") > 400
    assert [file.name for file in files if b"erasable" in file.read_bytes()] == []
    assert (await agent.client.send("still here")).text == "still here"


async def test_a_caller_whose_tasks_have_gone_can_still_be_erased(shop, tmp_path):
    agent = await shop(f"sqlite:///{tmp_path}/tasks.db")
    task = await agent.client.send("echo hi", **as_user("erasable"))
    await agent.outside.erase(task_id=task.id)
    files = list(tmp_path.glob("tasks.db*"))
    # The idempotency key names its owner.
    assert any(b"erasable" in file.read_bytes() for file in files)
    assert await agent.outside.erase(subject="erasable") == 0
    assert [file.name for file in files if b"erasable" in file.read_bytes()] == []


async def test_a_backup_of_a_live_store_is_whole(shop, tmp_path):
    agent = await shop(f"sqlite:///{tmp_path}/tasks.db")
    tasks = [await agent.client.send(f"echo {number}") for number in range(50)]
    busy = asyncio.gather(*(agent.client.send("more") for _ in range(300)))
    await agent.tasks.backup(copy := tmp_path / "copy.db")
    await busy
    assert sorted(path.name for path in tmp_path.glob("*copy*")) == ["copy.db"]
    assert copy.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(copy)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    options = {"name": "Shop", "store": f"sqlite:///{copy}", "auth": by_headers}
    async with connect(agent.handler, **options) as client:
        restored = [await client.get_task(task.id, **as_user("ann")) for task in tasks]
    assert restored == tasks
    for path, words in [(copy, "exists already"), (Path("no/such/copy.db"), "No such file")]:
        with pytest.raises(StoreError, match=words):
            await agent.tasks.backup(path)


async def test_only_sqlite_is_backed_up(shop):
    with pytest.raises(UsageError, match="only a SQLite store"):
        await (await shop("memory://")).tasks.backup("copy.db")
