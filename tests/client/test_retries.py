import asyncio
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from a2a_aio import (
    A2AClient,
    A2AServer,
    DeadlineError,
    InputRequired,
    Limits,
    TaskState,
    TransportError,
)
from a2a_aio.testing import Clock
from tests.handlers import Held

QUICK = Clock(speed=100)


class Flaky:
    """An agent whose next calls meet `faults`: a response to give, or None to lose the real one."""

    def __init__(self):
        self.faults, self.keys, self.handler = [], [], Held()
        self.handler.release.set()

    @web.middleware
    async def meddle(self, request, handler):
        if "well-known" in request.path:
            return await handler(request)
        self.keys.append(request.headers.get("Idempotency-Key"))
        if not self.faults:
            return await handler(request)
        if (fault := self.faults.pop(0)) is not None:
            return fault
        await request.read()
        request.transport.abort()
        return await handler(request)


@pytest.fixture
async def flaky(serve):
    flaky = Flaky()
    app = web.Application(middlewares=[flaky.meddle])
    A2AServer(flaky.handler, limits=Limits(shutdown_grace_seconds=0)).setup(app)
    flaky.url = await serve(app)
    return flaky


def busy(status, wait):
    return web.Response(status=status, headers={"Retry-After": wait})


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("streams", [False, True])
async def test_a_send_whose_answer_is_lost_is_retried_and_runs_once(flaky, binding, streams):
    flaky.faults = [None, web.Response(status=502), None]
    async with A2AClient(flaky.url, binding=binding, clock=QUICK) as client:
        if streams:
            text = "".join([event.text async for event in client.stream("hi")])
        else:
            text = (await client.send("hi")).text
        assert (text, len(flaky.handler.started), len(set(flaky.keys))) == ("ab", 1, 1)
        await client.send("hi")
        await client.send("hi", headers={"Idempotency-Key": "mine"})
    assert flaky.keys[-1] == "mine" and flaky.keys[0] != flaky.keys[-2]


async def test_with_no_card_to_promise_it_only_a_send_that_did_nothing_is_retried(flaky):
    async with A2AClient(flaky.url, rpc_path="/a2a", clock=QUICK) as client:
        flaky.faults = [busy(429, "0"), busy(503, formatdate(usegmt=True))]
        task = await client.send("hi")
        for fault in (None, web.Response(status=503)):
            flaky.faults, flaky.keys = [fault], []
            with pytest.raises(TransportError):
                await client.send("hi")
            assert len(flaky.keys) == 1
        flaky.faults = [None, web.Response(status=503)]
        assert (await client.get_task(task.id)).text == "ab"


async def test_retry_after_is_waited_for_within_reason_and_retries_end(flaky):
    async with A2AClient(flaky.url, retries=2) as client:
        flaky.faults, began = [busy(503, "0.2")], time.monotonic()
        await client.send("hi")
        assert time.monotonic() - began >= 0.2
        for faults in ([busy(429, "3600")], [busy(429, "0") for _ in range(3)]):
            flaky.faults = faults
            with pytest.raises(TransportError) as caught:
                await client.send("hi")
            assert (caught.value.status, faults) == (429, [])


async def test_a_cancel_whose_answer_is_lost_still_reads_as_canceled(flaky):
    flaky.handler.release.clear()
    async with A2AClient(flaky.url) as client:
        task = await client.send("hi", blocking=False)
        flaky.faults = [None]
        assert (await client.cancel_task(task.id)).state is TaskState.CANCELED


async def test_a_restart_is_waited_out(serve):
    handler = Held()
    handler.release.set()
    url = await serve(handler)
    async with A2AClient(url) as client:
        await client.send("hi")
        await serve.stop(url)
        sending = asyncio.create_task(client.send("hi"))
        await asyncio.sleep(0.05)
        await serve(handler, port=int(url.rpartition(":")[2]))
        assert (await sending).text == "ab"


async def test_a_repeated_answer_streams_its_own_turns_text(serve):
    async def handler(ctx):
        yield f"heard {ctx.text}" if ctx.resumed else ""
        raise InputRequired("And?")

    url = await serve(handler)
    async with A2AClient(url) as client:
        task = await client.send("hi")
    for _ in range(2):
        async with A2AClient(url, headers={"Idempotency-Key": "k"}) as client:
            stream = client.stream("four", task_id=task.id)
            assert "".join([event.text async for event in stream]) == "heard four"


async def test_a_call_that_may_have_arrived_never_says_that_it_did_nothing(flaky):
    async with A2AClient(flaky.url, retries=1) as client:
        for first, did_nothing in ((None, False), (busy(429, "0"), True)):
            flaky.faults = [first, busy(429, "0")]
            with pytest.raises(TransportError) as raised:
                await client.send("hi")
            assert raised.value.did_nothing is did_nothing


async def test_a_deadline_names_the_refusal_that_it_was_waiting_out(peer):
    peer.on("message/send", lambda: web.Response(status=503, headers={"Retry-After": "5"}))
    async with A2AClient(peer.url, timeout=0.5) as client:
        with pytest.raises(DeadlineError, match=r"within 0\.5 s; last, .* HTTP 503"):
            await client.send("hello")
