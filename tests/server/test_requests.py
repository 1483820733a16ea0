import gzip
import io
import json
from base64 import b64encode
from codecs import BOM_UTF8

import pytest

from a2a_aio import AgentCapabilities, AgentCard, Limits
from tests.handlers import echo, interview
from tests.wire import V03, V10, Peer, http_only, refusal

GET = {"jsonrpc": "2.0", "id": 7, "method": "GetTask", "params": {"id": "t"}}


async def post(http, url, body, **headers):
    data = io.BytesIO(body if isinstance(body, bytes) else json.dumps(body).encode())
    async with http.post(url + "/a2a", data=data, headers=headers) as response:
        return response.status, await response.json()


def send_of(**fields):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]} | fields
    return GET | {"method": "SendMessage", "params": {"message": message}}


@pytest.mark.parametrize(
    ("body", "code", "request_id", "named"),
    [
        (b'{"jsonrpc":', -32700, None, "JSON"),
        (b"", -32700, None, "JSON"),
        (json.dumps(GET).encode().replace(b'"t"', b'"\xff"'), -32700, 7, "JSON"),
        ({"id": 7, "method": "GetTask"}, -32600, 7, "jsonrpc"),
        (GET | {"id": {"a": 1}}, -32600, None, "id"),
        ([GET], -32600, None, "array"),
        (GET | {"method": "Soup"}, -32601, 7, "Soup"),
        (GET | {"params": "soup"}, -32602, 7, "params"),
        (GET | {"params": None}, -32602, 7, "id"),
        (GET | {"params": {"id": "\0" * 300}}, -32001, 7, "not found"),
        (GET | {"method": "CreateTaskPushNotificationConfig"}, -32003, 7, "push"),
        (GET | {"method": "GetExtendedAgentCard"}, -32004, 7, "extended"),
        (send_of(parts=[]), -32602, 7, "parts"),
        (send_of(parts=[{}]), -32602, 7, "parts[0]"),
        (send_of(parts=[{"raw": "!"}]), -32602, 7, "raw"),
        (send_of(role="chef"), -32602, 7, "role"),
        (send_of(messageId=""), -32602, 7, "messageId"),
        (send_of(contextId="a\0b"), -32602, 7, "contextId"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_gets_its_error(serve, http, body, code, request_id, named):
    status, answer = await post(http, await serve(echo, store="memory://"), body)
    assert (status, answer["id"], answer["error"]["code"]) == (200, request_id, code)
    assert named in answer["error"]["message"]


async def test_versions(serve, http):
    url = await serve(echo)
    assert (await post(http, url, GET, **{"A2A-Version": "42.0"}))[1]["error"]["code"] == -32009
    assert "task" in (await post(http, url, send_of()))[1]["result"]
    assert (await Peer(http, url, V03).send("hi"))["kind"] == "task"
    async with http.post(url + "/?A2A-Version=42.0", json=GET) as response:
        assert (await response.json())["error"]["code"] == -32009


async def test_a_3_mb_file_is_accepted(start):
    async def handler(ctx):
        return str(len(ctx.files[0].raw))

    agent, content = await start(handler), b64encode(bytes(3 * 2**20)).decode()
    part = {"file": {"bytes": content}} if agent.dialect is V03 else {"raw": content}
    task = await agent.send(part)
    assert task.texts == [str(3 * 2**20)] and await agent.get(task.id) == task


async def test_loose_spellings_read_like_the_clean_form(serve, http):
    url = await serve(interview)
    task = await Peer(http, url).send("one")
    parts = [{"text": "done", "data": None}, {"file": {"bytes": "-_8", "mime_type": "a/b"}}]
    message = {"message_id": "m", "role": "user", "task_id": task.id, "parts": parts}
    params = {"message": message | {"metadata": None}, "configuration": None}
    _, answer = await post(http, url, BOM_UTF8 + json.dumps(V03.body("send", params)).encode())
    assert (answer["result"]["id"], answer["result"]["status"]["state"]) == (task.id, "completed")
    assert answer["result"]["history"][-1]["parts"] == [
        {"kind": "text", "text": "done"},
        {"kind": "file", "file": {"bytes": "+/8=", "mimeType": "a/b"}},
    ]


@http_only
async def test_data_is_the_same_json_after_a_restart(start, serve):
    text = '{"boxes":3,"ratio":2.0,"serial":9007199254740993,"none":null,"empty":[]}'
    agent = await start(echo)
    task = await agent.send({"data": json.loads(text)})
    await serve.stop(agent.url)
    async with await (await start(echo)).request("get", {"id": task.id}) as response:
        assert text in await response.text()


@http_only
async def test_unicode_line_ends_are_escaped_in_frames(start):
    text = "a\u2028b\u2029c\u0085d\ne\rf"
    agent = await start(echo)
    frames = await (await agent.stream(text)).response.text()
    assert len(frames.splitlines()) == 8
    assert (await agent.events(text))[2].brief == text


@http_only
async def test_chunks_and_ids_that_look_like_framing_stay_text(start):
    chunks = ["first", "a\u2028b\u0085", "\n", '"text":""', "\\n\r\n\ndata: x", "%b", "last"]
    context_id = '","text":"" %b'

    async def handler(ctx):
        for chunk in chunks:
            yield chunk

    agent = await start(handler)
    frames = await (await agent.stream("go", contextId=context_id)).response.text()
    assert len(frames.splitlines()) == 2 * (len(chunks) + 3)
    events = await agent.events("go", contextId=context_id)
    updates = [event for event in events if event.kind == "artifact"]
    assert [update.brief for update in updates] == chunks
    assert {update["contextId"] for update in updates} == {context_id}


async def test_the_body_limit_counts_declared_chunked_and_gzipped_bytes(serve, http):
    async def chunks():
        for _ in range(20):
            yield b" " * 100

    url = await serve(echo, limits=Limits(max_body_bytes=1000))
    big, zipped = json.dumps(send_of()).encode() + b" " * 100_000, {"Content-Encoding": "gzip"}
    for status, answer in (
        await post(http, url, big),
        await post(http, url, gzip.compress(big), **zipped),
    ):
        assert status == 413 and "max_body_bytes" in answer["error"]["message"]
    async with http.post(url, data=chunks()) as response:
        assert response.status == 413
    assert "result" in (await post(http, url, gzip.compress(big[:1000]), **zipped))[1]
    assert (await post(http, url, b"not gzip", **zipped))[1]["error"]["code"] == -32700


async def test_the_nesting_limit(serve, http):
    def nested(depth):
        body = json.dumps(send_of(parts=[{"data": "?"}]))
        return body.replace('"?"', "[" * depth + "]" * depth).encode()

    url = await serve(echo)
    assert "result" in (await post(http, url, nested(95)))[1]
    assert "result" in (await post(http, url, send_of(parts=[{"text": "[" * 500}])))[1]
    for depth in (96, 100_000):
        assert "max_nesting" in (await post(http, url, nested(depth)))[1]["error"]["message"]


async def test_resubscribe_by_task_id_polls_unless_it_accepts_events(serve, http):
    agent = Peer(http, await serve(echo), V03)
    task = await agent.send("hi")
    assert await agent.call("subscribe", {"taskId": task.id}) == task
    listener = agent.with_headers(Accept="text/event-stream")
    assert (await (await listener.open("subscribe", {"taskId": task.id})).rest())[-1].texts == [
        "hi"
    ]


async def test_a_stream_error_comes_in_the_form_that_each_version_reads(serve, http):
    url = await serve(echo)
    for dialect, content_type in ((V10, "application/json"), (V03, "text/event-stream")):
        async with await Peer(http, url, dialect).request("subscribe", {"id": "t"}) as response:
            assert response.content_type == content_type and "-32001" in await response.text()


async def test_an_agent_whose_card_does_not_stream_refuses_to(start):
    agent = await start(echo, card=AgentCard(capabilities=AgentCapabilities(streaming=False)))
    assert (await refusal(agent.events("hi"))).code == -32004
