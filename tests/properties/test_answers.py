"""What a real server says, checked against the specification's definitions."""

import pytest
from msgspec.structs import replace

from a2a_aio import Message, Role
from a2a_aio.protocol import operations as ops
from a2a_aio.protocol.wire import V03
from tests.properties.definitions import EVENT_03, check_03, check_10, check_card_03
from tests.properties.samples import Samples
from tests.wire import until

RESULTS = {
    ops.SEND: ("SendMessageResponse", "Task | Message"),
    ops.STREAM: ("StreamResponse", EVENT_03),
    ops.SUBSCRIBE: ("StreamResponse", EVENT_03),
    ops.GET: ("Task", "Task"),
    ops.CANCEL: ("Task", "Task"),
    ops.LIST: ("ListTasksResponse", "Task"),
    ops.CREATE_PUSH: ("TaskPushNotificationConfig",) * 2,
    ops.GET_PUSH: ("TaskPushNotificationConfig",) * 2,
    ops.LIST_PUSH: ("ListTaskPushNotificationConfigsResponse", "TaskPushNotificationConfig"),
}


async def checked(agent, operation, params, **options):
    status, payloads = await agent.call(operation, params, **options)
    assert status == 200 and payloads and "error" not in payloads[0], payloads
    results = payloads if agent.binding == "rest" else [payload["result"] for payload in payloads]
    name_10, name_03 = RESULTS[operation]
    for result in results:
        if agent.wire is not V03:
            check_10(result, name_10)
        elif operation in (ops.LIST, ops.LIST_PUSH):
            for item in result["tasks"] if operation is ops.LIST else result:
                check_03(item, name_03)
        else:
            # The one addition of ours: a closing event repeats the answer and the error.
            extra = ("artifacts", "error") if result.get("final") else ()
            check_03({key: result[key] for key in result if key not in extra}, name_03)
    return results[0]


@pytest.mark.parametrize("operation", [ops.SEND, ops.STREAM], ids=["send", "stream"])
async def test_answers_fit_the_specification(agent, operation):
    source = Samples(operation.name)
    source.never = {"Message.task_id", "Message.context_id", "Message.reference_task_ids"}
    await checked(agent, ops.LIST, ops.ListTasksRequest())
    for ending in ["done", "reply", "ask", "auth", "fail", "no"] * 5:
        message = replace(source.of(Message), message_id=ending, role=Role.USER)
        first = await checked(agent, operation, ops.SendMessageRequest(message))
        if task_id := first.get("task", first).get("id"):
            await checked(agent, ops.GET, ops.TaskRequest(task_id, source.choice([None, 0, 1])))
        if ending in ("ask", "auth"):
            await checked(agent, ops.SUBSCRIBE, ops.TaskRequest(task_id), events=1)
            await checked(
                agent, operation, ops.SendMessageRequest(replace(message, task_id=task_id))
            )
            await checked(agent, ops.CANCEL, ops.TaskRequest(task_id))
    page = await checked(agent, ops.LIST, ops.ListTasksRequest(include_artifacts=True))
    assert len(page["tasks"]) >= 25


async def test_push_configs_and_notifications_fit_the_specification(agent):
    task_id = await agent.paused_task()
    await checked(agent, ops.LIST_PUSH, ops.PushConfigRequest(task_id))
    login = ops.AuthenticationInfo("Bearer", "secret")
    config = ops.TaskPushNotificationConfig(agent.webhook, "c", task_id, "token", login)
    await checked(agent, ops.CREATE_PUSH, config)
    await checked(agent, ops.GET_PUSH, ops.PushConfigRequest(task_id, "c"))
    await checked(agent, ops.LIST_PUSH, ops.PushConfigRequest(task_id))
    message = Message.user("text", b"bytes", {"a": 1}, [2], task_id=task_id)
    await checked(agent, ops.SEND, ops.SendMessageRequest(message))
    await until(lambda: "completed" in str(agent.pushed).lower())
    for body in agent.pushed:
        check_03(body, "Task") if agent.wire is V03 else check_10(body, "StreamResponse")
    deleted = await agent.result(ops.DELETE_PUSH, ops.PushConfigRequest(task_id, "c"))
    assert deleted == (None if agent.wire is V03 else {})


async def test_cards_fit_the_specification(agent):
    _, [public] = await agent.send("GET", "/.well-known/agent-card.json", {}, b"")
    extended = await agent.result(ops.EXTENDED_CARD, ops.ExtendedCardRequest())
    assert "more" in [skill["id"] for skill in extended["skills"]]
    for card in (public, extended):
        check_card_03(card) if agent.wire is V03 else check_10(card, "AgentCard")
