"""Crashes and shutdowns of real processes, with the engine's own lease and grace period."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from a2a_aio import A2AClient, A2AError, RemoteTaskError, TaskState
from tests.faults.agent import noted, order, text_of
from tests.faults.cluster import cluster, until, webhook

RECOVERY_SECONDS = 15


async def read(stream):
    """The stream's text, and its error if it ends in one."""
    text = ""
    try:
        async for event in stream:
            text += event.text
    except A2AError as error:
        return text, error
    return text, None


async def test_tasks_of_a_dead_or_frozen_process_fail_for_good(tmp_path):
    async with (
        webhook() as (push, heard),
        cluster(tmp_path, 3) as (dead, frozen, alive),
        A2AClient(dead.url) as of_dead,
        A2AClient(frozen.url) as of_frozen,
        A2AClient(alive.url) as client,
    ):
        paused = await of_dead.send(order("paused", "ask", 1))
        # When the process thaws, the first is about to complete and the second is far from it.
        stories = [
            order("short", chunks=30),
            order("long", chunks=9999),
            order("dead", chunks=9999),
        ]
        tasks = [
            await owner.send(story, blocking=False, push=push)
            for owner, story in zip((of_frozen, of_frozen, of_dead), stories, strict=True)
        ]
        readers = [asyncio.create_task(read(client.subscribe(task.id))) for task in tasks]
        own_reader = asyncio.create_task(read(of_frozen.subscribe(tasks[1].id)))
        for task in tasks:
            while not (await client.get_task(task.id)).artifacts:
                await asyncio.sleep(0.02)
        # A process that is frozen with SQLite's write lock would stop the others as well.
        with closing(sqlite3.connect(tmp_path / "tasks.db")) as db:
            db.execute("BEGIN IMMEDIATE")
            dead.kill()
            frozen.freeze()
            await asyncio.sleep(0.05)

        async with asyncio.timeout(RECOVERY_SECONDS):
            endings = await asyncio.gather(*readers)
            await until(lambda: all(TaskState.FAILED in heard[task.id] for task in tasks))
        failed = [await client.get_task(task.id) for task in tasks]
        for story, task, (text, error) in zip(stories, failed, endings, strict=True):
            assert isinstance(error, RemoteTaskError) and "stopped unexpectedly" in error.reason
            assert task.state is TaskState.FAILED
            assert text and text == task.artifacts[0].parts[0].text
            assert text_of(story).startswith(text)

        frozen.thaw()
        async with asyncio.timeout(5):
            await until(lambda: {"short", "long"} <= {run[0] for run in noted(tmp_path, "stopped")})
            assert isinstance((await own_reader)[1], A2AError)
        assert [await of_frozen.get_task(task.id) for task in tasks] == failed
        assert await client.get_task(paused.id) == paused
        answer = order("answer", chunks=2)
        assert (await of_frozen.send(answer, task_id=paused.id)).text == text_of(answer)
        assert await frozen.stop() == 0
        assert [await client.get_task(task.id) for task in tasks] == failed
        assert not any(TaskState.COMPLETED in heard[task.id] for task in tasks)


async def stop_with_streams_open(folder, embedded):
    folder.mkdir()
    async with (
        webhook() as (push, heard),
        cluster(folder, 1, embedded=embedded) as (node,),
        A2AClient(node.url) as client,
    ):
        paused = await client.send(order("paused", "ask", 1))
        waiting = client.subscribe(paused.id)
        # Five seconds of work, which is inside the grace period.
        story, endless = order("finishing", chunks=100), order("endless", chunks=9999)
        streams = client.stream(story), client.stream(endless, push=push)
        for stream in (*streams, waiting):
            await anext(stream)
        readers = asyncio.gather(*map(read, streams))
        blocked = asyncio.create_task(client.send(order("blocked", chunks=9999)))
        await until(lambda: len(noted(folder)) == 4)

        stopping = asyncio.create_task(node.stop())
        finished, (text, error) = await readers
        assert finished == (text_of(story), None)
        assert isinstance(error, RemoteTaskError) and "shut down" in error.reason
        with pytest.raises(RemoteTaskError, match="shut down"):
            await blocked
        assert await stopping == 0
        assert heard[error.task_id][-1] is TaskState.FAILED
        assert len(noted(folder, "stopped")) == 4
        assert "Traceback" not in node.log.read_text()

        await node.start()
        assert (await client.get_task(error.task_id)).artifacts[0].parts[0].text == text
        # The subscriber of the paused task was cut, and comes back by itself.
        answer = order("answer", chunks=10)
        await client.send(answer, task_id=paused.id, blocking=False)
        assert await read(waiting) == (text_of(answer), None)


async def test_sigterm_gives_a_grace_period_under_serve_and_run_app(tmp_path):
    # Together, so that the grace period is waited for once.
    async with asyncio.TaskGroup() as group:
        group.create_task(stop_with_streams_open(tmp_path / "serve", embedded=False))
        group.create_task(stop_with_streams_open(tmp_path / "run_app", embedded=True))
