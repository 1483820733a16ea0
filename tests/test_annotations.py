"""Annotations are evaluated late, so they may name what only a type checker has imported."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

import msgspec
import pytest
from pydantic import Field, JsonValue

from a2a_aio import InvalidParamsError, Part, RemoteTaskError, Skills, UsageError, durable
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


type Positive = Annotated[int, Field(gt=0)]
type Short[T] = Annotated[list[T], Field(max_length=2)]
type MaybePositive = Positive | None
type MaybeSmall = Annotated[int, Field(lt=9)] | None


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (Positive, 5, -5),
        (Annotated[Positive, Field(lt=9)], 5, -5),
        (Short[int], [1], [1, 2, 3]),
        (MaybePositive, 5, -5),
        (MaybeSmall, 5, 10),
    ],
)
async def test_constraints_hold_behind_an_alias(kind, good, bad):
    skills = Skills()

    @skills.skill
    async def swap(given: kind, is_honest: bool) -> kind:
        return given if is_honest else bad

    async with connect(skills) as client:
        assert (await client.send({"given": good, "is_honest": True})).data() == good
        with pytest.raises(InvalidParamsError, match="given"):
            await client.send({"given": bad, "is_honest": True})
        with pytest.raises(RemoteTaskError):
            await client.send({"given": good, "is_honest": False})


@pytest.mark.parametrize("value", ["text", {"a": [1, None]}])
async def test_a_skill_takes_and_gives_pydantics_json_value(value):
    skills = Skills()

    @skills.skill
    async def same(value: JsonValue, count: int) -> JsonValue:
        return value

    async with connect(skills) as client:
        assert (await client.send({"value": value, "count": 1})).data() == value


type Page[K, V = Point] = dict[K, V]
type Row[*Ts] = tuple[*Ts]


@pytest.mark.parametrize(
    ("kind", "result"),
    [(JsonValue, {"a": [1]}), (Page[str], {"k": Point(1)}), (Row[int, str], (1, "a"))],
)
async def test_a_steps_result_reads_back_through_an_alias(kind, result):
    async def give() -> kind:
        return result

    @durable
    async def handler(ctx):
        return repr(await ctx.step("give", give))

    async with connect(handler) as client:
        assert (await client.send("hi")).text == repr(result)


async def test_a_step_may_have_a_parameter_that_is_generic_only_to_a_type_checker():
    async def plot(lock: asyncio.Lock[int] | None = None) -> Point:
        return {"x": 1}

    @durable
    async def handler(ctx):
        return repr(await ctx.step("plot", plot))

    async with connect(handler) as client:
        assert (await client.send("hi")).text == "Point(x=1)"


def test_a_skill_names_the_type_that_its_alias_lacks():
    type Prices = list[Decimal]

    async def total(prices: Prices) -> str:
        return ""

    with pytest.raises(UsageError, match=r"the skill 'total'.*'Decimal' is not defined"):
        Skills().skill(total)
