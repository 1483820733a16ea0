"""How each way for a request to end is counted."""

import asyncio

import pytest
from aiohttp import web

from a2a_aio.bench import attempt
from a2a_aio.bench.modes import make_load
from a2a_aio.bench.plan import Address, Job, Plan
from a2a_aio.bench.results import summarize
from a2a_aio.bench.tally import Tally
from tests.bench.test_load import DONE, REFUSAL, answering, chunk, rpc, streaming, task
from tests.programs import free_port

WORKING = task("", "WORKING")
REPLY = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}}


def status(state):
    return {"statusUpdate": {"taskId": "t", "status": {"state": f"TASK_STATE_{state}"}}}


def left_open(*events, comment=False):
    async def handler(request):
        response = await streaming(*events)(request)
        while request.transport:
            await asyncio.sleep(0.02)
            if comment and request.transport:
                await response.write(b": ping\r\n\r\n")
        return response

    return handler


async def load(url, mode="streams", timeout=5):
    plan = Plan(mode, 2, "go", duration=0.2, timeout=timeout)
    tally = Tally(plan.tick)
    await make_load(Job(Address(url, "JSONRPC", "1.0", None, {}), plan, 0, 1), tally)
    return summarize(plan, [tally.snapshot(0, is_final=True)], None)


@pytest.fixture
def measure(serve):
    async def measure(handler, **options):
        app = web.Application()
        app.router.add_post("/", handler)
        return await load(await serve(app), **options)

    return measure


def outcome(run):
    return run.completed, run.failed, {kind: item.count for kind, item in run.errors.items()}


@pytest.mark.parametrize(
    ("kind", "handler"),
    [
        ("cut", streaming(WORKING, chunk("a"), cut=True)),
        ("cut", streaming(WORKING, DONE, cut=True)),
        ("no closing status", streaming(WORKING, chunk("a"))),
        ("no closing status", streaming(WORKING, REPLY)),
        ("no closing status", streaming(REPLY, chunk("a"))),
        ("no closing status", streaming()),
        ("no closing status", answering(rpc(WORKING))),
        ("task failed", streaming(WORKING, status("FAILED"))),
        ("task rejected", streaming(task("", "REJECTED"))),
        ("task canceled", streaming(WORKING, status("CANCELED"))),
        ("unreadable", streaming(WORKING, status("FAILED"), DONE)),
        ("unreadable", answering("hello")),
        ("A2A error -32001", answering(REFUSAL)),
        ("HTTP 503", answering({}, status=503)),
    ],
)
async def test_a_failure_is_never_counted_as_completed(measure, kind, handler):
    run = await measure(handler)
    assert outcome(run) == (0, 2, {kind: 2})
    assert "total" not in run.timings_ms


@pytest.mark.parametrize(
    ("handler", "chunks", "paused"),
    [
        (streaming(WORKING, chunk("a"), chunk("b"), DONE), 4, 0),
        (streaming(status("WORKING"), chunk("a"), DONE), 2, 0),
        (streaming(WORKING, status("INPUT_REQUIRED")), 0, 2),
        (streaming(REPLY), 0, 0),
        (answering(rpc(task("a"))), 0, 0),
        (left_open(WORKING, DONE), 0, 0),
    ],
)
async def test_what_counts_as_completed(measure, monkeypatch, handler, chunks, paused):
    monkeypatch.setattr(attempt, "LINGER_SECONDS", 0.05)
    run = await measure(handler)
    assert (outcome(run), run.chunks, run.paused) == ((2, 0, {}), chunks, paused)


async def test_beats_do_not_put_off_the_timeout(measure):
    run = await measure(left_open(WORKING, comment=True), timeout=0.2)
    assert outcome(run) == (0, 2, {"timeout": 2})


async def test_a_comment_is_a_heartbeat(measure):
    run = await measure(left_open(WORKING, comment=True), mode="idle")
    assert (outcome(run), run.held) == ((0, 0, {}), 2)
    assert run.heartbeats >= 2


async def test_an_idle_stream_must_stay_open(measure):
    run = await measure(streaming(WORKING, DONE), mode="idle")
    assert (outcome(run), run.held) == ((0, 2, {"ended early": 2}), 0)


async def test_a_server_that_has_gone():
    assert outcome(await load(f"http://127.0.0.1:{free_port()}")) == (0, 2, {"connect": 2})
