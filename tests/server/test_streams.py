"""Heartbeats, and readers that are slow or gone."""

import asyncio
import gc
import json
import logging
import math
import socket
import time

import aiohttp
import pytest
from aiohttp import web

from a2a_aio import A2AServer, Limits
from a2a_aio.engine.broadcast import Broadcast
from a2a_aio.server import heartbeat
from tests.handlers import Held, interview
from tests.wire import (
    GRPC,
    V03,
    Peer,
    Refused,
    briefs,
    http_only,
    json_rpc_only,
    streamed_text,
    until,
)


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


@http_only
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


@http_only
async def test_none_turns_beats_off(serve, http, dialect, monkeypatch):
    held, app = Held(), web.Application()
    A2AServer(held, name="on").setup(app, prefix="on")
    A2AServer(held, name="off", heartbeat_interval=None).setup(app, prefix="off")
    url = await serve(app)
    on, off = (Peer(http, f"{url}/{name}", dialect) for name in ("on", "off"))
    sending = asyncio.create_task(off.request("send", off.params("go")))
    beating, silent = await on.stream("go"), await off.stream("go")
    await until(lambda: len(held.started) == 3)
    for stream in (beating, silent):
        await stream.take(3)
    # A day passes. The agents share one heartbeat, so a second beat shows that it has seen both.
    monkeypatch.setattr(heartbeat, "monotonic", lambda: time.monotonic() + 86_400)
    assert all(beat["metadata"]["heartbeat"] for beat in await beating.take(2))
    held.release.set()
    assert briefs(await silent.rest()) == ["b", "status:completed"]
    assert (await (await sending).read()).startswith(b"{")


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
    def broadcasts():
        return [
            each for each in gc.get_objects() if type(each) is Broadcast and each.task.id == task.id
        ]

    url = await serve(interview, heartbeat_interval=None, handler_cancellation=handler_cancellation)
    idle = asyncio.all_tasks()
    async with aiohttp.ClientSession() as http:
        agent = Peer(http, url)
        task = await agent.send("one")
        for watcher in [await agent.subscribe(task.id) for _ in range(3)]:
            watcher.hang_up()
    await until(lambda: asyncio.all_tasks() <= idle)
    # A task that has just ended keeps its traceback until its callbacks have run.
    await asyncio.sleep(0)
    gc.collect()
    assert not broadcasts()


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


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux has the option")
async def test_a_stalled_reader_is_cut_while_the_kernel_still_takes_our_writes(serve):
    def with_small_window(address):
        reader = socket.socket(*address[:3])
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        return reader

    async def handler(ctx):
        await ctx.receive()
        # More than the reader's window, and less than the server's send buffer.
        yield "x" * 12_000
        await ctx.receive()

    limits = Limits(reader_stall_seconds=0.2, shutdown_grace_seconds=0)
    url = await serve(handler, limits=limits, store="memory://")
    connections = serve.runners[url].server
    narrow = aiohttp.TCPConnector(socket_factory=with_small_window)
    async with aiohttp.ClientSession(connector=narrow) as http:
        agent = Peer(http, url)
        stream = await agent.stream("go")
        task = await stream.next()
        stream.response.connection.transport.pause_reading()
        [stalled] = connections.connections
        await agent.send("more", taskId=task.id, wait=False)
        await until(lambda: stalled not in connections.connections)
        assert (await agent.get(task.id)).state == "working"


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
    with pytest.raises(Refused if agent.dialect is GRPC else aiohttp.ClientError):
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


def compressing_app(way):
    @web.middleware
    async def afterwards(request, handler):
        response = await handler(request)
        response.enable_compression()
        return response

    async def on_prepare(request, response):
        response.enable_compression()

    if way == "middleware":
        return web.Application(middlewares=[afterwards])
    app = web.Application()
    app.on_response_prepare.append(on_prepare)
    return app


@json_rpc_only
@pytest.mark.parametrize("way", ["middleware", "signal"])
async def test_a_host_that_compresses_holds_back_no_event_and_no_padding(start, way, caplog):
    held, app = Held(), compressing_app(way)
    A2AServer(held, heartbeat_interval=0.02).setup(app)
    agent = (await start(app)).with_headers(**{"Accept-Encoding": "gzip"})
    stream = await agent.stream("go")
    assert (await stream.next()).state == "submitted"
    padded = await agent.request("send", agent.params("go"))
    assert await padded.content.readexactly(2) == b"  "
    held.release.set()
    assert (await stream.rest())[-1].state == "completed"
    result = agent.dialect.result(json.loads(await padded.content.read()))
    assert agent.dialect.event(result).texts == ["ab"]
    assert (await agent.send("go")).texts == ["ab"]
    assert not caplog.text


@pytest.mark.parametrize("ending", ["closed", "hung up"])
async def test_the_access_log_counts_the_bytes_of_a_stream(serve, ending, caplog):
    async def handler(ctx):
        yield "x" * 100_000
        if ctx.text == "hung up":
            await ctx.receive()

    def logged():
        return [each.response_size for each in caplog.records if each.name == "aiohttp.access"]

    caplog.set_level(logging.INFO, "aiohttp.access")
    url = await serve(handler)
    body = json.dumps(V03.body("stream", Peer(None, "", V03).params(ending))).encode()
    reader, writer = await asyncio.open_connection(*serve.runners[url].addresses[0], limit=2**20)
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
    writer.write(head + body)
    received = await reader.readuntil(b"x" * 100_000)
    received += await reader.readuntil(b"\r\n0\r\n\r\n" if ending == "closed" else b"\r\n")
    writer.close()
    await until(logged)
    # aiohttp also counts the last, empty chunk, which it tries to write to a reader that is gone.
    assert logged() == [len(received) + (0 if ending == "closed" else len(b"0\r\n\r\n"))]
