"""`concurrency`: tasks that wait in the store for a process with room."""

import asyncio

import pytest

from a2a_aio import A2AClient, A2AServer, InputRequired, TransportError, UsageError, durable
from tests.durable.conftest import ended, until
from tests.handlers import Held, echo
from tests.wire import DIALECTS, Peer


class Jobs:
    def __init__(self):
        self.started, self.running, self.most = [], 0, 0
        self.go = asyncio.Event()

    async def run(self, ctx):
        self.started.append(ctx.text)
        self.running += 1
        self.most = max(self.most, self.running)
        try:
            await self.go.wait()
            await asyncio.sleep(0.01)
        finally:
            self.running -= 1
        return ctx.text


@pytest.mark.parametrize("mark", [lambda handler: handler, durable], ids=["plain", "durable"])
async def test_the_rest_wait_and_run_oldest_first(node, any_url, mark):
    jobs, names = Jobs(), [str(number) for number in range(20)]
    options = {"concurrency": 4, "limits": {"max_running_tasks": 4}}
    client = (await node(mark(jobs.run), store=any_url, **options)).client
    tasks = [await client.send(name, blocking=False) for name in names]
    states = [(await client.get_task(task.id)).state.label for task in tasks]
    assert states == ["working"] * 4 + ["submitted"] * 16
    blocked = asyncio.create_task(client.send("last"))
    await asyncio.sleep(0.05)
    jobs.go.set()
    assert (await blocked).text == "last"
    assert [(await ended(client, task.id)).text for task in tasks] == names
    assert (jobs.most, jobs.started) == (4, [*names, "last"])


async def test_another_process_with_room_takes_them(node, durable_url):
    busy, idle = Jobs(), Jobs()
    client = (await node(busy.run, store=durable_url, concurrency=1)).client
    tasks = [await client.send(name, blocking=False) for name in "abcd"]
    idle.go.set()
    await node(idle.run, store=durable_url, concurrency=1)
    assert [(await ended(client, task.id)).text for task in tasks[1:]] == ["b", "c", "d"]
    assert (busy.started, idle.started, idle.most) == (["a"], ["b", "c", "d"], 1)


async def test_a_queued_task_can_be_followed_cancelled_and_sent_more(node, any_url, http):
    async def handler(ctx):
        return ctx.text + (await ctx.receive()).text

    agent = await node(handler, store=any_url, concurrency=1, heartbeat_interval=0.05)
    client = agent.client
    first, doomed, joined = [await client.send(name, blocking=False) for name in "abc"]
    raw = await Peer(http, agent.url, DIALECTS["1.0"]).subscribe(joined.id)
    await client.send("!", task_id=joined.id, blocking=False)
    assert (await client.cancel_task(doomed.id)).state.label == "canceled"
    await asyncio.sleep(0.2)
    assert (await client.send("?", task_id=first.id)).text == "a?"
    assert (await ended(client, joined.id)).text == "c!"
    events = await raw.rest()
    beats = [it for it in events if "heartbeat" in str(it)]
    assert {beat["status"]["state"] for beat in beats} == {"TASK_STATE_SUBMITTED"}
    assert "COMPLETED" in str(events[-1])


async def test_an_answer_waits_its_turn_too(node, any_url):
    jobs = Jobs()

    async def handler(ctx):
        if ctx.text == "ask":
            ctx.state["kept"] = "soup"
            raise InputRequired("For?")
        return await jobs.run(ctx) + ctx.state.get("kept", "")

    client = (await node(handler, store=any_url, concurrency=1)).client
    asked = await client.send("ask")
    await client.send("hog", blocking=False)
    answering = asyncio.create_task(client.send("four ", task_id=asked.id))
    await asyncio.sleep(0.2)
    assert jobs.started == ["hog"]
    jobs.go.set()
    assert (await answering).text == "four soup"


async def test_a_repeated_send_is_queued_once_and_the_queue_has_a_limit(node, any_url):
    jobs = Jobs()
    agent = await node(jobs.run, store=any_url, concurrency=1, limits={"max_queued_tasks": 2})
    async with A2AClient(agent.url, retries=0) as client:

        def send(name):
            return client.send(name, blocking=False, headers={"Idempotency-Key": name})

        tasks = [await send(name) for name in "abc"]
        with pytest.raises(TransportError, match="max_queued_tasks") as refused:
            await send("d")
        assert (refused.value.status, refused.value.did_nothing) == (503, True)
        assert (await send("c")).id == tasks[2].id
        await client.cancel_task(tasks[1].id)
        last = await send("d")
        jobs.go.set()
        await ended(client, last.id)
    assert jobs.started == ["a", "c", "d"]


