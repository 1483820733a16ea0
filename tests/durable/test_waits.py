"""Questions, sleeps and signals, which hold no process while they last."""

import asyncio
import gc
from contextlib import suppress

import pytest

from a2a_aio import (
    Context,
    InputRequired,
    RemoteTaskError,
    TaskNotFoundError,
    UnsupportedOperationError,
    UsageError,
    durable,
)
from a2a_aio.stores import store_for
from a2a_aio.stores.layout import entries_in
from a2a_aio.stores.records import STEPS, TIMELINE
from a2a_aio.testing import connect
from tests.durable.conftest import ended, shown_by, until
from tests.handlers import echo
from tests.wire import DIALECTS, Peer


async def test_a_question_goes_on_with_the_same_call(node, any_url):
    runs = []

    @durable
    async def interview(ctx):
        runs.append(ctx.text)
        yield f"Run {len(runs)}. "
        yield {"run": len(runs)}
        guests = await ctx.ask("guests", "How many?")
        yield f"{guests.text} guests. "
        day, hour = await asyncio.gather(ctx.ask("day", "Which day?"), ctx.ask("hour", "When?"))
        yield f"{ctx.text} on {day.text} at {hour.text}."

    conversation = (await node(interview, store=any_url)).client.conversation()
    turns = []
    for text in ("Soup", "4", "Monday", "noon"):
        stream = conversation.stream(text)
        turns.append((await shown_by(stream), stream.task.question))
    assert turns == [
        (("Run 1. ", 0), "How many?"),
        (("4 guests. ", 0), "Which day?"),
        (("When?", 0), "When?"),
        (("Soup on Monday at noon.", 0), None),
    ]
    assert (runs, len(stream.task.artifacts)) == (["Soup"] * 4, 4)


async def test_a_question_waits_for_the_steps_in_flight(node):
    calls = []

    async def slow():
        calls.append(await asyncio.sleep(0.1))

    @durable
    async def handler(ctx):
        _, answer = await asyncio.gather(ctx.step("slow", slow), ctx.ask("a", "Well?"))
        return answer.text

    conversation = (await node(handler)).client.conversation()
    assert [(await conversation.send(text)).text for text in "ab"] == ["Well?", "b"]
    assert len(calls) == 1


@pytest.mark.parametrize("kind", ["ask", "wait"])
async def test_a_timeout_is_raised_in_the_handler(node, any_url, clock, kind):
    @durable
    async def handler(ctx):
        try:
            await (
                ctx.ask("a", "Well?", timeout=60) if kind == "ask" else ctx.wait("a", timeout=60)
            )
        except TimeoutError:
            yield "Too late. "
        await ctx.sleep("nap", 60)
        yield "Done."

    client = (await node(handler, store=any_url)).client
    task = await client.send("go", blocking=kind == "ask")
    stream = client.subscribe(task.id)
    await anext(stream)
    await asyncio.sleep(0.1)
    clock.step(61)
    async for event in stream:
        if event.text == "Too late. ":
            await asyncio.sleep(0.1)
            clock.step(61)
    assert stream.text == "Too late. Done."


async def test_a_long_sleep_holds_no_memory_or_slot_and_keeps_its_streams(
    node, any_url, clock, http
):
    @durable
    async def handler(ctx):
        yield "Good "
        await ctx.sleep("night", 3600 if ctx.text == "sleep" else 0.05)
        yield "morning"

    agent = await node(handler, store=any_url, concurrency=1, limits={"max_run_seconds": 0.3})
    raw = asyncio.create_task(Peer(http, agent.url, DIALECTS["1.0"]).events("sleep"))
    await asyncio.sleep(0.1)
    assert (await agent.client.send("nap")).text == "Good morning"
    task = await agent.client.send("sleep", blocking=False)
    await asyncio.sleep(0.4)
    assert (await agent.client.get_task(task.id)).state.label == "working"
    gc.collect()
    assert not [it for it in gc.get_objects() if type(it) is Context and it.task_id == task.id]
    clock.step(3600)
    assert (await ended(agent.client, task.id)).text == "Good morning"
    events = str(await raw)
    assert (events.count("Good "), events.count("morning")) == (1, 1)
    assert "COMPLETED" in events


@durable
async def approval(ctx):
    await ctx.step("prepare", asyncio.sleep, float(ctx.text))
    return str(await ctx.wait("verdict"))


