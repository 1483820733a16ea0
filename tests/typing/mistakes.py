"""Each ignore names an error that must be found: strict mypy reports one that is not needed."""

from dataclasses import dataclass

import a2a_aio
from a2a_aio import (
    A2AClient,
    Context,
    JWTValidator,
    Limits,
    create_app,
)
from a2a_aio.delegation import Teams
from a2a_aio.flow import Run, Runtime, Step


@dataclass
class Order:
    dish: str


def blocking(ctx: Context) -> str:
    return ctx.text


async def takes_text(text: str) -> str:
    return text


async def cook(ctx: Context) -> None:
    await ctx.progress("Chopping")  # type: ignore[func-returns-value, misc]
    print(ctx.data(Order).guests)  # type: ignore[attr-defined]
    ctx.text = "soup"  # type: ignore[misc]


def serving() -> None:
    a2a_aio.make_app(cook)  # type: ignore[attr-defined]
    create_app(blocking)  # type: ignore[arg-type]
    create_app(takes_text)  # type: ignore[arg-type]
    create_app(cook, heartbeat=5)  # type: ignore[call-arg]
    create_app(cook, auth="secret")  # type: ignore[arg-type]
    create_app(cook, push=True)  # type: ignore[arg-type]
    Limits(max_body_bytes="1 MB")  # type: ignore[arg-type]
    JWTValidator(secret="no audience")  # type: ignore[call-arg]


async def calling(client: A2AClient, teams: Teams) -> None:
    client.send("soup")  # type: ignore[unused-coroutine]
    await client.stream("soup")  # type: ignore[misc]
    await client.send("soup", taskid="1")  # type: ignore[call-arg]
    print((await client.send("soup")).id)  # type: ignore[union-attr]
    task = await client.get_task("1")
    task.id = "2"  # type: ignore[misc]
    result = await teams.delegate_to_team("kitchen", "soup", timeout="1")  # type: ignore[arg-type]
    print(result.status == "failed")  # type: ignore[comparison-overlap]


async def undecorated(order: Order, run: Step) -> None: ...


def flowing(run: Run) -> None:
    Runtime([undecorated])  # type: ignore[list-item]
    print(run.latest(Order).data)  # type: ignore[union-attr]
