import asyncio
import json

import pytest
from aiohttp import web

from a2a_aio.bench import Target, WrongAnswer, call, call_many, expect_completed, open_streams
from a2a_aio.protocol.errors import TransportError, UsageError

REFUSAL = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "no such task"}}


def artifact(text):
    return {"artifactId": "a", "parts": [{"text": text}]}


def task(text, state="COMPLETED"):
    status = {"state": f"TASK_STATE_{state}"}
    return {"task": {"id": "t", "status": status, "artifacts": [artifact(text)]}}


def chunk(text):
    return {"artifactUpdate": {"taskId": "t", "artifact": artifact(text), "append": True}}


DONE = {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}}


def rpc(result):
    return {"jsonrpc": "2.0", "id": 1, "result": result}


def streaming(*events, cut=False):
    async def handler(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            await response.write(f": beat\n\ndata: {json.dumps(rpc(event))}\n\n".encode())
        if cut:
            request.transport.close()
        return response

    return handler


def answering(body, status=200):
    async def handler(request):
        return web.json_response(body, status=status)

    return handler


@pytest.fixture
def serve(aiohttp_server):
    async def serve(handler, **options):
        app = web.Application()
        app.router.add_post("/", handler)
        return Target(str((await aiohttp_server(app)).make_url("/")), **options)

    return serve


async def follow(target):
    async with open_streams(target, [target.stream("go")], opening_at_once=1) as (stream,):
        return await stream.finished(), stream.transcript.chunks


@pytest.mark.parametrize("keep_alive", [True, False])
async def test_each_answer_is_paired_with_its_request(serve, keep_alive):
    four_at_once = asyncio.Barrier(4)

    async def echo(request):
        text = (await request.json())["params"]["message"]["parts"][0]["text"]
        await four_at_once.wait()
        response = web.json_response(rpc(task(text)))
        if not keep_alive:
            response.force_close()
        return response

    target, seen = await serve(echo), {}
    requests = [target.send(f"né {index}") for index in range(20)]
    await call_many(target, requests, seen.__setitem__, concurrency=4)
    assert {i: answer.text for i, answer in seen.items()} == {i: f"né {i}" for i in range(20)}


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (rpc(task("hullo")), "at character 1"),
        (rpc(task("hello", "FAILED")), "failed, not completed"),
        (rpc(chunk("hello")), "expected a task or a message"),
        (REFUSAL, "no such task"),
        ("hello", "cannot read"),
    ],
)
async def test_a_wrong_answer_is_caught(serve, body, complaint):
    target = await serve(answering(body))
    with pytest.raises(WrongAnswer, match=complaint):
        expect_completed(await call(target, target.send("hello")), "hello")


async def test_an_http_error_keeps_its_status(serve):
    target = await serve(answering(rpc(task("hello")), status=503))
    with pytest.raises(TransportError) as caught:
        await call(target, target.send("hello"))
    assert caught.value.status == 503


async def test_version_and_headers_reach_the_server(serve):
    async def old_agent(request):
        text = f"{(await request.json())['method']} {request.headers['Authorization']}"
        parts = [{"kind": "text", "text": text}]
        return web.json_response(
            rpc({"kind": "message", "messageId": "m", "role": "agent", "parts": parts})
        )

    target = await serve(old_agent, version="0.3", headers={"Authorization": "Bearer x"})
    assert (await call(target, target.send("hi"))).text == "message/send Bearer x"


async def test_rest_calls_go_to_their_own_routes(aiohttp_server):
    async def describe(request):
        answer = task(f"{request.method} {request.raw_path}")
        return web.json_response(answer["task"] if request.method == "GET" else answer)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", describe)
    target = Target(f"{(await aiohttp_server(app)).make_url('/v/?key=1')}", binding="HTTP+JSON")
    assert (await call(target, target.send("hi"))).text == "POST /v/message:send?key=1"
    assert (await call(target, target.get("a/b"))).text == "GET /v/tasks/a%2Fb?key=1"


@pytest.mark.parametrize(
    ("binding", "version"), [("SOAP", "1.0"), ("GRPC", "0.3"), ("HTTP+JSON", "0.3")]
)
def test_other_bindings_are_refused(binding, version):
    with pytest.raises(UsageError, match="binding"):
        Target("http://127.0.0.1/", binding=binding, version=version)


def test_a_header_cannot_add_lines():
    with pytest.raises(UsageError, match="Authorization"):
        Target("http://127.0.0.1/", headers={"Authorization": "x\r\nOther: y"})


async def test_a_stream_continues_its_first_snapshot(serve):
    target = await serve(streaming(task("a", "WORKING"), chunk("b"), chunk("c"), DONE))
    answer, chunks = await follow(target)
    assert (expect_completed(answer, "abc").id, chunks) == ("t", 2)


@pytest.mark.parametrize(
    "rest",
    [
        [chunk("c"), DONE],
        [chunk("c"), chunk("b"), DONE],
        [chunk("b"), chunk("b"), chunk("c"), DONE],
        [chunk("b"), chunk("c")],
    ],
    ids=["lost", "reordered", "repeated", "unfinished"],
)
async def test_a_wrong_stream_is_caught(serve, rest):
    answer, _ = await follow(await serve(streaming(task("a", "WORKING"), *rest)))
    with pytest.raises(WrongAnswer):
        expect_completed(answer, "abc")


@pytest.mark.parametrize(
    ("handler", "error", "complaint"),
    [
        (streaming(task("a", "WORKING"), cut=True), TransportError, "closed before"),
        (streaming(chunk("a")), WrongAnswer, "expected a task or a message"),
        (streaming(), WrongAnswer, "no events"),
        (answering(REFUSAL), WrongAnswer, "no such task"),
    ],
)
async def test_a_broken_stream_raises(serve, handler, error, complaint):
    with pytest.raises(error, match=complaint):
        await follow(await serve(handler))
