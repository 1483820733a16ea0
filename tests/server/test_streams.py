"""Heartbeats, and readers that are slow or gone."""

import asyncio
import gc
import json
import math

import aiohttp
import pytest
from aiohttp import web

from a2a_aio import A2AServer, Limits
from a2a_aio.engine.feed import Feed
from tests.handlers import Held, interview
from tests.wire import V03, Peer, briefs, json_rpc_only, streamed_text, until


async def test_a_quiet_working_stream_gets_beats_that_are_not_stored(start):
    agent = await start(Held(), heartbeat_interval=0.03)
    task, *_, beat = await (await agent.stream("go")).take(4)
    assert (beat.id, beat.state, beat["metadata"]["heartbeat"]) == (task.id, "working", True)
    assert beat["metadata"]["elapsedSeconds"] >= 0.03
    if agent.dialect is V03:
        assert beat.note.startswith("Processing... (") and beat["final"] is False
    else:
        assert "message" not in beat["status"]
    stored = await agent.get(task.id)
    assert "metadata" not in stored and "message" not in stored["status"]


async def test_only_quiet_streams_get_beats(start):
    async def handler(ctx):
        while True:
            await asyncio.sleep(0.005 if ctx.text == "busy" else 60)
            yield "x"

    agent = await start(handler, heartbeat_interval=0.4)
    busy, quiet = await agent.stream("busy"), await agent.stream("quiet")
    assert (await quiet.take(3))[-1]["metadata"]["heartbeat"]
    await agent.cancel((await busy.next()).id)
    assert "heartbeat" not in str(await busy.rest())


async def test_the_beat_on_a_paused_task_is_a_comment(start):
    agent = await start(interview, heartbeat_interval=0.02)
    watcher = await agent.subscribe((await agent.send("one")).id)
    await watcher.next()
    assert (await watcher.frame()).startswith(b":")


@json_rpc_only
async def test_a_slow_send_gets_whitespace_before_its_json(start):
    held = Held()
    agent = await start(held, heartbeat_interval=0.02)
    response = await agent.request("send", agent.params("go"))
    assert await response.content.readexactly(2) == b"  "
    assert response.headers["X-Accel-Buffering"] == "no"
    held.release.set()
    result = agent.dialect.result(json.loads(await response.content.read()))
    assert agent.dialect.event(result).texts == ["ab"]


async def test_none_turns_beats_off(start):
    held = Held()
    agent = await start(held, heartbeat_interval=None)
    asyncio.get_running_loop().call_later(0.3, held.release.set)
    response, events = await asyncio.gather(
        agent.request("send", agent.params("go")), agent.events("go")
    )
    assert (await response.read()).startswith(b"{") and len(events) == 5


async def test_an_app_has_one_heartbeat_task_and_a_stream_none_of_its_own(serve, http):
    app = web.Application()
    for name in ("one", "two"):
        A2AServer(interview, name=name, heartbeat_interval=0.02).setup(app, prefix=name)
    agent = Peer(http, await serve(app) + "/one")
    task = await agent.send("one")
    before = len(asyncio.all_tasks())
    watchers = [await agent.subscribe(task.id) for _ in range(20)]
    # aiohttp itself has one task for a connection, and one for its request.
    assert len(asyncio.all_tasks()) - before <= 2 * len(watchers)
    assert [each.get_name() for each in asyncio.all_tasks()].count("a2a-heartbeat") == 1


@pytest.mark.parametrize("handler_cancellation", [False, True])
async def test_readers_that_hang_up_and_paused_tasks_hold_nothing(serve, handler_cancellation):
    def feeds():
        return [each for each in gc.get_objects() if type(each) is Feed and each.fold.id == task.id]

    url = await serve(interview, heartbeat_interval=None, handler_cancellation=handler_cancellation)
    idle = asyncio.all_tasks()
    async with aiohttp.ClientSession() as http:
        agent = Peer(http, url)
        task = await agent.send("one")
        for watcher in [await agent.subscribe(task.id) for _ in range(3)]:
            watcher.hang_up()
    await until(lambda: asyncio.all_tasks() <= idle)
    gc.collect()
    assert not feeds()


async def flood(ctx):
    for number in range(200):
        yield f"{number:04}" * 25_000
    await ctx.receive()


@pytest.mark.parametrize(
    "limit", [{"reader_stall_seconds": 0.2}, {"max_reader_lag_bytes": 2**20}], ids=str
)
async def test_a_stalled_reader_is_cut_and_the_task_goes_on(serve, http, limit):
    agent = Peer(http, await serve(flood, limits=Limits(**limit), store="memory://"))
    idle = asyncio.all_tasks()
    stream = await agent.stream("go")
    task = await stream.next()
    # Only the handler is left once the server has dropped the connection.
    await until(lambda: len(asyncio.all_tasks() - idle) == 1)
    with pytest.raises(aiohttp.ClientError):
        await stream.rest()
    assert len((await agent.send("end", taskId=task.id)).texts[0]) == 20_000_000


async def test_a_slow_reader_delays_no_one_and_skips_nothing(serve, http):
    limits = Limits(reader_stall_seconds=math.inf)
    agent = Peer(http, await serve(flood, limits=limits, store="memory://"))
    slow = await agent.stream("go")
    opening = await slow.next()
    task = await agent.send("end", taskId=opening.id)
    assert streamed_text([opening, *await slow.rest()]) == task.texts[0]


async def test_many_busy_tasks_finish_beside_a_reader_that_never_reads(serve):
    async def handler(ctx):
        for _ in range(2000):
            yield "x" * 20

    url = await serve(handler)
    idle = asyncio.all_tasks()
    async with aiohttp.ClientSession() as http:
        agent = Peer(http, url)
        unread = await http.post(url, json=agent.dialect.body("stream", agent.params("go")))
        streams = [await agent.stream("go") for _ in range(29)]
        assert (await http.get(url + "/.well-known/agent-card.json")).status == 200
        for stream in streams:
            frames = await stream.response.read()
            assert frames.count(b"artifactUpdate") == 2000 and b"COMPLETED" in frames[-200:]
        unread.close()
    await until(lambda: asyncio.all_tasks() <= idle)


async def test_shutdown_cuts_the_subscribers_of_a_paused_task(start, serve):
    agent = await start(interview)
    watcher = await agent.subscribe((await agent.send("one")).id)
    assert briefs(await watcher.take(1)) == ["task:input-required"]
    await serve.stop(agent.url)
    with pytest.raises(aiohttp.ClientError):
        await watcher.rest()


async def test_each_of_a_crowd_gets_every_chunk_as_its_own_event(start):
    async def handler(ctx):
        await ctx.receive()
        for number in range(30):
            yield f"{number} "
            await asyncio.sleep(0.0005)
        await ctx.receive()

    agent = await start(handler)
    task = await agent.send("hi", wait=False)
    crowd = [await agent.subscribe(task.id) for _ in range(60)]
    await agent.send("go", taskId=task.id, wait=False)
    expected = ["task:working", *(f"{number} " for number in range(30))]
    for stream in crowd:
        assert briefs(await stream.take(31)) == expected
