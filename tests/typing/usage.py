"""Code as users write it. It is type-checked, and never run."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import assert_type

from aiohttp import web

from a2a_aio import (
    A2AClient,
    A2AServer,
    Caller,
    ClientCredentials,
    Context,
    JWTValidator,
    Limits,
    Message,
    Part,
    Public,
    RemoteTaskError,
    StreamEvent,
    Task,
    TaskState,
    create_app,
)
from a2a_aio.delegation import Teams
from a2a_aio.flow import Held, Runtime, Step, agent, flow_handler, remote_agent
from a2a_aio.observe import Metrics, Tracing
from a2a_aio.testing import FakeAgent, Tokens, connect


@dataclass
class Order:
    text: str


async def cook(ctx: Context) -> AsyncIterator[str]:
    assert_type(ctx.data(Order), Order)
    assert_type(ctx.files, list[Part])
    assert_type(await ctx.conversation(), list[Message])
    yield ctx.caller.subject


class Chef:
    async def __call__(self, ctx: Context) -> Order:
        return Order(ctx.text)


async def from_session(request: web.Request) -> Caller | None:
    return Caller(request["user"]) if "user" in request else None


def serving() -> None:
    auth = JWTValidator(public_key=Path("public.pem"), audience="chef", required_scopes=["cook"])
    app = create_app(cook, auth=auth, retention=timedelta(days=7), limits=Limits(max_parts=5))
    assert_type(app, web.Application)
    A2AServer(Chef(), auth=from_session, skills=[{"id": "soup"}]).setup(app, prefix="/chef")
    A2AServer(cook, auth=Public(), observers=[Metrics(), Tracing()], heartbeat_interval=None)


async def calling(url: str) -> None:
    async with A2AClient(url, credentials=ClientCredentials("id", "secret")) as client:
        try:
            reply = await client.send(Order("soup"), timeout=5, headers={"X-Table": "4"})
        except RemoteTaskError as error:
            assert_type(error.task, Task)
            return
        assert_type(reply, Task | Message)
        assert_type(reply.data(Order), Order)
        async for event in client.conversation().stream("soup"):
            assert_type(event, StreamEvent)
        async for task in client.list_tasks(status=TaskState.WORKING):
            assert_type(task, Task)
        assert_type(await client.list_tasks(), list[Task])


@agent(consumes=[Order], produces=[Order])
async def write(order: Order, run: Step) -> Order:
    return order


async def composing(url: str) -> None:
    async with Teams.from_yaml("teams.yaml") as teams:
        result = await teams.delegate_to_team("kitchen", "soup", on_progress=print)
        assert_type(result.question, str | None)
    review = remote_agent("review", url, consumes=[Order], output_type=Order)
    async with Runtime([write, review]) as runtime:
        run = await runtime.run(Order("soup"))
        assert_type(run.latest(Order), Held[Order] | None)
    create_app(flow_handler([write, review]))


async def testing() -> None:
    tokens = Tokens()
    async with connect(FakeAgent("hi"), auth=tokens.validator, auth_token=tokens.mint()) as client:
        assert_type(client, A2AClient)
