import asyncio

import msgspec
import pytest
from aiohttp import web

from a2a_aio import (
    A2AClient,
    AuthenticationInfo,
    InputRequired,
    Message,
    Part,
    PushNotifications,
    RemoteTaskError,
    TaskNotFoundError,
    TaskPushNotificationConfig,
)


async def cook(ctx):
    if not ctx.resumed:
        yield "Noted."
        raise InputRequired("For how many?")
    ctx.progress("Chopping")
    yield "Soup for "
    await asyncio.sleep(0.1)
    yield ctx.text


@pytest.fixture(
    params=[{"version": "1.0"}, {"version": "0.3"}, {"binding": "HTTP+JSON"}, {"binding": "GRPC"}],
    ids=["1.0", "0.3", "rest", "grpc"],
)
async def connect(request, serve):
    clients = []

    async def connect(handler, **options):
        if request.param.get("binding") == "GRPC":
            options["grpc_port"] = 0
        clients.append(A2AClient(await serve(handler, **options), **request.param))
        return clients[-1]

    yield connect
    for client in clients:
        await client.close()


async def test_a_conversation_with_beats_firing(connect):
    conversation = (await connect(cook, heartbeat_interval=0.02)).conversation()
    asked = await conversation.send("Soup")
    assert (asked.text, asked.question) == ("Noted.", "For how many?")
    stream = conversation.stream("four")
    events = [event async for event in stream]
    assert "".join(event.text for event in events) == stream.task.text == "Soup for four"
    assert [event.progress for event in events if event.progress] == ["Chopping"]
    again = await conversation.send("Stew")
    assert (again.context_id, again.id != asked.id) == (asked.context_id, True)
    assert (await conversation.send("two")).text == "Soup for two"


async def test_a_subscription_follows_the_next_turn_or_gives_the_finished_one(connect):
    client = await connect(cook)
    task = await client.send("Soup")
    async with client.subscribe(task.id) as stream:
        assert (await anext(stream)).state.is_paused
        await client.send("four", task_id=task.id, blocking=False)
        assert "".join([event.text async for event in stream]) == "Soup for four"
    assert [event.text async for event in client.subscribe(task.id)] == ["Soup for four"]


async def test_a_stream_that_joins_a_running_task_has_the_whole_turn(connect):
    async def listen(ctx):
        yield "Heard "
        yield (await ctx.receive()).text

    client = await connect(listen)
    async for event in (first := client.stream("Listen")):
        if event.text:
            break
    joined = client.stream("you", task_id=first.task.id)
    assert "".join([event.text async for event in joined]) == joined.text == "Heard you"
    assert "".join([event.text async for event in first]) == "you"


async def test_every_kind_of_content(connect):
    class Order(msgspec.Struct):
        boxes: int

    async def mirror(ctx):
        return Message.agent(*ctx.message.parts)

    client = await connect(mirror)
    reply = await client.send(["hi", b"\x00\xff", Order(3), Part(url="urn:menu")])
    assert (reply.text, reply.data(Order)) == ("hi", Order(3))
    assert [part.raw or part.url for part in reply.files] == [b"\x00\xff", "urn:menu"]
    assert (await client.send({"a": None})).data() == {"a": None}
    assert (await client.send(Message.user("hi"))).text == "hi"


async def test_a_list_follows_its_pages(connect):
    client = await connect(cook)
    context = "a-context-of-my-own"
    ids = {(await client.send("Soup", context_id=context)).id for _ in range(5)}
    listing = client.list_tasks(context_id=context, status="input-required", page_size=2)
    assert {task.id async for task in listing} == ids
    assert len(await listing) == 5
    assert await client.list_tasks(context_id=context, status="completed") == []


async def test_a_cancel_gets_past_150_open_streams(connect):
    async def wait(ctx):
        await asyncio.Event().wait()

    client = await connect(wait)
    streams = [client.stream("Wait") for _ in range(150)]
    await asyncio.gather(*map(anext, streams))
    for stream in streams:
        assert (await client.cancel_task(stream.task.id)).state.label == "canceled"
        with pytest.raises(RemoteTaskError, match="canceled"):
            async for _ in stream:
                pass


async def test_send_rpc_gives_the_raw_response_in_the_methods_version(connect):
    client = await connect(cook)
    task = await client.send("Soup")
    old = await client.send_rpc("tasks/resubscribe", {"taskId": task.id})
    assert old["result"]["status"]["state"] == "input-required"
    new = await client.send_rpc("GetTask", {"id": task.id})
    assert new["result"]["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    first = await client.send_rpc("SubscribeToTask", {"id": task.id})
    assert first["result"]["task"]["id"] == task.id
    assert (await client.send_rpc("GetTask", {"id": "absent"}))["error"]["code"] == -32001


async def test_push_configs(connect, serve):
    hook = await serve(web.Application())
    client = await connect(cook, push=PushNotifications(allow_hosts=["127.0.0.1"]))
    stream = client.stream("Soup", push=hook)
    async for _ in stream:
        pass
    task_id = stream.task.id
    login = AuthenticationInfo("Bearer", "s3cret")
    second = TaskPushNotificationConfig(hook + "/2", id="a/..", authentication=login)
    created = await client.create_push_config(task_id, second)
    assert await client.get_push_config(task_id, "a/..") == created
    assert {item.url for item in await client.list_push_configs(task_id)} == {hook, hook + "/2"}
    await client.delete_push_config(task_id, "a/..")
    assert [item.url for item in await client.list_push_configs(task_id)] == [hook]
    with pytest.raises(TaskNotFoundError):
        await client.delete_push_config("absent", "a")


async def test_referenced_tasks_reach_the_handler(connect):
    async def recall(ctx):
        return ctx.text + "".join(task.text for task in await ctx.referenced_tasks())

    client = await connect(recall)
    first = await client.send("a")
    assert (await client.send("b", reference_task_ids=[first.id])).text == "ba"


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])
async def test_a_tenant_and_extensions(serve, binding):
    async def tell(ctx):
        return " ".join([ctx.tenant, *ctx.extensions])

    url = await serve(tell, extensions=["urn:a"], grpc_port=0)
    async with (
        A2AClient(url, binding=binding, tenant="acme", extensions=["urn:a", "urn:b"]) as client,
        A2AClient(url, binding=binding, tenant="other") as other,
    ):
        stream = client.stream("hi")
        assert "".join([event.text async for event in stream]) == "acme urn:a"
        assert client.active_extensions == {"urn:a"}
        assert "result" in await client.send_rpc("GetTask", {"id": stream.task.id})
        with pytest.raises(TaskNotFoundError):
            await other.get_task(stream.task.id)
