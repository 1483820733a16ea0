"""Streams of every kind of part, and agents that are cut off, frozen or away."""

import asyncio
import signal
import socket
from contextlib import asynccontextmanager, contextmanager

import pytest
from aiohttp import web

from a2a_aio import (
    A2AClient,
    A2AServer,
    Artifact,
    DeadlineError,
    Part,
    TaskArtifactUpdateEvent,
    TransportError,
)
from a2a_aio.client.transports.http import _probing_socket
from a2a_aio.testing import Clock
from tests.client.scripted import CUT, HANG, chunk, status, task
from tests.handlers import Held
from tests.interop.cutting_proxy import cutting_proxy
from tests.programs import free_port, run_send, serving

WORKING, DONE = task("working"), status("completed")
PIECES = {
    "data": [Part(data={"row": number}) for number in range(250)],
    "file": [Part(raw=b"%d" % number) for number in range(250)],
}


def update(part, append=True, name="rows"):
    return TaskArtifactUpdateEvent(artifact=Artifact(artifact_id=name, parts=[part]), append=append)


async def rows(ctx):
    kind, layout = ctx.text.split()
    for number, part in enumerate(PIECES[kind]):
        yield update(part, name="rows" if layout == "together" else f"row {number}")
        await asyncio.sleep(0.002)


async def drafts(ctx):
    for number in range(100):
        yield update(Part(f"Draft {number}."), append=False)
        await asyncio.sleep(0.004)


@pytest.fixture(params=["same node", "another node"])
def two_ways_in(request, serve):
    """Gives a proxy's URL, and a function that cuts it and may send it on to another node."""

    @asynccontextmanager
    async def start(handler):
        urls = [await serve(handler), await serve(handler)]
        target = [urls[0]]
        async with cutting_proxy(lambda: target[0]) as (url, cut):

            def cut_and_move():
                target[0] = urls[request.param == "another node"]
                cut()

            yield url, cut_and_move

    return start


@pytest.mark.parametrize("away", [0, 0.25])
@pytest.mark.parametrize("order", ["data together", "file together", "data apart"])
async def test_each_part_comes_once_and_in_order(two_ways_in, order, away):
    async with two_ways_in(rows) as (url, cut), A2AClient(url, timeout=20) as client:
        parts = []
        async for event in client.stream(order):
            if isinstance(event.event, TaskArtifactUpdateEvent):
                parts += event.event.artifact.parts
                if len(parts) == 60:
                    cut()
                    await asyncio.sleep(away)
    assert parts == PIECES[order.split()[0]]


async def test_an_artifact_that_keeps_being_replaced_heals(two_ways_in):
    async with two_ways_in(drafts) as (url, cut), A2AClient(url, timeout=20) as client:
        stream, screen = client.stream("Write"), ""
        async for event in stream:
            screen = stream.text if event.rewrites else screen + event.text
            assert screen == stream.text
            if screen == "Draft 20." and event.rewrites and cut:
                cut = cut()
                await asyncio.sleep(0.1)
    assert screen == "Draft 99."


async def test_another_server_may_keep_replacing_an_artifact_too(peer, client):
    peer.on("message/stream", [WORKING, chunk("Stew", append=False), CUT])
    peer.on("tasks/resubscribe", [task("working", a="Broth"), chunk("Soup", append=False), DONE])
    peer.on("tasks/get", task("completed", a="Soup"))
    stream = client.stream("hello")
    assert [stream.text async for event in stream if event.rewrites] == ["Broth", "Soup"]


async def test_the_command_prints_a_rewritten_answer_at_the_end(serve):
    assert await run_send(await serve(drafts)) == (0, "Draft 0.\nDraft 99.\n")


async def test_parts_from_before_a_repeated_send_was_answered_come_as_updates(serve):
    @web.middleware
    async def lose_first_stream(request, handler):
        if request.method == "POST" and not lost:
            lost.append(await request.read())
            request.transport.abort()
        return await handler(request)

    lost, app = [], web.Application(middlewares=[lose_first_stream])
    A2AServer(rows).setup(app)
    async with A2AClient(await serve(app), retries=1) as client:
        events = [event.event async for event in client.stream("data together")]
    updates = [event for event in events if isinstance(event, TaskArtifactUpdateEvent)]
    assert [part for each in updates for part in each.artifact.parts] == PIECES["data"]


SLOW_AGENT = """
import asyncio
from a2a_aio import create_app

async def slow(ctx):
    yield "so"
    await asyncio.sleep(0.5)
    yield "up"

app = create_app(slow, heartbeat_interval=0.1)
"""


@pytest.fixture
async def agent_process(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_AGENT)
    async with serving(port := free_port(), "slow:app") as process:
        yield process, f"http://127.0.0.1:{port}"


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


