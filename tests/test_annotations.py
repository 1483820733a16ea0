"""Annotations are evaluated late, so they may name what only a type checker has imported."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

import msgspec
import pytest

from a2a_aio import Part, RemoteTaskError, Skills, UsageError, durable
from a2a_aio.flow import UserMessage, agent, flow_handler
from a2a_aio.testing import connect

if TYPE_CHECKING:
    from decimal import Decimal

    from a2a_aio import Context
    from a2a_aio.flow import Step


async def test_a_handler():
    async def handler(ctx: Context) -> str:
        return ctx.text

    async with connect(handler) as client:
        assert (await client.send("hi")).text == "hi"


async def test_a_flows_node():
    @agent(consumes=[UserMessage], produces=[Point])
    async def place(message: UserMessage, run: Step) -> Point:
        return Point(len(message.text))

    async with connect(flow_handler([place])) as client:
        assert (await client.send("hi")).data() == {"x": 2}


async def test_a_steps_result_keeps_its_type_whatever_its_parameters_name():
    class Local(msgspec.Struct):
        points: list[Point]

    async def plot(ctx: Context) -> Local:
        return Local([Point(len(ctx.text))])

    @durable
    async def handler(ctx: Context):
        return repr(await ctx.step("plot", plot, ctx))

    async with connect(handler) as client:
        assert (await client.send("hi")).text == "Local(points=[Point(x=2)])"


async def test_a_step_whose_result_has_an_unknown_type_does_not_run(caplog):
    runs = []

    async def price() -> list[Decimal]:
        runs.append(1)
        return []

    @durable
    async def handler(ctx):
        return await ctx.step("price", price)

    async with connect(handler) as client:
        with pytest.raises(RemoteTaskError):
            await client.send("hi")
    assert "the step 'price' returns" in caplog.text and "'Decimal' is not defined" in caplog.text
    assert not runs


def test_a_skill_needs_its_types_for_its_schema():
    async def price(amount: Decimal) -> str:
        return ""

    with pytest.raises(UsageError, match="'Decimal' is not defined; define or import"):
        Skills().skill(price)


class Point(msgspec.Struct):
    x: int


type Answer = str | Point
type Stream[T] = AsyncIterator[T]
type Report = Annotated[Part, "application/pdf"]


async def test_a_skill_reads_a_type_alias_as_what_it_stands_for():
    skills = Skills()

    @skills.skill
    async def count(report: Report) -> Stream[Answer]:
        yield report.filename
        yield Point(len(report.raw))

    async with connect(skills) as client:
        task = await client.send(Part(raw=b"%PDF", media_type="application/pdf", filename="a.pdf"))
        [skill] = (await client.get_agent_card()).skills
    assert (task.text, task.data()) == ("a.pdf", {"x": 4})
    assert skill.input_modes == ["application/pdf"]
    assert skill.output_modes == ["application/json", "text/plain"]


async def test_a_step_reads_a_type_alias_as_what_it_stands_for():
    async def points() -> Stream[Point]:
        yield {"x": 1}

    @durable
    async def handler(ctx):
        return repr([each async for each in ctx.step("points", points)])

    async with connect(handler) as client:
        assert (await client.send("hi")).text == "[Point(x=1)]"