@pytest.mark.parametrize("delay", [0.3, 0], ids=["early", "late"])
@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_signal_reaches_its_task_from_any_process(node, durable_url, delay, elsewhere):
    agent, other = await node(approval, store=durable_url), await node(approval, store=durable_url)
    task = await agent.client.send(str(delay), blocking=False)
    await asyncio.sleep(0.1)
    tasks = (other if elsewhere else agent).tasks
    await tasks.signal(task.id, "verdict", {"ok": True})
    assert (await ended(agent.client, task.id)).text == "{'ok': True}"
    with pytest.raises(UnsupportedOperationError, match="completed"):
        await tasks.signal(task.id, "verdict")


async def test_signals_that_race_with_being_put_aside_all_arrive(node, durable_url):
    agent, other = await node(approval, store=durable_url), await node(approval, store=durable_url)

    async def one(number):
        task = await agent.client.send("0", blocking=False)
        await asyncio.sleep(number / 1000)
        await (agent, other)[number % 2].tasks.signal(task.id, "verdict", number)
        return (await ended(agent.client, task.id)).text

    assert await asyncio.gather(*map(one, range(60))) == list(map(str, range(60)))


async def test_the_first_signal_of_a_name_stands(node):
    agent = await node(approval)
    task = await agent.client.send("0.1", blocking=False)
    for value in (1, 2):
        await agent.tasks.signal(task.id, "verdict", value)
    assert (await ended(agent.client, task.id)).text == "1"


async def test_a_signal_that_cannot_be_given_says_why(node):
    tasks = (await node(approval, store="memory://")).tasks
    with pytest.raises(TaskNotFoundError):
        await tasks.signal("absent", "verdict")
    with pytest.raises(UsageError, match="'verdict' cannot be stored"):
        await tasks.signal("absent", "verdict", object())
    with pytest.raises(UsageError, match="@durable"):
        await (await node(echo, store="memory://")).tasks.signal("absent", "verdict")


async def test_a_message_reaches_a_task_that_was_put_aside(node, any_url):
    @durable
    async def handler(ctx):
        waiting = asyncio.create_task(ctx.wait("never"))
        first = await ctx.receive()
        second = await ctx.receive()
        waiting.cancel()
        return first.text + second.text

    client = (await node(handler, store=any_url)).client
    task = await client.send("go", blocking=False)
    await asyncio.sleep(0.1)
    await client.send("so", task_id=task.id, blocking=False)
    await asyncio.sleep(0.1)
    assert (await client.send("up", task_id=task.id)).text == "soup"


WAITS = {
    "sleep": lambda ctx: ctx.sleep("a", 3600),
    "short sleep": lambda ctx: ctx.sleep("a", 0.9),
    "wait": lambda ctx: ctx.wait("a"),
    "ask": lambda ctx: ctx.ask("a", "Well?"),
    "two waits": lambda ctx: asyncio.gather(ctx.wait("a"), ctx.sleep("b", 3600)),
}


@pytest.mark.parametrize("wait", WAITS)
async def test_a_cancel_is_told_at_the_wait_and_being_put_aside_is_not_one(node, any_url, wait):
    log = []

    @durable
    async def handler(ctx):
        booking = await ctx.step("book", lambda: log.append("booked") or 7)
        try:
            await WAITS[wait](ctx)
        except asyncio.CancelledError:
            await ctx.step("refund", log.append, f"refunded {booking}")
            raise
        finally:
            log.append(ctx.is_cancelled)
        log.append("went on")

    client = (await node(handler, store=any_url)).client
    task = await client.send("go", blocking=False)
    await asyncio.sleep(0.15)
    assert (await client.cancel_task(task.id)).state.label == "canceled"
    await until(lambda: True in log)
    put_aside = [] if wait == "short sleep" else [False]
    assert log == ["booked", *put_aside, "refunded 7", True]


async def test_a_callers_timeout_holds_while_the_task_sleeps(node, clock):
    told = []

    @durable
    async def handler(ctx):
        try:
            await ctx.sleep("a", 3600)
        except asyncio.CancelledError:
            told.append(ctx.is_cancelled)
            raise

    client = (await node(handler)).client
    with pytest.raises(RemoteTaskError, match=r"timeout of 0\.3 s"):
        await client.send("go", metadata={"timeoutSeconds": 0.3})
    await until(lambda: told == [True])


