import asyncio
from datetime import timedelta

import aiohttp
import pytest

from a2a_aio import Artifact, InputRequired, Limits, Part, TaskArtifactUpdateEvent
from tests.handlers import Held, by_user_header, echo, interview
from tests.wire import http_only, refusal, until


def limits(**values):
    return Limits(shutdown_grace_seconds=0, **values)


async def status_of(agent, operation, params):
    response = await agent.request(operation, params)
    return response.status, response.headers.get("Retry-After")


async def test_running_tasks_are_limited_for_each_caller_and_in_all(start):
    handler = Held()
    bounds = limits(max_running_per_caller=2, max_running_tasks=3)
    agent = await start(handler, auth=by_user_header, limits=bounds)
    ann, bob = (agent.with_headers(User=name) for name in ("ann", "bob"))
    retried = ann.with_headers(**{"Idempotency-Key": "k"})
    tasks = [await each.send("hi", wait=False) for each in (retried, ann, bob)]
    assert await status_of(ann, "send", ann.params("hi")) == (429, "1")
    assert await status_of(bob, "stream", bob.params("hi")) == (503, "1")
    assert (await retried.send("hi", wait=False)).id == tasks[0].id
    await ann.cancel(tasks[1].id)
    await ann.send("hi", wait=False)
    assert (await ann.list())["totalSize"] == 3


async def test_naming_a_tenant_gives_a_caller_no_more_running_tasks(start):
    agent = await start(Held(), auth=by_user_header, limits=limits(max_running_per_caller=1))
    ann = agent.with_headers(User="ann")
    task = await ann.send("hi", wait=False)
    elsewhere = ann.params("hi", wait=False) | {"tenant": "other"}
    assert await status_of(ann, "send", elsewhere) == (429, "1")
    await ann.cancel(task.id)
    assert await status_of(ann, "send", elsewhere) == (200, None)
    assert await status_of(ann, "send", ann.params("hi", wait=False)) == (429, "1")


async def test_subscribers_are_limited(start):
    agent = await start(Held(), limits=limits(max_subscribers=2))
    task = await agent.send("hi", wait=False)
    streams = [await agent.subscribe(task.id) for _ in range(2)]
    assert await status_of(agent, "subscribe", {"id": task.id}) == (429, "1")
    await agent.cancel(task.id)
    assert [(await stream.rest())[-1].state for stream in streams] == ["canceled"] * 2


async def test_a_turn_that_runs_too_long_fails_with_its_output(start):
    handler = Held()
    agent = await start(handler, limits=limits(max_run_seconds=0.15))
    for task in await asyncio.gather(agent.send("a"), agent.send("b")):
        assert (task.state, task.texts, "max_run_seconds" in task.note) == ("failed", ["a"], True)
    await until(lambda: len(handler.cancelled) == 2)


async def test_parts_and_history_are_limited(start):
    agent = await start(interview, limits=limits(max_parts=2, max_history_bytes=1000))
    assert "max_parts" in (await refusal(agent.send("a", "b", "c"))).message
    task = await agent.send("a", "b")
    assert "max_history_bytes" in (await refusal(agent.send("x" * 1000, taskId=task.id))).message
    assert await agent.get(task.id) == task


@pytest.mark.parametrize("store", [None, "memory://"])
async def test_retention_deletes_old_finished_tasks_and_no_others(start, store):
    agent = await start(interview, store=store, retention=timedelta(seconds=0.3))
    paused = await agent.send("wait")
    # More than one purge takes.
    await asyncio.gather(*(agent.send("done", contextId=paused["contextId"]) for _ in range(210)))
    done = [await agent.send("done", contextId=paused["contextId"]) for _ in range(5)]
    assert (await agent.get(done[-1].id)).state == "completed"
    async with asyncio.timeout(10):
        while (await agent.list(contextId=paused["contextId"]))["totalSize"] > 1:
            await asyncio.sleep(0.05)
    assert (await refusal(agent.get(done[0].id))).code == -32001
    assert (await agent.get(paused.id)).state == "input-required"


@http_only
async def test_a_reader_that_never_reads_does_not_hold_up_shutdown(start, serve):
    agent = await start(echo, store="memory://", limits=limits(), shutdown_timeout=60)
    stream = await agent.stream("x" * 20_000_000)
    await asyncio.wait_for(serve.stop(agent.url), 20)
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.response.read()


@pytest.mark.parametrize("how", ["repeats", "joins"])
async def test_every_stream_of_a_task_counts_as_a_subscriber(start, how):
    agent = await start(Held(), limits=limits(max_subscribers=2))
    first = agent.with_headers(**{"Idempotency-Key": "k"})
    task = await first.send("hi", wait=False)
    caller, fields = (first, {}) if how == "repeats" else (agent, {"taskId": task.id})
    responses = [await caller.request("stream", agent.params("hi", **fields)) for _ in range(10)]
    assert [response.status for response in responses] == [200] * 2 + [429] * 8
    assert (await status_of(caller, "send", agent.params("hi", **fields)))[0] == 429
    # A refusal means that the message was not taken.
    assert len((await agent.get(task.id)).history) == (1 if how == "repeats" else 3)


async def test_the_output_limit_counts_what_the_task_holds(start):
    def update(text, append):
        artifact = Artifact(artifact_id="draft", parts=[Part(text)])
        return TaskArtifactUpdateEvent(artifact=artifact, append=append)

    async def handler(ctx):
        for _ in range(100):
            yield update("x" * 20_000, append=False)
        for _ in range(int(ctx.text)):
            yield update("y", append=True)
        raise InputRequired("Again?")

    agent = await start(handler, limits=limits(max_output_bytes=22_000))
    task = await agent.send("1000")
    task = await agent.send("1000", taskId=task.id)
    assert (task.state, task.texts) == ("input-required", ["x" * 20_000 + "y" * 1000])
    task = await agent.send("3000", taskId=task.id)
    assert task.state == "failed" and "max_output_bytes" in task.note
