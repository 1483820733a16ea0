"""The official SDK's client, on each of its transports, on our server."""

import asyncio

import grpc
import httpx
import pytest
from a2a.client import (
    A2ACardResolver,
    A2AClientError,
    AuthInterceptor,
    ClientConfig,
    ClientFactory,
    CredentialService,
)
from a2a.compat.v0_3 import types as types_03
from a2a.helpers import (
    get_artifact_text,
    get_message_text,
    get_stream_response_text,
    new_data_part,
    new_raw_part,
    new_text_message,
)
from a2a.types import (
    CancelTaskRequest,
    DeleteTaskPushNotificationConfigRequest,
    GetTaskPushNotificationConfigRequest,
    GetTaskRequest,
    ListTaskPushNotificationConfigsRequest,
    ListTasksRequest,
    Role,
    SendMessageConfiguration,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    TaskPushNotificationConfig,
    TaskState,
)
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from aiohttp import web
from google.protobuf.json_format import Parse

from a2a_aio import JWTValidator
from tests.auth.tokens import SECRET, token


@pytest.fixture(params=["JSONRPC 1.0", "JSONRPC 0.3", "HTTP+JSON 1.0", "GRPC 1.0"])
def offer(request):
    return request.param


@pytest.fixture
async def open_channel():
    channels = []

    def open_channel(address):
        channels.append(grpc.aio.insecure_channel(address))
        return channels[-1]

    yield open_channel
    await asyncio.gather(*(channel.close() for channel in channels))


@pytest.fixture
async def connect(our_url, version, binding, open_channel):
    used = set()

    async def note(request):
        if request.method == "POST":
            used.add((request.headers.get("A2A-Version", "0.3"), request.url.path == "/a2a"))

    async with httpx.AsyncClient(trust_env=False, event_hooks={"request": [note]}) as http:
        card = await A2ACardResolver(http, our_url).get_agent_card()
        offers = [item for item in card.supported_interfaces if item.protocol_version == version]
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(offers)
        yield lambda **config: ClientFactory(
            ClientConfig(
                httpx_client=http,
                supported_protocol_bindings=[binding],
                grpc_channel_factory=open_channel,
                **config,
            )
        ).create(card)
    assert used <= {(version, binding == "JSONRPC")}


async def say(client, text, *parts, **ids):
    message = new_text_message(text, role=Role.ROLE_USER, **ids)
    message.parts.extend(parts)
    return [event async for event in client.send_message(SendMessageRequest(message=message))]


async def test_a_send_that_outlasts_a_heartbeat_then_a_get(connect):
    client = connect(streaming=False)
    [reply] = await say(client, "soup")
    assert reply.task.status.state == TaskState.TASK_STATE_COMPLETED
    assert get_artifact_text(reply.task.artifacts[0]) == "Echo: soup"
    assert (
        await client.get_task(GetTaskRequest(id=reply.task.id))
    ).artifacts == reply.task.artifacts


async def test_a_stream_with_heartbeats(connect, version):
    events = await say(connect(), "soup")
    assert events[0].task.status.state == TaskState.TASK_STATE_SUBMITTED
    assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
    assert any("heartbeat" in event.status_update.metadata for event in events)
    # A 0.3 beat has a message, which the SDK's helper would count as text.
    read = [event for event in events if version == "1.0" or event.HasField("artifact_update")]
    assert "".join(map(get_stream_response_text, read)) == "Echo: soup"


async def test_a_direct_reply_with_every_kind_of_part(connect):
    parts = [new_data_part({"boxes": 3}), new_raw_part(b"\x00\xff", "image/png", "a.png")]
    [reply] = await say(connect(streaming=False), "mirror", *parts)
    assert list(reply.message.parts[1:]) == parts


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_question_and_its_answer(connect, streaming):
    client = connect(streaming=streaming)
    task_id = (await say(client, "ask"))[0].task.id
    asked = await client.get_task(GetTaskRequest(id=task_id))
    assert asked.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert get_message_text(asked.status.message) == "For how many?"
    await say(client, "four", task_id=task_id, context_id=asked.context_id)
    done = await client.get_task(GetTaskRequest(id=task_id))
    assert get_artifact_text(done.artifacts[0]) == "Echo: four"
    assert list(map(get_message_text, done.history)) == ["ask", "For how many?", "four"]


async def test_cancel_ends_a_subscription(connect):
    client = connect(streaming=False, polling=True)
    task_id = (await say(client, "wait"))[0].task.id
    events = connect().subscribe(SubscribeToTaskRequest(id=task_id))
    assert (await anext(events)).task.id == task_id
    canceled = await client.cancel_task(CancelTaskRequest(id=task_id))
    last = [event async for event in events][-1]
    assert canceled.status.state == last.status_update.status.state == TaskState.TASK_STATE_CANCELED


