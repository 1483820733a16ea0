"""Calls an agent with hand-written JSON, so that tests see the bytes and share no code with it.

A dialect says how one binding and version spells a request and an answer. `Peer` is the same
for all of them: to test another binding, add its dialect to `DIALECTS`.
"""

import asyncio
import copy
import json
import re
from urllib.parse import quote
from uuid import uuid4

import pytest


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message = error["code"], error["message"]


class JsonRpc:
    # What an agent needs in order to speak it.
    options = {}

    def request(self, operation, params):
        """The HTTP method, the path and the options of a call."""
        return "POST", "/a2a", {"json": self.body(operation, params)}

    def body(self, operation, params):
        return {"jsonrpc": "2.0", "id": 7, "method": self.methods[operation], "params": params}

    def result(self, payload):
        assert (payload["jsonrpc"], payload["id"]) == ("2.0", 7)
        if "error" in payload:
            raise Refused(payload["error"])
        return payload["result"]


class JsonRpc10(JsonRpc):
    version = "1.0"
    headers = {"A2A-Version": "1.0"}
    methods = {
        "send": "SendMessage",
        "stream": "SendStreamingMessage",
        "get": "GetTask",
        "list": "ListTasks",
        "cancel": "CancelTask",
        "subscribe": "SubscribeToTask",
        "create push": "CreateTaskPushNotificationConfig",
        "get push": "GetTaskPushNotificationConfig",
        "list push": "ListTaskPushNotificationConfigs",
        "delete push": "DeleteTaskPushNotificationConfig",
        "card": "GetExtendedAgentCard",
    }
    no_wait = {"returnImmediately": True}

    def message(self, parts):
        return {"role": "ROLE_USER", "parts": parts}

    def state(self, label):
        return "TASK_STATE_" + label.upper().replace("-", "_")

    def event(self, result):
        [(name, body)] = result.items()
        return Event(name.removesuffix("Update"), body, self)


class JsonRpc03(JsonRpc):
    version = "0.3"
    headers = {}
    methods = {
        "send": "message/send",
        "stream": "message/stream",
        "get": "tasks/get",
        "list": "tasks/list",
        "cancel": "tasks/cancel",
        "subscribe": "tasks/resubscribe",
        "create push": "tasks/pushNotificationConfig/set",
        "get push": "tasks/pushNotificationConfig/get",
        "list push": "tasks/pushNotificationConfig/list",
        "delete push": "tasks/pushNotificationConfig/delete",
        "card": "agent/getAuthenticatedExtendedCard",
    }
    no_wait = {"blocking": False}

    def message(self, parts):
        parts = [{"kind": next(iter(part)), **part} for part in parts]
        return {"kind": "message", "role": "user", "parts": parts}

    def state(self, label):
        return label

    def event(self, result):
        return Event(result["kind"].removesuffix("-update"), result, self)


class Rest(JsonRpc10):
    configs = "/tasks/{taskId}/pushNotificationConfigs"
    routes = {
        "send": ("POST", "/message:send"),
        "stream": ("POST", "/message:stream"),
        "get": ("GET", "/tasks/{id}"),
        "list": ("GET", "/tasks"),
        "cancel": ("POST", "/tasks/{id}:cancel"),
        "subscribe": ("GET", "/tasks/{id}:subscribe"),
        "create push": ("POST", configs),
        "get push": ("GET", configs + "/{id}"),
        "list push": ("GET", configs),
        "delete push": ("DELETE", configs + "/{id}"),
        "card": ("GET", "/extendedAgentCard"),
    }
    codes = {
        "TASK_NOT_FOUND": (404, -32001),
        "TASK_NOT_CANCELABLE": (400, -32002),
        "PUSH_NOTIFICATION_NOT_SUPPORTED": (400, -32003),
        "UNSUPPORTED_OPERATION": (400, -32004),
        "CONTENT_TYPE_NOT_SUPPORTED": (400, -32005),
        "EXTENSION_SUPPORT_REQUIRED": (400, -32008),
        "VERSION_NOT_SUPPORTED": (400, -32009),
        "INVALID_REQUEST": (400, -32600),
        "INVALID_PARAMS": (400, -32602),
        "INTERNAL_ERROR": (500, -32603),
    }

    def request(self, operation, params):
        method, path = self.routes[operation]
        path, rest = "/{tenant}" * ("tenant" in params) + path, dict(params)
        for name in re.findall("{(.+?)}", path):
            path = path.replace(f"{{{name}}}", quote(rest.pop(name), safe=""))
        if method == "POST":
            return method, "/a2a" + path, {"json": rest}
        query = {k: v if isinstance(v, str) else json.dumps(v) for k, v in rest.items()}
        return method, "/a2a" + path, {"params": query}

    def result(self, payload):
        if error := payload.get("error"):
            status, code = self.codes.get(error["details"][0]["reason"], (error["code"], -32603))
            assert error["code"] in (status, 503)
            raise Refused(error | {"code": code})
        return payload


class Grpc(JsonRpc10):
    """The `dialect` fixture gives it the channels of `tests.grpc_wire`, which make its calls."""

    options = {"grpc_port": 0}


