"""Whatever a caller sends is answered or refused: never an internal error, and never half done."""

import asyncio
import logging
from urllib.parse import quote

import pytest

from a2a_aio import Message, Part
from a2a_aio.protocol import operations as ops
from a2a_aio.protocol.rest import ROUTES
from tests.properties.samples import KEYS, SCALARS, WORDS, Samples

AWKWARD = [
    *SCALARS,
    *WORDS,
    *[[], {}, [[]], [None], [{}], {"": {}}],
    *[10**30, -(10**400), float("inf"), float("nan"), "1e999", "9" * 30, "-1", "true", "١"],
    *["\ud800", "x" * 1500, " ", "..", "/", ":cancel", "{id}", "====", "user", "agent", "data"],
    *["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2025-01-01", "2025-13-01T00:00Z"],
]


@pytest.fixture(autouse=True)
def nothing_is_logged_as_an_error(caplog):
    yield
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not errors, (errors[0].getMessage(), errors[0].exc_info)


def valid_requests(agent, task_id):
    login = ops.AuthenticationInfo("Bearer", "secret")
    push = ops.TaskPushNotificationConfig(agent.webhook, "c", task_id, "token", login)
    parts = ("hi", b"bytes", [1], Part(url=agent.webhook, metadata={"a": 1}))
    first = Message.user(*parts, context_id="context", reference_task_ids=[task_id])
    follow_up = Message.user("hi", message_id="ask", task_id=task_id, extensions=["urn:x"])
    hints = {"timeoutSeconds": 30, "lightweightContext": True}
    sends = [
        ops.SendMessageRequest(first, ops.SendMessageConfiguration(["text/plain"], None, 1), hints),
        ops.SendMessageRequest(follow_up, ops.SendMessageConfiguration([], push)),
    ]
    listing = ops.ListTasksRequest(
        "context", ops.TaskState.COMPLETED, 1, "", 1, "2025-01-01T00:00:00Z", True
    )
    return [
        *[(operation, send) for operation in (ops.SEND, ops.STREAM) for send in sends],
        *[(op, ops.TaskRequest(task_id, 1)) for op in (ops.GET, ops.SUBSCRIBE)],
        (ops.LIST, listing),
        (ops.CREATE_PUSH, push),
        *[(op, ops.PushConfigRequest(task_id, "c")) for op in (ops.GET_PUSH, ops.DELETE_PUSH)],
        (ops.LIST_PUSH, ops.PushConfigRequest(task_id, page_size=1, page_token="")),
        (ops.EXTENDED_CARD, ops.ExtendedCardRequest("")),
        (ops.CANCEL, ops.TaskRequest(task_id, metadata={"a": 1})),
    ]


class Watch:
    """Makes calls, and sees that a refused one leaves the agent as it was."""

    def __init__(self, agent, task_id):
        self.agent, self.task_id = agent, task_id
        self.before, self.refused, self.answered = None, 0, 0

    async def state(self):
        latest = ops.ListTasksRequest(page_size=2, include_artifacts=True)
        async with asyncio.timeout(10):
            while True:
                page = await self.agent.result(ops.LIST, latest)
                states = str([task["status"]["state"] for task in page["tasks"]]).lower()
                if "working" not in states and "submitted" not in states:
                    break
        task = await self.agent.result(ops.GET, ops.TaskRequest(self.task_id))
        configs = await self.agent.result(ops.LIST_PUSH, ops.PushConfigRequest(self.task_id))
        return self.agent.runs, page, task, configs

    async def send(self, *request):
        self.before = self.before or await self.state()
        status, [payload] = await self.agent.send(*request, events=1)
        error = (payload or {}).get("error")
        assert status < 500 and (not error or error["code"] != -32603), (request, payload)
        if error or status >= 400:
            assert await self.state() == self.before, request
            self.refused += 1
        else:
            self.before = None
            self.answered += 1


async def test_mutants_of_valid_requests(agent):
    source, watch = Samples(agent.binding), Watch(agent, await agent.paused_task())
    # A URL cannot carry half of a surrogate pair.
    in_urls = [value for value in AWKWARD if value != "\ud800"]
    for operation, value in valid_requests(agent, watch.task_id):
        in_body = agent.binding != "rest" or operation in (ops.SEND, ops.STREAM)
        for _ in range(60):
            params = source.mutant(agent.params(value), AWKWARD if in_body else in_urls)
            await watch.send(*agent.request(operation, params))
    assert watch.refused > 100 and watch.answered > 100


async def test_any_body_at_any_route(agent):
    source, watch = Samples(agent.binding), Watch(agent, await agent.paused_task())
    for operation, value in valid_requests(agent, watch.task_id):
        method, path, query, body = agent.request(operation, agent.params(value))
        bodies = [source.json(), source.choice(AWKWARD), b"\xff{", b"[" * 5000, b'{"a":']
        if isinstance(body, dict):
            bodies += [body | {key: source.choice(AWKWARD)} for key in body]
        for body in bodies:
            await watch.send(method, path, query, body)
        await watch.send(*agent.request(operation, source.json_object()))
    assert watch.refused > 30


@pytest.mark.parametrize("agent", ["rest"], indirect=True)
async def test_any_path_and_query(agent):
    source, watch = Samples(0), Watch(agent, await agent.paused_task())
    texts = [str(value) for value in AWKWARD if value != "\ud800"]
    segments = [*[quote(text, safe="") for text in texts], "%ff", "%", "%ED%A0%80", "tasks"]
    segments += [watch.task_id] * 30
    names = [*KEYS, *ops.ListTasksRequest.__struct_encode_fields__, "id", "taskId", "A2A-Version"]
    for _ in range(500):
        method, path = source.choice(list(ROUTES.values()))
        path = path.format(id=source.choice(segments), taskId=source.choice(segments))
        tenant = source.choice(["", "", "/" + source.choice(segments)])
        query = [(source.choice(names), source.choice(texts)) for _ in range(source.randrange(3))]
        method = source.choice([method] * 6 + ["GET", "POST", "DELETE", "PUT"])
        await watch.send(method, f"/a2a{tenant}{path}", query, source.json_object())
    assert watch.refused > 100 and watch.answered > 10
