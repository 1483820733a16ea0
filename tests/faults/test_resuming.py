"""Durable tasks in real processes that are killed or frozen."""

import asyncio
import sqlite3
from contextlib import closing
from time import monotonic

import aiohttp

from a2a_aio import A2AClient, TaskState
from tests.durable.conftest import ended, shown_by
from tests.faults.agent import noted, order, step_notes, text_of, without_takes
from tests.faults.cluster import cluster, until
from tests.wire import DIALECTS, Peer


async def test_a_killed_or_frozen_processs_tasks_go_on_within_15_seconds(tmp_path):
    story = order("story", chunks=62)
    async with (
        cluster(tmp_path, 3, durable=True) as (dead, frozen, alive),
        A2AClient(dead.url) as of_dead,
        A2AClient(alive.url) as client,
        aiohttp.ClientSession() as http,
    ):
        killed = await of_dead.send(story, blocking=False)
        stale = await Peer(http, frozen.url, DIALECTS["1.0"]).stream(story)
        task_ids = [killed.id, (await stale.next()).id]
        readers = asyncio.gather(*(shown_by(client.subscribe(name)) for name in task_ids))
        await until(lambda: sum(name == "story/1" for _, name, _ in step_notes(tmp_path)) == 2)
        await asyncio.sleep(0.5)
        # A process that is frozen with SQLite's write lock would stop the others as well.
        with closing(sqlite3.connect(tmp_path / "tasks.db")) as db:
            db.execute("BEGIN IMMEDIATE")
            dead.kill()
            frozen.freeze()
            await asyncio.sleep(0.05)
        async with asyncio.timeout(15):
            await until(lambda: len(noted(tmp_path)) == 4)
        for text, rewrites in await readers:
            assert (without_takes(text), rewrites) == (text_of(story), 1)
        done, notes = [await client.get_task(name) for name in task_ids], step_notes(tmp_path)

        before = stale.response.content.read_nowait()
        frozen.thaw()
        after = b""
        try:
            while data := await stale.response.content.readany():
                after += data
        except aiohttp.ClientPayloadError:
            pass
        # One chunk may have been on its way out when the process froze.
        assert before.count(b"artifactUpdate") > 31 and after.count(b"artifactUpdate") <= 1
        assert await frozen.stop() == 0
        assert [await client.get_task(name) for name in task_ids] == done
        assert step_notes(tmp_path) == notes
    assert sum(kind == "step" and name == "story/0" for kind, name, _ in notes) == 2
    assert [task.metadata for task in done] == [{"attempt": 2}] * 2


async def test_another_process_carries_on_within_a_second_of_a_handover(tmp_path):
    async with (
        cluster(tmp_path, 2, durable=True, grace_seconds=0.1) as (leaving, staying),
        A2AClient(leaving.url) as client,
    ):
        await client.send(order("long", chunks=2000), blocking=False)
        began = monotonic()
        stopping = asyncio.create_task(leaving.stop())
        await until(lambda: staying.process.pid in [pid for _, _, pid in noted(tmp_path)])
        assert monotonic() - began < 1.1
        assert await stopping == 0


async def test_a_queue_outlives_a_kill(tmp_path):
    async with (
        cluster(tmp_path, 1, concurrency=1, lease_seconds=1) as (node,),
        A2AClient(node.url) as client,
    ):
        orders = [order("first", chunks=999), order("second", chunks=1)]
        first, second = [await client.send(text, blocking=False) for text in orders]
        node.kill()
        await node.start()
        assert (await ended(client, second.id)).text == text_of(orders[1])
        failed = await ended(client, first.id)
    assert (failed.state, failed.status.message.metadata) == (TaskState.FAILED, {"retryable": True})
    assert [name for name, _, _ in noted(tmp_path)] == ["first", "second"]


async def test_a_task_that_keeps_killing_its_process_fails_and_says_so(tmp_path):
    async with (
        cluster(tmp_path, 1, durable=True, lease_seconds=0.2) as (node,),
        A2AClient(node.url) as client,
    ):
        task = await client.send(order("poison", chunks=2000), blocking=False)
        for crashes in range(1, 11):
            await until(lambda: len(noted(tmp_path)) == crashes)  # noqa: B023
            node.kill()
            await node.start()
        failed = await ended(client, task.id)
    assert "stopped 10 times while this task made no progress" in failed.status.text
    assert len(noted(tmp_path)) == 10