async def test_steps_are_deleted_with_the_end_and_their_names_stay(node, durable_url):
    @durable
    async def handler(ctx):
        await ctx.step("secret", str, "s3cret")
        await ctx.sleep("nap", 0)
        await ctx.ask("sure", "Sure?")

    client = (await node(handler, store=durable_url)).client
    task, store = await client.send("go"), store_for(durable_url, "Agent")
    await store.open()
    try:
        assert b"s3cret" in b"".join(it.body for it in (await store.load(task.id, STEPS)).pieces)
        await client.send("Yes", task_id=task.id)
        record = await store.load(task.id, STEPS | TIMELINE)
    finally:
        await store.close()
    assert all(piece.kind == TIMELINE and b"s3cret" not in piece.body for piece in record.pieces)
    marks = entries_in(record.pieces)[-1].steps
    assert [mark[:2] for mark in marks] == [("step", "secret"), ("sleep", "nap"), ("ask", "sure")]
    assert all(0 < began <= end for _, _, began, end, *_ in marks)


async def test_a_users_test_skips_sleeps_and_gives_signals():
    @durable
    async def handler(ctx):
        await ctx.sleep("embargo", 86_400)
        return await ctx.wait("approval")

    async with connect(handler, skip_sleeps=True, signals={"approval": "yes"}) as client:
        assert (await client.send("go")).text == "yes"


async def test_a_signal_from_another_process_is_for_one_call(node, durable_url):
    @durable
    async def handler(ctx):
        if ctx.resumed:
            with suppress(TimeoutError):
                return await ctx.wait("approval", timeout=0.2)
            return "no signal"
        await ctx.wait("approval", timeout=0.9)
        raise InputRequired("More?")

    runner, other = await node(handler, store=durable_url), await node(handler, store=durable_url)
    task = await runner.client.send("go", blocking=False)
    await other.tasks.signal(task.id, "approval", "yes")
    await ended(runner.client, task.id)
    assert (await runner.client.send("more", task_id=task.id)).text == "no signal"


async def test_a_signal_may_come_before_its_task_is_stored(node, durable_url):
    @durable
    async def handler(ctx):
        await ctx.step("call back", other.tasks.signal, ctx.task_id, "done", "early")
        return await ctx.wait("done", timeout=5)

    agent, other = await node(handler, store=durable_url), await node(handler, store=durable_url)
    assert (await agent.client.send("go")).text == "early"


async def test_a_question_that_times_out_begins_a_turn_with_no_deadline(node):
    @durable
    async def handler(ctx):
        with suppress(TimeoutError):
            await ctx.ask("ok", "?", timeout=0.5)
        return await ctx.step("default", asyncio.sleep, 0.05, "default")

    client = (await node(handler)).client
    task = await client.send("go", metadata={"timeoutSeconds": 0.3})
    while (await client.get_task(task.id)).state.is_paused:
        await asyncio.sleep(0.05)
    assert (await ended(client, task.id)).text == "default"


async def test_a_cancel_that_races_with_a_signal_is_told(node, tmp_path):
    told = []

    @durable
    async def handler(ctx):
        try:
            await ctx.wait("first")
            await ctx.wait("never")
        except asyncio.CancelledError:
            told.append(ctx.task_id)
            raise

    agent = await node(handler, store=f"sqlite:///{tmp_path}/t.db")
    tasks = [await agent.client.send("go", blocking=False) for _ in range(40)]
    await asyncio.sleep(0.2)
    for number, task in enumerate(tasks):
        await agent.tasks.signal(task.id, "first")
        await asyncio.sleep(number * 0.00005)
        await agent.client.cancel_task(task.id)
    await until(lambda: len(told) >= len(tasks))
    assert sorted(told) == sorted(task.id for task in tasks)


async def test_a_cancel_that_meets_a_rerun_is_told_where_the_task_stood(node):
    runs, stops, undone, is_replaying = [], [], [], asyncio.Event()

    @durable
    async def handler(ctx):
        runs.append(ctx.task_id)
        booked = ctx.state.setdefault("booked", [])
        booked.append(await ctx.step("fly", lambda: "flight"))
        if len(runs) == 2:
            is_replaying.set()
            await asyncio.sleep(60)
        booked.append(await ctx.step("stay", lambda: "hotel"))
        try:
            await ctx.wait("confirm")
            await ctx.wait("never")
        finally:
            stops.append(ctx.task_id)
            if ctx.is_cancelled:
                undone.extend(booked)

    agent = await node(handler)
    task = await agent.client.send("go", blocking=False)
    await until(lambda: stops)
    await agent.tasks.signal(task.id, "confirm")
    await is_replaying.wait()
    assert (await agent.client.cancel_task(task.id)).state.label == "canceled"
    await until(lambda: undone)
    assert undone == ["flight", "hotel"]