V10, V03, REST, GRPC = JsonRpc10(), JsonRpc03(), Rest(), Grpc()
DIALECTS = {"1.0": V10, "0.3": V03, "rest": REST, "grpc": GRPC}
# For tests of an HTTP response's bytes, status or headers. tests/grpc_binding has gRPC's own.
http_only = pytest.mark.parametrize("dialect", ["1.0", "0.3", "rest"], indirect=True)
# For tests of what only JSON-RPC has.
json_rpc_only = pytest.mark.parametrize("dialect", ["1.0", "0.3"], indirect=True)


def text_of(owner):
    return "".join(part.get("text", "") for part in owner["parts"])


class Event(dict):
    """A task, message, status or artifact event: its JSON, and short ways to read that."""

    def __init__(self, kind, body, dialect):
        super().__init__(body)
        self.kind, self._dialect = kind, dialect

    @property
    def id(self):
        return self["id" if self.kind == "task" else "taskId"]

    @property
    def state(self):
        spelt = self["status"]["state"]
        label = spelt.removeprefix("TASK_STATE_").lower().replace("_", "-")
        assert self._dialect.state(label) == spelt
        return label

    @property
    def note(self):
        return text_of(self["status"]["message"])

    @property
    def texts(self):
        return [text_of(artifact) for artifact in self.get("artifacts", [])]

    @property
    def history(self):
        return [text_of(message) for message in self.get("history", [])]

    @property
    def brief(self):
        if self.kind == "artifact":
            return text_of(self["artifact"])
        return f"{self.kind}:{text_of(self) if self.kind == 'message' else self.state}"


def briefs(events):
    return [event.brief for event in events]


def streamed_text(events):
    """The opening snapshot's output, and every chunk after it."""
    chunks = [event.brief for event in events if event.kind == "artifact"]
    return "".join(events[0].texts + chunks)


class Stream:
    def __init__(self, response, dialect):
        self.response, self._dialect = response, dialect

    async def frame(self):
        """The next frame's bytes, or none at a clean end."""
        async with asyncio.timeout(10):
            return await self.response.content.readuntil(b"\n\n")

    async def next(self):
        while frame := await self.frame():
            frame = frame.removeprefix(b"event: error\n")
            if not frame.startswith(b":"):
                assert frame.startswith(b"data: ") and frame.count(b"\n") == 2
                return self._dialect.event(self._dialect.result(json.loads(frame[6:])))
        return None

    async def take(self, count):
        return [await self.next() for _ in range(count)]

    async def rest(self):
        events = []
        while event := await self.next():
            events.append(event)
        return events

    def hang_up(self):
        self.response.close()


class Peer:
    def __init__(self, http, url, dialect=V10):
        self.http, self.url, self.dialect, self.headers = http, url, dialect, dialect.headers

    def with_headers(self, **headers):
        peer = copy.copy(self)
        peer.headers = self.headers | headers
        return peer

    def params(self, *content, wait=True, configuration=None, **fields):
        parts = [{"text": piece} if isinstance(piece, str) else piece for piece in content]
        message = {"messageId": str(uuid4()), **self.dialect.message(parts), **fields}
        configuration = (configuration or {}) | ({} if wait else self.dialect.no_wait)
        return {"message": message} | ({"configuration": configuration} if configuration else {})

    async def request(self, operation, params):
        if self.dialect is GRPC:
            return await GRPC.channels.request(self, operation, params)
        method, path, options = self.dialect.request(operation, params)
        return await self.http.request(
            method, self.url + path, headers=self.headers, read_bufsize=2**20, **options
        )

    async def call(self, operation, params):
        if self.dialect is GRPC:
            return await GRPC.channels.call(self, operation, params)
        async with asyncio.timeout(20), await self.request(operation, params) as response:
            return self.dialect.result(await response.json())

    async def open(self, operation, params):
        if self.dialect is GRPC:
            return await GRPC.channels.open(self, operation, params)
        response = await self.request(operation, params)
        if response.content_type != "text/event-stream":
            self.dialect.result(await response.json())
            raise AssertionError("a stream was answered with a plain result")
        return Stream(response, self.dialect)

    async def send(self, *content, **options):
        return self.dialect.event(await self.call("send", self.params(*content, **options)))

    async def stream(self, *content, **options):
        return await self.open("stream", self.params(*content, **options))

    async def events(self, *content, **options):
        return await (await self.stream(*content, **options)).rest()

    async def subscribe(self, task_id):
        return await self.open("subscribe", {"id": task_id})

    async def watch(self, task_id):
        return await (await self.subscribe(task_id)).rest()

    async def get(self, task_id, **params):
        return Event("task", await self.call("get", {"id": task_id, **params}), self.dialect)

    async def cancel(self, task_id):
        return Event("task", await self.call("cancel", {"id": task_id}), self.dialect)

    async def list(self, **params):
        page = await self.call("list", params)
        return page | {"tasks": [Event("task", task, self.dialect) for task in page["tasks"]]}

    async def reaches(self, task_id, state):
        async with asyncio.timeout(10):
            while (task := await self.get(task_id)).state != state:
                await asyncio.sleep(0.01)
        return task


async def refusal(call):
    try:
        answer = await call
    except Refused as error:
        return error
    raise AssertionError(f"expected an error, got {answer}")


async def until(is_true):
    async with asyncio.timeout(10):
        while not is_true():
            await asyncio.sleep(0.005)
