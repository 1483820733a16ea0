"""Signatures and models as people write them."""

import dataclasses
import functools
import typing
from typing import Annotated, Literal, NewType

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretStr, field_validator

from a2a_aio import (
    AgentCard,
    AgentSkill,
    Context,
    Part,
    ProtocolError,
    RemoteTaskError,
    Skills,
    UsageError,
    create_app,
    durable,
)
from a2a_aio.delegation import A2AAgentTool
from a2a_aio.testing import Tokens, connect
from tests.skills.test_skills import PDF, needing, office


def agent_of(*functions):
    skills = Skills()
    for function in functions:
        skills.skill(function)
    return skills


@pydantic.dataclasses.dataclass
class Account:
    user_name: str = Field(alias="userName")
    password: str = Field("", exclude=True)


class Price(BaseModel):
    cents: int = Field(serialization_alias="totalCents")

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return dollars * 100


class Open(BaseModel):
    model_config = ConfigDict(extra="allow", populate_by_name=True)
    order_id: str = Field(alias="orderId")


class Private(Open):
    password: str = "s3cret"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


@dataclasses.dataclass
class Count:
    count: Annotated[int, Field(ge=1)] = 1


@dataclasses.dataclass
class Name:
    name: str


class Point(msgspec.Struct):
    x: int


class Login(BaseModel):
    password: SecretStr


ACCOUNT = Account(userName="ann", password="s3cret")
type Cats = list[Cat]
Query = NewType("Query", str)


async def test_a_pydantic_dataclass_keeps_its_settings_in_a_plain_handler():
    async def handler(ctx):
        yield ctx.data(Account)
        yield [ACCOUNT]
        yield {"account": ACCOUNT}

    async with connect(handler) as client:
        task = await client.send(ACCOUNT)
    sent = {"userName": "ann"}
    assert [each.data() for each in task.artifacts] == [sent, [sent], {"account": sent}]


@pytest.mark.parametrize(
    ("kind", "given", "sent"),
    [
        (list[Account], [ACCOUNT], [{"userName": "ann"}]),
        (dict[str, Price], {"a": Price(cents=1)}, {"a": {"totalCents": 100}}),
        (list[Open], [Private(orderId="a")], [{"orderId": "a"}]),
        (Name | Count, Count(2), {"count": 2}),
        (Cats, [Cat()], [{"kind": "cat"}]),
        (Open | list[Part], [Private(orderId="a")], None),
        (Open, Open.model_construct(order_id=5), None),
    ],
)
async def test_output_is_written_by_its_annotation_and_validated_once(kind, given, sent):
    async def give() -> kind:
        return given

    async with connect(agent_of(give)) as client:
        if sent is None:
            with pytest.raises(RemoteTaskError, match="internal error"):
                await client.send("go")
        else:
            assert (await client.send("go")).data() == sent


async def test_a_secret_is_never_passed_on_as_asterisks(caplog):
    async def log_in() -> Login:
        return Login(password="s3cret")

    @durable
    async def handler(ctx):
        await ctx.step("log in", log_in)

    async with connect(handler) as client:
        with pytest.raises(UsageError, match="Login holds a secret"):
            await client.send(Login(password="s3cret"))
        with pytest.raises(RemoteTaskError, match="in the step 'log in'"):
            await client.send("go")
    assert "Login holds a secret" in caplog.text


async def optional_text(customer: str | None = None):
    return [customer]


async def all_defaults(count: Count):
    return count


async def file_and_question(file: Annotated[Part, "The file to read"], question: str = ""):
    return [question]


async def search(query: Query = Field(description="Words"), limit: int = 5):  # noqa: B008
    return [query, limit]


async def chat(ctx: Context | None, tone: str = "kind"):
    return [ctx.text, tone]


async def tagged(tags: list[str] = ["a"], more: typing.List = []):  # noqa: B006, UP006
    tags.append("b")
    return tags


async def mail(sender: Annotated[str, Field(alias="from")]):
    return [sender]


async def pet(pet: Annotated[Cat | Dog, Field(discriminator="kind")]):
    return [type(pet).__name__]


async def maybe(name: Name | None = None):
    return [name and name.name]


async def mixed(point: Point, cat: Cat, size: Annotated[int, msgspec.Meta(ge=1)] = 1):
    return [point.x, cat.kind]


