"""pydantic models, wherever a Struct or a dataclass works."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, computed_field

from a2a_aio import (
    InputRequired,
    InvalidParamsError,
    Message,
    Part,
    RemoteTaskError,
    UsageError,
    durable,
)
from a2a_aio.flow import UserMessage, agent, flow_handler, remote_agent
from a2a_aio.testing import connect, serve

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)


class Line(BaseModel):
    model_config = ConfigDict(strict=True)
    dish: str = Field(alias="dishName")
    count: int = Field(gt=0)
    at: datetime = NOON


class Order(BaseModel):
    lines: list[Line]
    menu: HttpUrl | None = None


class Bill(BaseModel):
    model_config = ConfigDict(extra="forbid")
    cents: int = Field(0, serialization_alias="totalCents")

    @computed_field
    def dollars(self) -> float:
        return self.cents / 100


class Holder(msgspec.Struct):
    order: Order


@dataclass
class Box:
    lines: list[Line]


SOUP = Line(dishName="soup", count=2)
ORDER = Order(lines=[SOUP], menu="https://menu.example/")


@pytest.mark.parametrize(
    ("kind", "value"),
    [(Order, ORDER), (Holder, Holder(ORDER)), (Box, Box([SOUP])), (dict[str, Line], {"a": SOUP})],
)
async def test_a_model_goes_in_and_comes_out(kind, value):
    async def mirror(ctx):
        assert ctx.data(kind) == value
        return ctx.data(kind)

    async with connect(mirror) as client:
        assert (await client.send(value)).data(kind) == value
        assert (await client.send(Part(data=value))).data(kind) == value


async def test_callers_see_aliases_and_computed_fields():
    async def bill(ctx):
        yield Bill(cents=250)
        raise InputRequired(SOUP)

    async with connect(bill) as client:
        task = await client.send("go")
    assert task.data() == {"totalCents": 250, "dollars": 2.5}
    assert task.status.message.data(Line) == SOUP


def test_whole_floats_read_as_ints_and_a_union_finds_its_model():
    message = Message.user({"dishName": "soup", "count": 2.0})
    assert message.data(Line) == message.data(Order | Line) == SOUP


async def test_data_that_does_not_fit_names_the_field_and_not_its_value():
    async def handler(ctx):
        ctx.data(Order)

    async with connect(handler) as client:
        with pytest.raises(RemoteTaskError, match=r"than 0 - at `\$.lines\[0\].count`") as ended:
            await client.send({"lines": [{"dishName": "soup", "count": -77}]})
    assert ended.value.state.label == "rejected" and "77" not in ended.value.reason


class Plain:
    pass


@dataclass
class HoldsPlain:
    plain: Plain | None = None


@pytest.mark.parametrize("kind", [Plain, list[Plain], HoldsPlain, Line | Plain])
async def test_a_type_that_cannot_be_read_is_the_developers_error(kind, caplog):
    async def handler(ctx):
        ctx.data(kind)

    async with connect(handler) as client:
        with pytest.raises(RemoteTaskError, match="failed with an internal error"):
            await client.send({})
    assert "cannot be read from JSON" in caplog.text
    with pytest.raises(UsageError, match="Plain") as raised:
        Message.user({}).data(kind)
    assert not isinstance(raised.value, InvalidParamsError)


async def test_a_steps_model_reads_back_whole():
    async def bill() -> list[Bill]:
        return [Bill(cents=250)]

    async def order() -> Order:
        return ORDER

    @durable
    async def handler(ctx):
        assert await ctx.step("order", order) == ORDER
        return (await ctx.step("bill", bill))[0]

    async with connect(handler, crash_after=True) as client:
        assert (await client.send("go")).data()["totalCents"] == 250


@pytest.mark.parametrize("is_durable", [False, True])
async def test_a_flows_artifacts_may_be_models(is_durable):
    async def cashier(ctx):
        return {"cents": 100 * ctx.data(Line).count}

    @agent(consumes=[UserMessage], produces=[Line, Order])
    async def take(message, run):
        return [SOUP, ORDER]

    @agent(consumes=[Order])
    async def confirm(order, run):
        if not run.resumed:
            raise InputRequired("Sure?")
        assert order == ORDER

    async with serve(cashier) as url:
        nodes = [take, confirm, remote_agent("cashier", url, consumes=[Line], output_type=Bill)]
        async with connect(flow_handler(nodes, durable=is_durable)) as client:
            asked = await client.send("go")
            assert (await client.send("yes", task_id=asked.id)).data()["totalCents"] == 200


def test_pydantic_is_not_imported_for_other_types():
    code = """
import asyncio, dataclasses, sys
from a2a_aio import Skills, flow, delegation
from a2a_aio.testing import connect

@dataclasses.dataclass
class Order:
    dish: str

skills = Skills()

@skills.skill
async def cook(order: Order, count: int = 1) -> Order:
    return order

async def main():
    async with connect(skills) as client:
        assert (await client.send({"order": Order("soup")})).data(Order) == Order("soup")

asyncio.run(main())
assert not [name for name in sys.modules if "pydantic" in name]
"""
    subprocess.run([sys.executable, "-c", code], check=True)