async def test_a_shutdown_fails_a_plain_task_that_has_begun_and_keeps_the_queue(node, durable_url):
    handler = Held()
    agent = await node(handler, store=durable_url, concurrency=1)
    begun, queued = [await agent.client.send(name, blocking=False) for name in "ab"]
    await until(lambda: handler.started)
    await agent.stop()
    handler.release.set()
    client = (await node(handler, store=durable_url)).client
    assert (await ended(client, queued.id)).text == "ab"
    failed = await client.get_task(begun.id)
    assert (failed.state.label, failed.status.message.metadata) == ("failed", {"retryable": True})
    assert handler.started == [begun.id, queued.id]


@pytest.mark.parametrize("value", [0, -1, 1.5, "4", True])
def test_concurrency_must_be_a_count(value):
    with pytest.raises(UsageError, match="concurrency"):
        A2AServer(echo, concurrency=value)


async def test_a_new_send_does_not_overtake_the_queue(node, tmp_path):
    started, may_end = [], asyncio.Queue()

    async def handler(ctx):
        started.append(ctx.text[0])
        if ctx.text == "a":
            await may_end.get()

    client = (await node(handler, store=f"sqlite:///{tmp_path}/t.db", concurrency=1)).client
    for number in range(20):
        await client.send("a", blocking=False)
        await client.send("b" * 300_000, blocking=False)
        may_end.put_nowait(None)
        await asyncio.sleep(number * 0.0002)
        await client.send("c")
        await until(lambda: len(started) % 3 == 0)
    assert "".join(started) == "abc" * 20


async def test_tasks_whose_time_has_passed_do_not_hold_up_the_queue(node, clock):
    jobs = Jobs()
    clock.speed = 0.1
    client = (await node(jobs.run, concurrency=1)).client
    await client.send("first", blocking=False)
    for _ in range(30):
        await client.send("late", blocking=False, metadata={"timeoutSeconds": 0.01})
    last = await client.send("last", blocking=False)
    jobs.go.set()
    assert ((await ended(client, last.id)).text, jobs.started) == ("last", ["first", "last"])


async def test_a_cancelled_handler_keeps_its_slot_while_it_cleans_up(node):
    log = []

    async def handler(ctx):
        log.append("began")
        try:
            await asyncio.sleep(10 if ctx.text == "long" else 0)
        finally:
            await asyncio.sleep(0.1)
            log.append("ended")

    client = (await node(handler, concurrency=1)).client
    await client.cancel_task((await client.send("long", blocking=False)).id)
    await client.send("short")
    assert log == ["began", "ended"] * 2


async def test_a_cancel_is_told_at_a_question_whose_answer_is_still_queued(node):
    log = []

    @durable
    async def handler(ctx):
        if ctx.text == "busy":
            await asyncio.Event().wait()
        try:
            await ctx.ask("ok", "?")
        except asyncio.CancelledError:
            log.append("told")
            raise
        log.append("went on")

    client = (await node(handler, concurrency=1)).client
    task = await client.send("go")
    await client.send("busy", blocking=False)
    await client.send("yes", task_id=task.id, blocking=False)
    await client.cancel_task(task.id)
    await until(lambda: log)
    assert log == ["told"]


async def test_a_shutdown_fails_no_task_that_has_not_begun(node, tmp_path):
    started, store = [], f"sqlite:///{tmp_path}/t.db"

    async def handler(ctx):
        started.append(ctx.text)
        await (asyncio.Event().wait() if ctx.text == "busy" else asyncio.sleep(0))

    front = await node(handler, store=store, concurrency=1)
    await front.client.send("busy", blocking=False)
    tasks = [await front.client.send(str(number), blocking=False) for number in range(150)]
    for number in range(8):
        worker = await node(handler, store=store, concurrency=2)
        await asyncio.sleep(0.001 * number)
        await worker.stop()
    states = [(await front.client.get_task(task.id)).state.label for task in tasks]
    assert {str(at) for at, state in enumerate(states) if state == "failed"} <= set(started)
