"""An agent with every feature on, and calls to it that carry any JSON at all."""

import asyncio
import json
from string import Formatter
from typing import NamedTuple
from urllib.parse import quote

import pytest
from aiohttp import web
from yarl import URL

from a2a_aio import (
    AgentCard,
    AgentSkill,
    AuthRequired,
    InputRequired,
    JWTValidator,
    Message,
    PushNotifications,
    TaskFailed,
    TaskRejected,
)
from a2a_aio.auth import TokenSigner, generate_key_pair
from a2a_aio.protocol import operations as ops
from a2a_aio.protocol.rest import ROUTES
from a2a_aio.protocol.wire import V03, V1, encode

ENDINGS = {"ask": InputRequired, "auth": AuthRequired, "fail": TaskFailed, "no": TaskRejected}


class Answer(NamedTuple):
    status: int
    # The JSON of the body, or of each event. None for an error page that is not JSON.
    payloads: list


class Agent:
    """Gives back the parts that it is sent. A message's id says how the turn ends."""

    def __init__(self, http, binding):
        self.http, self.binding = http, binding
        self.wire = V03 if binding == "0.3" else V1
        self.runs, self.pushed = 0, []

    async def __call__(self, ctx):
        self.runs += 1
        name = ctx.message.message_id
        if name == "reply":
            yield Message.agent(*ctx.message.parts)
            return
        ctx.progress("Working")
        for part in ctx.message.parts:
            yield part
        if name in ENDINGS:
            raise ENDINGS[name]("Because.")

    async def receive_push(self, request):
        self.pushed.append(await request.json())
        return web.Response()

    def params(self, value):
        return json.loads(encode(self.wire.write(value)))

    def request(self, operation, params):
        """The method, path, query and body of a call."""
        if self.binding != "rest":
            method = self.wire.method(operation)
            return (
                "POST",
                "/a2a",
                {},
                {"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
            )
        method, path = ROUTES[operation]
        rest = dict(params) if isinstance(params, dict) else {}
        names = [name for _, name, _, _ in Formatter().parse(path) if name]
        ids = {name: quote(_as_text(rest.pop(name, None)), safe="") for name in names}
        path = "/a2a" + path.format(**ids)
        if method == "POST":
            return method, path, {}, rest if isinstance(params, dict) else params
        return method, path, {name: _as_text(value) for name, value in rest.items()}, b""

    async def send(self, method, path, query, body, *, events=None):
        """Reads at most `events` of a stream."""
        if not isinstance(body, bytes):
            body = json.dumps(self._with_own_webhooks(body))
        url = URL(self.url + path, encoded=True).extend_query(query)
        async with (
            asyncio.timeout(20),
            self.http.request(method, url, data=body, headers=self.headers) as response,
        ):
            if response.content_type != "text/event-stream":
                is_json = response.content_type.endswith("json")
                return Answer(response.status, [await response.json() if is_json else None])
            payloads = []
            while len(payloads) != events and (line := await response.content.readline()):
                if line.startswith(b"data: "):
                    payloads.append(json.loads(line[6:]))
            return Answer(response.status, payloads)

    async def call(self, operation, value, **options):
        return await self.send(*self.request(operation, self.params(value)), **options)

    async def result(self, operation, value):
        status, [payload] = await self.call(operation, value)
        assert status == 200, payload
        return payload if self.binding == "rest" else payload["result"]

    async def paused_task(self):
        message = Message.user("hi", message_id="ask")
        result = await self.result(ops.SEND, ops.SendMessageRequest(message))
        return result.get("task", result)["id"]

    def _with_own_webhooks(self, value):
        """However a request was generated, the only address in it is the test's own webhook."""
        if isinstance(value, list):
            return list(map(self._with_own_webhooks, value))
        if not isinstance(value, dict):
            return value
        out = {key: self._with_own_webhooks(item) for key, item in value.items()}
        return out | {"url": self.webhook} if isinstance(out.get("url"), str) else out


def _as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


@pytest.fixture(scope="session")
def keys():
    return generate_key_pair("ES256")


@pytest.fixture(params=["1.0", "0.3", "rest"])
async def agent(request, serve, http, keys):
    agent, (private, public) = Agent(http, request.param), keys
    webhook = web.Application()
    webhook.router.add_post("/", agent.receive_push)
    agent.webhook = await serve(webhook) + "/"
    agent.url = await serve(
        agent,
        name="Mirror",
        store="memory://",
        auth=JWTValidator(public_key=public, audience="mirror"),
        token_url=agent.webhook,
        push=PushNotifications(allow_hosts=["127.0.0.1"]),
        extended_card=AgentCard(skills=[AgentSkill("more")]),
        extensions=["urn:test:extension"],
    )
    agent.headers = {
        "Authorization": f"Bearer {TokenSigner(private).mint('ann', 'mirror')}",
        "Content-Type": "application/json",
        "A2A-Version": agent.wire.version,
    }
    return agent