@pytest.mark.parametrize(
    ("function", "content", "result"),
    [
        (optional_text, "ann", ["ann"]),
        (all_defaults, "ten stews", "needs a data part with the fields count"),
        (all_defaults, '{"count": 10,}', "its text is not JSON"),
        (all_defaults, {"count": -5}, r"\$.count"),
        (file_and_question, [PDF, "Who?"], ["Who?"]),
        (file_and_question, [PDF, PDF], "no use for the file 'a.pdf'"),
        (search, "soup", ["soup", 5]),
        (search, [{"query": "soup"}, {"limit": 2}], ["soup", 2]),
        (search, ["soup", {"limit": 2}], ["soup", 2]),
        (search, '{"query": "soup", "limit": 2}', ["soup", 2]),
        (search, '{"a": 1}', ['{"a": 1}', 5]),
        (chat, "hello", ["hello", "kind"]),
        (tagged, {}, ["a", "b"]),
        (mail, {"from": "ann"}, ["ann"]),
        (pet, Dog(), ["Dog"]),
        (maybe, Name("ann"), ["ann"]),
        (mixed, {"point": {"x": 1}, "cat": {}}, [1, "cat"]),
        (mixed, {"point": {"x": 1}, "cat": {}, "size": 0}, r"\$.size"),
    ],
)
async def test_input_is_used_or_refused_and_never_dropped(function, content, result):
    async with connect(agent_of(function)) as client:
        for _ in range(2):
            if isinstance(result, list):
                assert (await client.send(content)).data() == result
            else:
                with pytest.raises(ProtocolError, match=result):
                    await client.send(content)


async def test_routing_among_skills_that_are_alike():
    async def clear(days: int = 0):
        return "clear"

    async def ping():
        return "ping"

    async def find(words: str):
        return "find"

    async def wide(a: int, b: int = 1):
        return "wide"

    async def narrow(request: dataclasses.make_dataclass("Narrow", [("a", int)])):
        return "narrow"

    async def order(request: Open):
        return "order"

    async def total(numbers: RootModel[list[int]]):
        return "total"

    async with connect(agent_of(clear, ping, find, wide, narrow, order, total)) as client:
        for content, skill in [
            (["soup", {}], "find"),
            ("soup", "find"),
            ({"a": 1, "b": 2}, "wide"),
            ({"order_id": "a"}, "order"),
            (Part(data=[1, 2]), "total"),
        ]:
            assert (await client.send(content)).text == skill
        with pytest.raises(ProtocolError, match=r"'wide'.*\$.b"):
            await client.send({"a": 1, "b": "two"})
        assert "total" not in [tool.name for tool in await A2AAgentTool(client).skill_tools()]


async def test_what_a_partial_has_bound_is_not_the_callers_to_give():
    async def look_up(order: str, database: str) -> str:
        """Finds an order."""
        return database

    class Shop:
        async def refund(self, ctx: Context, cents: int) -> int:
            return await ctx.step("pay", int, cents)

    bound = functools.update_wrapper(functools.partial(look_up, database="ours"), look_up)
    async with connect(agent_of(bound, durable(Shop().refund)), crash_after=["pay"]) as client:
        assert (await client.send({"order": "A1"})).text == "ours"
        assert (await client.send({"cents": 5}, skill="refund")).data() == 5
        with pytest.raises(ProtocolError, match="unknown field `database`"):
            await client.send({"order": "A1", "database": "theirs"})


def test_constraints_that_would_not_hold_are_refused():
    async def both(point: Point, size: Annotated[int, Field(ge=1)]): ...

    with pytest.raises(UsageError, match="pydantic's constraints hold only"):
        agent_of(both)
    with pytest.raises(UsageError, match=r"skill\(id='refund'\)"):
        Skills().skill("refund")


async def test_an_extended_card_cannot_loosen_a_skill():
    tokens = Tokens()
    other = AgentCard(skills=[needing("refund", scopes=["other"])])
    with pytest.raises(UsageError, match="different things for the skill 'refund'"):
        create_app(office(), skills=[needing("refund")], extended_card=other, auth=tokens.validator)

    async def more(caller):
        return AgentCard(skills=[AgentSkill(id="refund", description="More")])

    options = {"extended_card": more, "auth": tokens.validator, "auth_token": tokens.mint()}
    async with connect(office(scopes=["admin"]), **options) as client:
        [skill] = (await client.get_extended_agent_card()).skills
    assert (skill.description, skill.input_modes) == ("More", ["application/json"])
    assert skill.security_requirements[0].schemes["bearer"].items == ["admin"]
