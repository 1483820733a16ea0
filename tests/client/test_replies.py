import asyncio
import socket

import pytest
from aiohttp import web

from a2a_aio import A2AClient, A2AError, RemoteTaskError, TransportError, UsageError
from a2a_aio.protocol.errors import InvalidAgentResponseError, TaskNotFoundError
from tests.client.scripted import CARD, HANG, ScriptedRest, chunk, http_only, message, status, task


@pytest.fixture(params=["send", "stream", "stream as a send"])
def ask(request, peer, client):
    """Gives the text of a turn whose only reply is the given one."""
    peer.pages[CARD] = peer.card(streaming=request.param != "stream as a send")

    async def ask(reply, **ids):
        streams = request.param == "stream"
        as_stream = [reply] if isinstance(reply, dict) else reply
        peer.on(*("message/stream", as_stream) if streams else ("message/send", reply))
        if request.param == "send":
            return (await client.send("hello", **ids)).text
        stream = client.stream("hello", **ids)
        text = "".join([event.text async for event in stream])
        assert text == stream.text
        return text

    return ask


@pytest.mark.parametrize(
    "reply",
    [
        task("completed", "soup"),
        task("completed", a="soup"),
        task("completed", "Done.", a="soup"),
        task("input-required", "soup"),
        message("soup"),
        {"id": "t1", "status": {"state": "completed", "message": {"parts": [{"text": "soup"}]}}},
        {"task": {"id": "t1", "status": {"state": "TASK_STATE_COMPLETED", "message": "soup"}}},
    ],
)
async def test_the_text_is_found_wherever_it_is(ask, reply):
    assert await ask(reply) == "soup"


@pytest.mark.parametrize("state", ["failed", "rejected", "canceled"])
async def test_a_failure_never_reads_as_an_answer(ask, state):
    with pytest.raises(RemoteTaskError, match=f"t1 ended {state}: no gas") as caught:
        await ask(task(state, "no gas"))
    assert (caught.value.task.id, caught.value.reason) == ("t1", "no gas")


async def test_earlier_turns_are_left_out_of_a_foreign_servers_text(ask, peer, client):
    assert await ask(task("input-required", "How many?", a="one")) == "one"
    assert await ask(task("input-required", "Salt?", a="one"), task_id="t1") == "Salt?"
    assert await ask(task("input-required", "Hot?", a="two"), task_id="t1") == "two"
    done = task("completed", a="two", b="three")
    assert await ask(done, task_id="t1") == "three"
    peer.on("tasks/get", done)
    assert (await client.get_task("t1")).text == "three"


@http_only
async def test_a_zero_error_and_a_nan_cost_no_answer(ask, peer):
    result = task("completed", a="soup") | {"metadata": {"score": float("nan")}}
    reply = {"jsonrpc": "2.0", "result": result, "error": {"code": 0, "message": ""}}
    sent = result if isinstance(peer, ScriptedRest) else reply
    assert await ask(lambda: web.json_response(sent)) == "soup"


async def test_a_remote_error_has_its_class(ask):
    with pytest.raises(TaskNotFoundError, match="no such task"):
        await ask({"code": -32001, "message": "no such task"})


@pytest.mark.parametrize("code", [401, 403, 413, 429, 503])
@http_only
async def test_an_http_refusal_keeps_its_status_and_message(ask, peer, code):
    body = peer.body({"code": -32600, "message": "come back at noon"})
    with pytest.raises(TransportError, match="come back at noon") as caught:
        await ask(lambda: web.Response(status=code, body=body, content_type="application/json"))
    assert (caught.value.status, len(peer.calls)) == (code, 1)


@pytest.mark.parametrize(
    ("code", "kind", "error"),
    [
        (502, "text/html", TransportError),
        (302, "text/html", TransportError),
        (200, "text/html", InvalidAgentResponseError),
        (200, "application/x-ndjson", InvalidAgentResponseError),
    ],
)
@http_only
async def test_a_wrong_kind_of_body_is_named(ask, code, kind, error):
    with pytest.raises(error, match=rf"HTTP {code} \({kind}\)"):
        await ask(lambda: web.Response(status=code, text="{}\n{}\n", content_type=kind))


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{}", b"\xff", b'{"result":null}', b'{"result":{"status":5}}', b"[" * 5000],
    ids=range(7),
)
@http_only
async def test_nonsense_is_the_agents_fault(ask, body):
    with pytest.raises(InvalidAgentResponseError):
        await ask(lambda: web.Response(body=body, content_type="application/json"))


async def test_a_send_that_returns_early_is_followed_to_its_end(peer, client):
    peer.on("message/send", task("submitted"))
    peer.on("tasks/get", task("working", a="so"), task("completed", a="soup"))
    assert (await client.send("hello", blocking=False)).state.label == "submitted"
    assert (await client.send("hello")).text == "soup"


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_conversation_sends_the_ids_that_each_turn_needs(peer, client, streaming):
    gone = {"code": -32001, "message": "gone"}
    ask = task("input-required", "How many?")
    replies = [ask, task("completed", a="soup"), ask, gone, message("hi")]
    peer.on("message/stream" if streaming else "message/send", *replies)
    conversation = client.conversation()

    async def say():
        if not streaming:
            return (await conversation.send("x")).text
        return "".join([event.text async for event in conversation.stream("x")])

    assert [await say() for _ in range(3)] == ["How many?", "soup", "How many?"]
    with pytest.raises(TaskNotFoundError):
        await say()
    await say()
    sent = [call["params"]["message"] for call in peer.calls]
    assert [(item.get("taskId"), item.get("contextId")) for item in sent] == [
        (None, None),
        *[("t1", "c1"), (None, "c1")] * 2,
    ]


@http_only
async def test_a_deadline_covers_the_whole_call_and_keeps_the_text(peer, client):
    peer.on("message/stream", [task("working"), chunk("so"), HANG])
    stream = client.stream("hello", timeout=0.2)
    with pytest.raises(TimeoutError) as caught:
        async for _ in stream:
            pass
    assert isinstance(caught.value, A2AError)
    assert stream.text == "so"
    await asyncio.wait_for(peer.hung_up.wait(), 2)
    peer.on("message/send", [status("working"), HANG])
    with pytest.raises(TimeoutError):
        await client.send("hello", timeout=0.05)


async def test_a_list_that_never_ends_is_an_error(peer, client):
    peer.on("tasks/list", {"tasks": [task("completed")], "nextPageToken": "again"})
    with pytest.raises(InvalidAgentResponseError, match="circle"):
        await client.list_tasks()


async def test_nobody_listening_is_transport_trouble():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://me:s3cret@127.0.0.1:{reserved.getsockname()[1]}/?key=s3cret"
        async with A2AClient(url) as client:
            with pytest.raises(TransportError, match="no answer from") as caught:
                await client.send("hello")
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"url": "localhost:8000"},
        {"url": "http://"},
        {"url": "http://localhost:port"},
        {"version": "2.0"},
        {"auth_token": "a\r\nX-Admin: 1"},
        {"headers": {"X-Count": 1}},
        {"trusted_origins": ["nowhere"]},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(UsageError):
        A2AClient(**{"url": "http://localhost"} | options)


@pytest.mark.parametrize("content", [None, [], object(), "\ud800"], ids=range(4))
async def test_bad_content_is_not_sent(peer, client, content):
    with pytest.raises(UsageError):
        await client.send(content)
    assert not peer.calls


async def test_a_closed_client_says_so(client):
    await client.close()
    with pytest.raises(UsageError, match="closed"):
        await client.send("hello")
