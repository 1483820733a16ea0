"""Only a dead process loses its tasks. Clocks here run fast, so that a lease passes in a second."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from a2a_aio import A2AClient, InputRequired, TaskState
from a2a_aio.engine.leases import Judge
from a2a_aio.stores.records import Append, Claim
from a2a_aio.testing import Clock
from tests.handlers import Held, echo, interview
from tests.lost_answers import lose_the_answer_to, saves
from tests.wire import V10, briefs, refusal, streamed_text, until

LEASE = 1.0


@pytest.fixture
def dialect():
    return V10


def fast():
    return Clock(speed=10 / LEASE)


def test_a_node_is_dead_once_its_count_has_stood_still_for_five_rounds():
    judge = Judge()
    verdicts = [judge.dead({"alive": n, "slow": n // 5, "dead": 3}) for n in range(11)]
    assert verdicts == [{}] * 5 + [{"dead": 3}] * 6


async def test_a_step_of_the_clock_fails_no_task(start, durable_url):
    held, clock = Held(), fast()
    agents = [await start(held, store=durable_url, clock=clock) for _ in range(2)]
    streams = [await agents[number % 2].stream("go") for number in range(40)]
    for seconds in (15, 60, -600, 86_400):
        clock.step(seconds)
        await asyncio.sleep(LEASE / 3)
    held.release.set()
    assert {briefs(await stream.rest())[-1] for stream in streams} == {"status:completed"}


async def test_a_blocked_loop_is_not_taken_for_a_store_that_is_away(start, durable_url):
    async def handler(ctx):
        await asyncio.sleep(0)
        # Twice as long as a call to the store may take.
        time.sleep(0.8 * (ctx.text == "block"))
        return ctx.text

    agent = await start(handler, store=durable_url, clock=fast())
    keyed = (agent.with_headers(**{"Idempotency-Key": str(number)}) for number in range(30))
    texts = ["block" if number == 10 else "hi" for number in range(30)]

    async def send(caller, number):
        await asyncio.sleep(number / 2000)
        return (await caller.send(texts[number])).texts[0]

    assert await asyncio.gather(*map(send, keyed, range(30), strict=True)) == texts


async def test_running_tasks_outlast_five_minutes_without_their_store(start):
    held, clock = Held(), Clock(speed=100)
    one, two = [await start(held, clock=clock) for _ in range(2)]
    stream = await one.stream("go")
    task, *_ = await stream.take(3)
    watcher, sending = await two.subscribe(task.id), asyncio.create_task(two.send("go"))
    await until(lambda: len(held.started) == 2)
    await two.get(held.started[1])
    with closing(sqlite3.connect("a2a-tasks.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        held.release.set()
        await asyncio.sleep(clock.real(330))
        response = await one.request("send", one.params("meanwhile"))
        assert (response.status, int(response.headers["Retry-After"]) > 1) == (503, True)
    assert briefs(await stream.rest()) == ["b", "status:completed"]
    assert streamed_text(await watcher.rest()) == "ab" == (await sending).texts[0]
    assert len(held.started) == 2


@pytest.mark.parametrize("kind", ["redis", "postgres"])
async def test_tasks_and_our_clients_calls_outlast_a_store_that_restarts(request, start, kind):
    held, server = Held(), request.getfixturevalue(kind)
    url = server.fresh()
    one, two = [await start(held, store=url, clock=fast()) for _ in range(2)]
    streams = [await agent.stream("go") for agent in (one, two)]
    await asyncio.to_thread(server.kill)
    async with A2AClient(one.url) as client:
        sending = asyncio.create_task(client.send("go"))
        try:
            await asyncio.sleep(2 * LEASE)
        finally:
            await asyncio.to_thread(server.start)
        await asyncio.sleep(1.5 * LEASE)
        held.release.set()
        assert (await sending).text == "ab"
    assert [briefs(await stream.rest())[-1] for stream in streams] == ["status:completed"] * 2
    assert len(held.started) == 3


@pytest.mark.parametrize(
    "is_chosen",
    [lambda write: type(write) is Append, saves(TaskState.COMPLETED)],
    ids=["output", "the end"],
)
@pytest.mark.parametrize("applied_after", [None, 0.2])
async def test_a_write_whose_answer_is_lost_costs_the_task_nothing(
    start, monkeypatch, is_chosen, applied_after
):
    async def handler(ctx):
        for text in "abc":
            await asyncio.sleep(0.05)
            yield text

    agent = await start(handler, clock=fast())
    applied = lose_the_answer_to(monkeypatch, is_chosen, applied_after)
    events = await agent.events("go")
    await until(lambda: applied)
    task = await agent.get(events[0].id)
    assert (events[-1].state, task.state, task.texts) == ("completed", "completed", ["abc"])


async def test_a_refused_answer_that_was_applied_is_taken_back(start, monkeypatch):
    async def handler(ctx):
        if not ctx.resumed:
            ctx.state["dish"] = "soup"
            raise InputRequired("How?")
        return f"{ctx.text} {ctx.state['dish']}"

    one, two = [await start(handler, clock=fast()) for _ in range(2)]
    paused = await one.send("go")
    lose_the_answer_to(monkeypatch, saves(TaskState.WORKING))
    assert (await one.request("send", one.params("cold", taskId=paused.id))).status == 503
    assert await two.reaches(paused.id, "input-required") == paused
    task = await two.send("hot", taskId=paused.id)
    assert (task.texts, task.history) == (["hot soup"], ["go", "How?", "hot"])


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_refused_key_that_was_claimed_is_free_for_the_retry(start, monkeypatch, elsewhere):
    agents = [await start(echo, clock=fast()) for _ in range(2)]
    first, retry = (agents[n].with_headers(**{"Idempotency-Key": "k"}) for n in (0, elsewhere))
    lose_the_answer_to(monkeypatch, lambda write: type(write) is Claim)
    await refusal(first.send("hi"))
    assert (await retry.send("hi")).texts == ["hi"]


async def test_a_task_that_was_refused_and_stored_does_not_stay_running(start, monkeypatch):
    held = Held()
    one, two = [await start(held, clock=fast()) for _ in range(2)]
    lose_the_answer_to(monkeypatch, saves(TaskState.WORKING), applied_after=0.1)
    await refusal(one.send("go", wait=False))
    await until(lambda: held.cancelled)
    await asyncio.sleep(0.15)
    assert "could not store" in (await two.reaches(held.started[0], "failed")).note


async def test_a_send_to_a_store_that_is_known_to_be_away_runs_nothing(start):
    seen = []

    async def handler(ctx):
        seen.append(ctx.text)
        return await echo(ctx)

    agent = await start(handler, clock=fast())
    with closing(sqlite3.connect("a2a-tasks.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        first, second = [
            await agent.request("send", agent.params(text)) for text in ("finds out", "is spared")
        ]
    # Only a message that has not run may be sent again without a key.
    assert (first.status, "Retry-After" in first.headers) == (503, False)
    assert "took the message" in await first.text()
    assert (second.status, "Retry-After" in second.headers) == (503, True)
    await agent.send("afterwards")
    assert seen == ["finds out", "afterwards"]


async def test_a_paused_task_is_untouched_by_leases(start, serve):
    agent = await start(interview, clock=fast())
    paused = await agent.send("one")
    await serve.stop(agent.url)
    agent = await start(interview, clock=fast())
    await asyncio.sleep(1.5 * LEASE)
    assert await agent.get(paused.id) == paused


@pytest.mark.parametrize("kind", ["redis", "postgres"])
async def test_a_store_that_has_hung_up_is_known_to_be_away_before_any_call(request, start, kind):
    held, server = Held(), request.getfixturevalue(kind)
    # So slow a clock that no renewal finds out first.
    agent = await start(held, store=server.fresh(), clock=Clock(speed=0.1))
    await asyncio.sleep(0.1)
    await asyncio.to_thread(server.kill)
    try:
        await asyncio.sleep(0.3)
        response = await agent.request("send", agent.params("go"))
    finally:
        await asyncio.to_thread(server.start)
    assert (response.status, "Retry-After" in response.headers, held.started) == (503, True, [])


async def test_a_lease_is_kept_without_a_connection_of_its_own(start, postgres):
    held, url = Held(), postgres.fresh()
    database = url.rpartition("/")[2]
    postgres.sql(
        f"CREATE ROLE of_{database} LOGIN; ALTER DATABASE {database} OWNER TO of_{database}"
    )
    one = await start(held, store=url.replace("postgres@", f"of_{database}@"), clock=Clock(speed=5))
    stream = await one.stream("go")
    held_now = postgres.sql(
        f"SELECT count(*) FROM pg_stat_activity WHERE usename = 'of_{database}'"
    )
    postgres.sql(f"ALTER ROLE of_{database} CONNECTION LIMIT {held_now}")
    await start(held, store=url, clock=Clock(speed=5))
    await asyncio.sleep(3.5)
    held.release.set()
    assert briefs(await stream.rest())[-1] == "status:completed"
