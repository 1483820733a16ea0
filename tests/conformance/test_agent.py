import sys

import pytest

from a2a_aio import A2AClient, Message, TaskState
from tests.conformance.agent import REQUIRED_EXTENSION, build
from tests.programs import free_port, listening
from tests.wire import Peer, refusal


async def test_it_starts_as_a_program_and_routes_by_message_id():
    port = free_port()
    command = (sys.executable, "-m", "tests.conformance.agent", "--port", port, "--versions", "1.0")
    async with listening(port, *command), A2AClient(f"http://127.0.0.1:{port}") as client:

        def send(prefix, **options):
            return client.send(Message.user("hi", message_id=f"{prefix}-1"), **options)

        card = await client.get_agent_card()
        assert {interface.protocol_version for interface in card.supported_interfaces} == {"1.0"}
        assert isinstance(await send("tck-message-response"), Message)
        assert (await send("tck-artifact-data")).data() == {"key": "value", "count": 42}
        assert (await send("tck-artifact-file")).files[0].raw
        assert (await send("tck-artifact-file-url")).files[0].url
        task = await send("tck-input-required")
        assert task.state is TaskState.INPUT_REQUIRED
        assert (await send("tck-complete-task", task_id=task.id)).state is TaskState.COMPLETED


async def test_other_messages_leave_the_task_open(start):
    peer = await start(build(["--grpc-port", "0"])[0])
    assert (await peer.send("Please authenticate")).state == "auth-required"
    task = await peer.send("hi")
    assert (await peer.send("more", taskId=task.id)).state == "input-required"
    assert (await peer.cancel(task.id)).state == "canceled"


async def test_the_required_extension_is_enforced(serve, http):
    peer = Peer(http, await serve(build(["--required-extension"])[0]))
    assert (await refusal(peer.send("hi"))).code == -32008
    assert await peer.with_headers(**{"A2A-Extensions": REQUIRED_EXTENSION}).send("hi")


async def test_capabilities_can_be_turned_off(serve, http):
    peer = Peer(http, await serve(build(["--no-capabilities"])[0]))
    assert (await refusal(peer.stream("hi"))).code == -32004


@pytest.mark.parametrize("flag", ["--auth", "--extended-card"])
async def test_auth_refuses_anonymous_callers(serve, http, flag):
    peer = Peer(http, await serve(build([flag])[0]))
    async with await peer.request("send", peer.params("hi")) as response:
        assert response.status == 401