async def test_a_frozen_agent_is_given_up(agent_process):
    process, url = agent_process
    # The agent's heartbeats are not hurried, and three of them are never less than a second.
    async with A2AClient(url, clock=Clock(speed=200)) as client:
        stream = client.stream("hello")
        await anext(stream)
        sending = asyncio.create_task(client.send("hello"))
        await asyncio.sleep(0.1)
        with frozen(process):
            calls = [client.get_task(stream.task.id), client.cancel_task("absent")]
            errors = await asyncio.gather(*calls, _read(stream), sending, return_exceptions=True)
    assert all(isinstance(error, TransportError) for error in errors)
    assert all("has been silent for" in str(error) for error in errors)


@pytest.mark.parametrize("options", [{}, {"binding": "HTTP+JSON"}], ids=["jsonrpc", "rest"])
async def test_work_goes_on_through_another_node_when_one_goes_silent(serve, options):
    handler = Held()
    urls = [await serve(handler, heartbeat_interval=0.1) for _ in range(2)]
    async with (
        cutting_proxy(lambda: urls[0]) as (url, cut),
        A2AClient(url, timeout=20, **options) as client,
    ):
        calls = asyncio.gather(client.send("hello"), _read(client.stream("hello")))
        while len(handler.started) < 2:
            await asyncio.sleep(0.01)
        urls.reverse()
        cut(silently=True)
        handler.release.set()
        sent, streamed = await calls
    assert (sent.text, streamed, len(handler.started)) == ("ab", "ab", 2)


async def _read(stream):
    return "".join([event.text async for event in stream])


async def test_a_callers_timeout_replaces_the_limit_on_a_get(peer):
    peer.on("tasks/get", [b" ", HANG])
    async with A2AClient(peer.url, clock=Clock(speed=1000)) as client:
        with pytest.raises(TransportError, match="silent"):
            await client.get_task("t1")
        with pytest.raises(DeadlineError):
            await client.get_task("t1", timeout=0.3)


@pytest.mark.parametrize(
    "beat", [b": ping\n\n", status("working", metadata={"heartbeat": True})], ids=["ping", "update"]
)
async def test_heartbeats_that_stop_are_missed_on_any_server(peer, client, beat):
    peer.on("message/stream", [WORKING, chunk("so"), *[0.1, beat] * 4, HANG])
    peer.on("tasks/get", task("completed", a="soup"))
    assert await _read(client.stream("hello")) == "soup"


async def test_a_slow_agent_with_no_heartbeats_is_waited_for(peer, client):
    peer.on("message/stream", [b": hello\n\n", WORKING, b": hello\n\n", 1.3, chunk("soup"), DONE])
    assert await _read(client.stream("hello")) == "soup"
    assert peer.methods == ["message/stream"]


async def test_a_slow_reader_is_not_taken_for_a_silent_agent(serve):
    async with A2AClient(await serve(drafts, heartbeat_interval=0.02)) as client:
        stream = client.stream("Write")
        await anext(stream)
        await asyncio.sleep(1.3)
        assert len([event async for event in stream if event.text]) == 100


async def test_an_agent_that_is_away_is_waited_for_five_minutes(serve):
    handler, clock = Held(), Clock(speed=200)
    target = [await serve(handler)]
    async with (
        cutting_proxy(lambda: target[0]) as (url, cut),
        A2AClient(url, clock=clock) as client,
    ):

        async def outcomes_after(seconds):
            handler.release.clear()
            calls = client.send("hello"), _read(client.stream("hello"))
            both, started = asyncio.gather(*calls, return_exceptions=True), len(handler.started)
            while len(handler.started) < started + 2:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.05)
            agent, target[0] = target[0], None
            cut()
            await clock.sleep(seconds)
            target[0] = agent
            handler.release.set()
            return await both

        sent, streamed = await outcomes_after(120)
        assert (sent.text, streamed) == ("ab", "ab")
        assert [type(error) for error in await outcomes_after(400)] == [TransportError] * 2


async def test_a_send_is_not_held_for_an_agent_that_a_restart_makes_forget_it(serve):
    handler = Held()
    target = [await serve(handler, store="memory://")]
    async with (
        cutting_proxy(lambda: target[0]) as (url, cut),
        A2AClient(url, clock=Clock(speed=20), timeout=5) as client,
    ):
        sending = asyncio.create_task(client.send("hello"))
        while not handler.started:
            await asyncio.sleep(0.01)
        target[0] = None
        cut()
        with pytest.raises(TransportError) as caught:
            await sending
    assert not isinstance(caught.value, DeadlineError)


def test_keepalive_is_set_under_the_name_that_macos_has(monkeypatch):
    idle = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
    monkeypatch.delattr(socket, "TCP_KEEPIDLE", raising=False)
    monkeypatch.setattr(socket, "TCP_KEEPALIVE", idle, raising=False)
    with _probing_socket((socket.AF_INET, socket.SOCK_STREAM, 0)) as sock:
        assert sock.getsockopt(socket.IPPROTO_TCP, idle) == 30
