"""Our client on the servers of the official Python and JavaScript SDKs."""

import asyncio

import pytest
from msgspec.structs import replace

from a2a_aio import A2AClient, Message, RemoteTaskError
from a2a_aio.protocol.errors import TaskNotFoundError
from tests.interop.cutting_proxy import cutting_proxy
from tests.interop.js_sdk import js_agent
from tests.interop.sdk_agent import WORDS, sdk_agent

OFFERS = ["JSONRPC 1.0", "JSONRPC 0.3", "HTTP+JSON 1.0"]
SERVERS = [f"{offer} {sdk}" for sdk in ("python", "js") for offer in OFFERS] + ["GRPC 1.0 python"]


@pytest.fixture(params=SERVERS)
def offer(request):
    return request.param


@pytest.fixture
async def sdk_url(offer, version, binding, tmp_path):
    is_js = offer.endswith("js")
    agent = js_agent(tmp_path, version, binding) if is_js else sdk_agent(version, binding=binding)
    async with agent as url:
        yield url


@pytest.fixture
async def client(sdk_url, version):
    async with A2AClient(sdk_url, version=version, timeout=20) as client:
        yield client


async def text_of(stream):
    text = "".join([event.text async for event in stream])
    assert text == stream.text
    return text


@pytest.mark.parametrize("path", ["", "/rpc", "/.well-known/agent-card.json"])
async def test_the_card_is_enough_to_call_it(sdk_url, binding, path):
    # A gRPC endpoint has no path.
    async with A2AClient(
        sdk_url + (path.replace("/rpc", "/") if binding == "GRPC" else path)
    ) as client:
        assert (await client.get_agent_card()).name == "Official"
        task = await client.send("soup")
        assert task.text == (await client.get_task(task.id)).text == "Echo: soup"


@pytest.mark.parametrize("offer", [each for each in SERVERS if "1.0" in each])
async def test_a_list_follows_its_pages(client):
    tasks = [await client.send(text) for text in ("ask", "ask", "soup")]
    paused = await client.list_tasks(status="input-required", page_size=1)
    assert sorted(task.id for task in paused) == sorted(task.id for task in tasks[:2])


async def test_a_direct_reply(client):
    reply = await client.send("hello")
    assert (type(reply), reply.text) == (Message, "hi")
    assert await text_of(client.stream("hello")) == "hi"


async def test_a_stream(client):
    events = [event async for event in client.stream("count")]
    assert [event.text for event in events if event.text] == WORDS
    assert [event.progress for event in events if event.progress] == ["Chopping"]


@pytest.mark.parametrize("streaming", [False, True])
async def test_each_turn_has_only_its_own_text(client, streaming):
    conversation = client.conversation()
    answers = [
        await text_of(conversation.stream(text))
        if streaming
        else (await conversation.send(text)).text
        for text in ("ask", "ask again", "four", "soup")
    ]
    assert answers == ["Noted.", "Salt?", "Echo: four", "Echo: soup"]


async def test_another_client_answers_the_question(client, sdk_url):
    task = await client.send("ask")
    async with A2AClient(sdk_url) as other:
        assert await text_of(other.stream("four", task_id=task.id)) == "Echo: four"


async def test_cancel_ends_a_subscription(client):
    task = await client.send("wait", blocking=False)
    stream = client.subscribe(task.id)
    await anext(stream)
    assert (await client.cancel_task(task.id)).state.label == "canceled"
    with pytest.raises(RemoteTaskError, match="canceled"):
        await text_of(stream)


async def test_push_configs(client, webhook):
    task = await client.send("ask")
    created = await client.create_push_config(task.id, replace(webhook.config, id="mine"))
    assert (created.id, created.task_id, created.url) == ("mine", task.id, webhook.config.url)
    assert await client.get_push_config(task.id, "mine") == created
    assert await client.list_push_configs(task.id) == [created]
    await client.delete_push_config(task.id, "mine")
    assert await client.list_push_configs(task.id) == []


async def test_it_pushes_to_our_receiver(client, webhook):
    task = await client.send("soup", blocking=False, push=webhook.config)
    *earlier, last = await webhook.closed()
    assert (last.task_id, last.status.state.label) == (task.id, "completed")
    chunks = [event.artifact.text for event in earlier if hasattr(event, "artifact")]
    assert "".join(chunks) == "Echo: soup"


async def test_the_extended_card(client):
    assert (await client.get_extended_agent_card()).name == "Official, extended"


async def test_errors(client):
    with pytest.raises(RemoteTaskError, match="no gas"):
        await client.send("fail")
    with pytest.raises(RemoteTaskError, match="no gas"):
        await text_of(client.stream("fail"))
    with pytest.raises(TaskNotFoundError):
        await client.get_task("absent")
    with pytest.raises(TaskNotFoundError):
        await text_of(client.subscribe("absent"))


@pytest.mark.parametrize("server", ["official", "ours"])
@pytest.mark.parametrize("away", [0.03, 0.5], ids=["still running", "finished meanwhile"])
async def test_a_cut_stream_heals(sdk_url, our_url, version, binding, server, away):
    target, path = (sdk_url, "/rpc") if server == "official" else (our_url, "/a2a")
    if binding == "GRPC":
        async with A2AClient(target) as client:
            offers = (await client.get_agent_card()).supported_interfaces
        [target] = [f"http://{it.url}" for it in offers if it.protocol_binding == "GRPC"]
    async with (
        cutting_proxy(target) as (url, cut),
        A2AClient(url, rpc_path=path, version=version, binding=binding, timeout=20) as client,
    ):
        text = ""
        async for event in client.stream("count"):
            text += event.text
            if event.text in (WORDS[1], WORDS[10]):
                cut()
                await asyncio.sleep(away)
    assert text == "".join(WORDS)