@pytest.mark.parametrize("offer", ["JSONRPC 1.0", "HTTP+JSON 1.0", "GRPC 1.0"])
async def test_a_list(connect):
    client = connect(streaming=False)
    [reply] = await say(client, "ask")
    page = await client.list_tasks(ListTasksRequest(context_id=reply.task.context_id))
    assert [task.id for task in page.tasks] == [reply.task.id]


async def test_push_configs(connect, webhook):
    client = connect(streaming=False)
    task_id = (await say(client, "ask"))[0].task.id
    ids = {"task_id": task_id, "id": "mine"}
    config = TaskPushNotificationConfig(url=webhook.config.url, token=webhook.config.token, **ids)
    created = await client.create_task_push_notification_config(config)
    assert (created.id, created.task_id, created.url) == ("mine", task_id, config.url)
    get = GetTaskPushNotificationConfigRequest(**ids)
    assert await client.get_task_push_notification_config(get) == created
    listing = ListTaskPushNotificationConfigsRequest(task_id=task_id)
    assert list((await client.list_task_push_notification_configs(listing)).configs) == [created]
    delete = DeleteTaskPushNotificationConfigRequest(**ids)
    await client.delete_task_push_notification_config(delete)
    assert not (await client.list_task_push_notification_configs(listing)).configs


async def test_what_we_push_is_valid_by_the_sdks_types(connect, serve, version):
    bodies = asyncio.Queue()

    async def hook(request):
        bodies.put_nowait((request.headers["X-A2A-Notification-Token"], await request.text()))
        return web.Response()

    app = web.Application()
    app.router.add_post("/", hook)
    push = TaskPushNotificationConfig(url=await serve(app), token="mine")
    request = SendMessageRequest(
        message=new_text_message("soup", role=Role.ROLE_USER),
        configuration=SendMessageConfiguration(task_push_notification_config=push),
    )
    await anext(connect(streaming=False, polling=True).send_message(request))
    text, is_done = "", False
    while not is_done:
        token, body = await asyncio.wait_for(bodies.get(), 10)
        assert token == "mine"
        if version == "0.3":
            task = types_03.Task.model_validate_json(body)
            text = "".join(part.root.text for item in task.artifacts or () for part in item.parts)
            is_done = task.status.state == "completed"
        else:
            event = Parse(body, StreamResponse())
            text += get_stream_response_text(event)
            states = event.task.status.state, event.status_update.status.state
            is_done = TaskState.TASK_STATE_COMPLETED in states
    assert text == "Echo: soup"


async def test_errors(connect):
    client = connect()
    events = await say(client, "fail")
    status = events[-1].status_update.status
    assert (status.state, get_message_text(status.message)) == (
        TaskState.TASK_STATE_FAILED,
        "no gas",
    )
    with pytest.raises(TaskNotCancelableError):
        await client.cancel_task(CancelTaskRequest(id=events[0].task.id))
    with pytest.raises(TaskNotFoundError):
        await client.get_task(GetTaskRequest(id="absent"))
    with pytest.raises(TaskNotFoundError):
        await say(client, "four", task_id="absent")


@pytest.mark.parametrize("offer", ["JSONRPC 1.0", "JSONRPC 0.3", "HTTP+JSON 1.0"])
async def test_the_sdk_reads_our_schemes_and_gets_in_with_a_token(serve, version, binding):
    async def who(ctx):
        return ctx.caller.subject

    class Tokens(CredentialService):
        async def get_credentials(self, security_scheme_name, context):
            return token("HS256") if security_scheme_name == "bearer" else None

    auth = JWTValidator(secret=SECRET, audience="chef", required_scopes=["a2a.invoke"])
    url = await serve(who, auth=auth, token_url="https://issuer.example/token")
    async with httpx.AsyncClient(trust_env=False) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        card.supported_interfaces.sort(
            key=lambda item: (item.protocol_version, item.protocol_binding) != (version, binding)
        )
        del card.supported_interfaces[1:]
        factory = ClientFactory(
            ClientConfig(httpx_client=http, streaming=False, supported_protocol_bindings=[binding])
        )
        with pytest.raises(A2AClientError, match="401"):
            await say(factory.create(card), "hi")
        [reply] = await say(factory.create(card, interceptors=[AuthInterceptor(Tokens())]), "hi")
    assert get_artifact_text(reply.task.artifacts[0]) == "ann"
