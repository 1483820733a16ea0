"""The official SDK's client, on its 1.0 and its 0.3 transport, on our server."""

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
    GetTaskRequest,
    ListTasksRequest,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError

from a2a_aio import JWTValidator
from tests.auth.tokens import SECRET, token


@pytest.fixture
async def connect(our_url, version):
    versions_sent = set()

    async def note(request):
        if request.method == "POST":
            versions_sent.add(request.headers.get("A2A-Version", "0.3"))

    async with httpx.AsyncClient(trust_env=False, event_hooks={"request": [note]}) as http:
        card = await A2ACardResolver(http, our_url).get_agent_card()
        offers = [item for item in card.supported_interfaces if item.protocol_version == version]
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(offers)
        yield lambda **config: ClientFactory(ClientConfig(httpx_client=http, **config)).create(card)
    assert versions_sent <= {version}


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


@pytest.mark.parametrize("version", ["1.0"])
async def test_a_list(connect):
    client = connect(streaming=False)
    [reply] = await say(client, "ask")
    page = await client.list_tasks(ListTasksRequest(context_id=reply.task.context_id))
    assert [task.id for task in page.tasks] == [reply.task.id]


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


async def test_the_sdk_reads_our_schemes_and_gets_in_with_a_token(serve, version):
    async def who(ctx):
        return ctx.caller.subject

    class Tokens(CredentialService):
        async def get_credentials(self, security_scheme_name, context):
            return token("HS256") if security_scheme_name == "bearer" else None

    auth = JWTValidator(secret=SECRET, audience="chef", required_scopes=["a2a.invoke"])
    url = await serve(who, auth=auth, token_url="https://issuer.example/token")
    async with httpx.AsyncClient(trust_env=False) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        card.supported_interfaces.sort(key=lambda item: item.protocol_version != version)
        del card.supported_interfaces[1:]
        factory = ClientFactory(ClientConfig(httpx_client=http, streaming=False))
        with pytest.raises(A2AClientError, match="401"):
            await say(factory.create(card), "hi")
        [reply] = await say(factory.create(card, interceptors=[AuthInterceptor(Tokens())]), "hi")
    assert get_artifact_text(reply.task.artifacts[0]) == "ann"
