"""`Skills`: the card that it makes, where each message goes, and what is refused."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import jsonschema
import msgspec
import pytest
from pydantic import BaseModel, Field

from a2a_aio import (
    A2AClient,
    AgentCard,
    AgentSkill,
    ContentTypeNotSupportedError,
    Context,
    InputRequired,
    InvalidParamsError,
    Message,
    Part,
    Public,
    RemoteTaskError,
    Skills,
    TransportError,
    UsageError,
    create_app,
    durable,
)
from a2a_aio.protocol.card import (
    APIKeySecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from a2a_aio.testing import Tokens, connect
from tests.durable.conftest import ended
from tests.handlers import by_user_header, echo

PDF = Part(raw=b"%PDF", media_type="application/pdf", filename="a.pdf")


class Refund(BaseModel):
    order: str
    cents: int = Field(gt=0)


@dataclass
class Receipt:
    order: str
    state: Literal["paid", "queued"] = "paid"


class Tree(msgspec.Struct):
    name: str
    children: "list[Tree]" = []  # noqa: UP037
    refund: Refund | None = None


def office(has_default=False, scopes=()):
    skills = Skills()

    @skills.skill(scopes=scopes, examples=["Refund A1"])
    async def refund(ctx: Context, request: Refund) -> Receipt:
        """Refunds an order."""
        if request.cents > 100 and not ctx.resumed:
            raise InputRequired("Sure?")
        return Receipt(request.order)

    @skills.skill
    async def search(query: str, limit: int = 3) -> AsyncIterator[str | list[str]]:
        yield "Found"
        yield [query] * limit

    @skills.skill(id="read-pdf", name="Read a PDF")
    async def read(pdf: Annotated[Part, "application/pdf"], others: list[bytes] = ()) -> dict:
        return {"name": pdf.filename, "others": len(others)}

    @skills.skill
    async def plant(tree: Tree) -> Tree:
        return tree

    if has_default:

        @skills.skill(default=True)
        async def chat(ctx):
            return f"chat: {ctx.text}"

    return skills


def schemas_of(card):
    [extension] = [it for it in card.capabilities.extensions if it.uri == "urn:a2a-aio:skills:1"]
    return extension.params


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_the_card_comes_from_the_signatures(serve, version):
    url = await serve(office(has_default=True), name="Office")
    async with A2AClient(url, version=version) as client:
        card = await client.get_agent_card()
    said = {it.id: (it.name, it.input_modes, it.output_modes) for it in card.skills}
    assert said == {
        "refund": ("refund", ["application/json"], ["application/json"]),
        "search": (
            "search",
            ["application/json", "text/plain"],
            ["application/json", "text/plain"],
        ),
        "read-pdf": ("Read a PDF", ["application/pdf", "*/*"], ["application/json"]),
        "plant": ("plant", ["application/json"], ["application/json"]),
        "chat": ("chat", [], []),
    }
    assert (card.skills[0].description, card.skills[0].examples) == (
        "Refunds an order.",
        ["Refund A1"],
    )
    schemas = schemas_of(card)
    tree = {"name": "a", "children": [{"name": "b", "refund": {"order": "A1", "cents": 1}}]}
    for skill, way, good, bad in [
        ("refund", "inputSchema", {"order": "A1", "cents": 1}, {"order": "A1", "cents": 0}),
        ("refund", "outputSchema", {"order": "A1"}, {"order": "A1", "state": "lost"}),
        ("search", "inputSchema", {"query": "a"}, {"query": "a", "limt": 1}),
        ("search", "outputSchema", ["a"], [1]),
        ("plant", "inputSchema", tree, {"name": "a", "children": [{"name": "b", "refund": {}}]}),
    ]:
        validator = jsonschema.Draft202012Validator(schemas[skill][way])
        assert validator.is_valid(good) and not validator.is_valid(bad), (skill, way)
    assert all(schemas[it]["inputSchema"]["type"] == "object" for it in ("refund", "plant"))


@pytest.mark.parametrize(
    ("content", "skill", "text", "data"),
    [
        (Refund(order="A1", cents=5), "refund", "", {"order": "A1", "state": "paid"}),
        ({"order": "A1", "cents": 5.0}, None, "", {"order": "A1", "state": "paid"}),
        ('{"order": "A1", "cents": 5}', "refund", "", {"order": "A1", "state": "paid"}),
        (["Please", {"query": "a", "limit": 1}], None, "Found", ["a"]),
        ("soup", "search", "Found", ["soup"] * 3),
        ([b"other", PDF], None, "", {"name": "a.pdf", "others": 1}),
        ({"name": "oak"}, None, "", {"name": "oak", "children": [], "refund": None}),
        ("hello", None, "chat: hello", None),
        ({"order": "A1"}, None, "chat: ", None),
        ({"query": "a"}, "chat", "chat: ", None),
    ],
)
async def test_a_message_goes_to_its_skill(content, skill, text, data):
    async with connect(office(has_default=True)) as client:
        task = await client.send(content, skill=skill)
    assert (task.text, task.data() if data else None) == (text, data)


async def test_with_no_default_text_goes_to_the_one_skill_that_takes_it():
    async with connect(office()) as client:
        assert (await client.send("soup")).data() == ["soup"] * 3
        named = await client.send({"name": "oak"}, metadata={"skillId": "plant"})
        assert named.history[0].metadata == {"skillId": "plant"}


@pytest.mark.parametrize(
    ("content", "skill", "words"),
    [
        ({"order": 1, "cents": 5}, "refund", "'refund'.*at `\\$.order`"),
        ({"order": "A1"}, None, "'refund'.*at `\\$.cents`.*refund, search, read-pdf, plant"),
        ("text", "refund", "at `\\$.order`"),
        ({"query": "a", "limt": 1}, "search", "unknown field `limt`"),
        ({"name": "a", "refund": {"order": "A1"}}, "plant", "cents.*refund"),
        ("text", "read-pdf", "`pdf` needs a file \\(application/pdf\\)"),
        ("text", "nope", "no skill 'nope'; the skills are refund, search, read-pdf, plant"),
        ({"colour": "red"}, None, "fits no skill.*refund, search, read-pdf, plant"),
        ({"order": "A1", "cents": 1, "name": "oak"}, None, "fits refund and plant; name one"),
        (Message.user("a", metadata={"skillId": ["refund"]}), None, "no skill"),
    ],
)
async def test_a_refusal_says_why_and_makes_no_task(content, skill, words):
    tokens = Tokens()
    async with connect(office(), auth=tokens.validator, auth_token=tokens.mint()) as client:
        with pytest.raises(InvalidParamsError, match=words):
            await client.send(content, skill=skill)
        with pytest.raises(InvalidParamsError, match=words):
            await anext(client.stream(content, skill=skill))
        assert await client.list_tasks() == []


async def test_a_file_of_the_wrong_type_is_refused():
    async with connect(office()) as client:
        with pytest.raises(ContentTypeNotSupportedError, match="application/pdf"):
            await client.send(Part(raw=b"x", media_type="image/png"), skill="read-pdf")


async def test_of_two_skills_that_fit_the_one_that_uses_all_the_data_is_chosen():
    skills = Skills()

    class Lookup(TypedDict):
        order: str

    @skills.skill
    async def look_up(request: Lookup) -> str:
        return "looked up"

    @skills.skill
    async def refund(request: Refund) -> str:
        return "refunded"

    async with connect(skills) as client:
        assert (await client.send({"order": "A1"})).text == "looked up"
        assert (await client.send({"order": "A1", "cents": 1})).text == "refunded"


async def test_parameters_may_have_pydantics_constraints():
    skills = Skills()

    @skills.skill
    async def page(json: Annotated[int, Field(gt=0)], size: int = Field(5, le=9)) -> int:
        return json * size

    async with connect(skills) as client:
        assert (await client.send({"json": 2})).data() == 10
        with pytest.raises(InvalidParamsError, match=r"\$.size"):
            await client.send({"json": 2, "size": 10})


async def test_a_task_stays_with_its_skill():
    async with connect(office(has_default=True)) as client:
        conversation = client.conversation(skill="search")
        asked = await conversation.send({"order": "A1", "cents": 500}, skill="refund")
        with pytest.raises(InvalidParamsError, match="is with the skill 'refund'"):
            await client.send("yes", skill="chat", task_id=asked.id)
        assert (await conversation.send({"query": "yes"})).data(Receipt) == Receipt("A1")
        assert (await conversation.send("soup")).text == "Found"


class Account(BaseModel):
    name: str


class StoredAccount(Account):
    password: str


@dataclass
class PrivateReceipt(Receipt):
    margin: int = 9


@pytest.mark.parametrize(
    ("kind", "given", "sent"),
    [
        (Account, StoredAccount(name="a", password="p"), {"name": "a"}),
        (list[Account], [StoredAccount(name="a", password="p")], [{"name": "a"}]),
        (Receipt, PrivateReceipt("A1"), {"order": "A1", "state": "paid"}),
        (
            Receipt | None,
            {"order": "A1", "state": "paid", "margin": 9},
            {"order": "A1", "state": "paid"},
        ),
        (Literal["yes", "no"], "yes", "yes"),
        (Receipt, Receipt(5), UsageError),
        (Receipt, "text", UsageError),
        (Receipt, None, UsageError),
        (str, {"a": 1}, UsageError),
        (Annotated[int, msgspec.Meta(gt=0)], 0, UsageError),
    ],
)
async def test_output_is_held_to_its_annotation(kind, given, sent, caplog):
    skills = Skills()

    @skills.skill
    async def give() -> kind:
        return given

    async with connect(skills) as client:
        if sent is not UsageError:
            assert (await client.send("go")).data() == sent
            return
        with pytest.raises(RemoteTaskError, match="internal error"):
            await client.send("go")
    assert "the output of the skill 'give' does not fit" in caplog.text


async def test_only_a_durable_skill_outlives_its_process(serve, tmp_path):
    runs, store = Counter(), f"sqlite:///{tmp_path}/tasks.db"

    def agent(seconds):
        skills = Skills()

        @durable
        @skills.skill
        async def lasting(ctx: Context, request: Refund) -> Receipt:
            runs["lasting"] += 1
            await ctx.step("work", asyncio.sleep, seconds)
            return Receipt(request.order)

        @skills.skill
        async def plain(query: str) -> None:
            runs["plain"] += 1
            await asyncio.sleep(seconds)

        return skills

    async with A2AClient(old := await serve(agent(60), store=store)) as client:
        lasting = await client.send({"order": "A1", "cents": 1}, blocking=False)
        plain = await client.send("text", blocking=False)
    await serve.stop(old)
    async with A2AClient(await serve(agent(0), store=store)) as client:
        assert (await ended(client, lasting.id)).data(Receipt) == Receipt("A1")
        assert (await ended(client, plain.id)).state.label == "failed"
    assert runs == {"lasting": 2, "plain": 1}


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])
async def test_a_scope_is_declared_and_enforced_on_every_turn(serve, http, binding):
    tokens = Tokens(required_scopes=["use"])
    url = await serve(office(scopes=["admin"]), auth=tokens.validator, grpc_port=0)
    admin, user = tokens.mint("ann", scopes=["use", "admin"]), tokens.mint("ann")
    request = {"order": "A1", "cents": 500}
    async with A2AClient(url, binding=binding, auth_token=user) as client:
        [needs] = (await client.get_agent_card()).skills[0].security_requirements
        assert needs.schemes["bearer"].items == ["use", "admin"]
        asked = await client.send(request, auth_token=admin)
        for refused in (
            client.send(request),
            client.send({}, skill="refund"),
            client.send("yes", task_id=asked.id),
            anext(client.stream("yes", task_id=asked.id)),
        ):
            with pytest.raises(TransportError, match="needs the scope admin") as raised:
                await refused
            assert raised.value.status == 403
        assert len(await client.list_tasks()) == 1
        assert (await client.send("soup")).text == "Found"
        assert (await client.send("yes", task_id=asked.id, auth_token=admin)).data(Receipt)


async def test_skills_behind_another_handler_still_check_their_input_and_scopes():
    inner, tokens = office(scopes=["admin"]), Tokens()

    async def outer(ctx):
        return await inner(ctx)

    async with connect(outer, auth=tokens.validator, auth_token=tokens.mint()) as client:
        assert (await client.send("soup")).text == "Found"
        with pytest.raises(RemoteTaskError, match=r"rejected.*scope admin"):
            await client.send({"order": "A1", "cents": 1})


def needing(skill, scheme="bearer", scopes=("admin",)):
    needs = SecurityRequirement({scheme: StringList(list(scopes))})
    return AgentSkill(id=skill, security_requirements=[needs])


@pytest.mark.parametrize(
    ("handler", "skills"),
    [
        (echo, [needing("only")]),
        (echo, [needing("one"), needing("other")]),
        (None, [needing("search")]),
    ],
)
async def test_a_cards_own_requirements_are_enforced_where_the_skill_is_known(handler, skills):
    tokens = Tokens()
    async with connect(handler or office(), skills=skills, auth=tokens.validator) as client:
        with pytest.raises(TransportError, match="scope admin"):
            await client.send("soup", auth_token=tokens.mint())
        assert await client.send("soup", auth_token=tokens.mint(scopes=["admin"]))


KEY_CARD = AgentCard(
    security_schemes={"key": SecurityScheme(APIKeySecurityScheme("header", "X-Key"))}
)


@pytest.mark.parametrize(
    ("handler", "options", "words"),
    [
        (echo, {"skills": [needing("a"), AgentSkill(id="b")]}, "'a' has.*cannot be enforced"),
        (echo, {"extended_card": AgentCard(skills=[needing("a")])}, "cannot be enforced"),
        (echo, {"skills": [needing("a", "key", ())], "card": KEY_CARD}, "only bearer tokens"),
        (echo, {"skills": [needing("a")], "auth": Public()}, "needs a validator"),
        (office(scopes=["admin"]), {"auth": None}, "'refund' is only for some callers"),
        (office(), {"skills": [AgentSkill(id="gone")]}, "'gone', which the handler lacks"),
        (Skills(), {}, "no skill"),
    ],
)
def test_what_cannot_be_enforced_is_refused_at_start(handler, options, words):
    with pytest.raises(UsageError, match=words):
        create_app(handler, **{"auth": Tokens().validator} | options)


def test_a_requirement_that_every_caller_meets_needs_no_skill():
    validator = Tokens(required_scopes=["admin"]).validator
    assert create_app(echo, skills=[needing("a"), AgentSkill(id="b")], auth=validator)


async def test_scopes_hold_under_an_auth_function_too():
    async with connect(office(scopes=["admin"]), auth=by_user_header) as client:
        assert schemas_of(await client.get_agent_card())["refund"]["scopes"] == ["admin"]
        with pytest.raises(TransportError, match="scope admin"):
            await client.send({"order": "A1", "cents": 1}, headers={"User": "ann"})


class Unreadable:
    pass


def blocking(query: str): ...
async def untyped(query): ...
async def starred(*queries: str): ...
async def unreadable(request: Unreadable): ...
async def unwritable() -> Unreadable: ...
async def unknown(request: "Missing"): ...  # noqa: F821, UP037


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (blocking, {}, "'blocking': it must be an `async def`"),
        (untyped, {}, "`query` needs a type annotation"),
        (starred, {}, "cannot be given by name"),
        (unreadable, {}, "Unreadable is no Struct"),
        (unwritable, {}, "Unreadable is no Struct"),
        (unknown, {}, "'Missing' is not defined"),
        (echo, {"scope": ["a"]}, "no option `scope`"),
        (echo, {"id": "search"}, "two skills have the id 'search'"),
        (echo, {"default": True}, "cannot both be the default"),
    ],
)
def test_a_function_that_cannot_be_a_skill_says_why(function, options, words):
    with pytest.raises(UsageError, match=words):
        office(has_default=True).skill(**options)(function)


def test_a_skill_cannot_be_added_once_the_card_is_made():
    create_app(skills := office())
    with pytest.raises(UsageError, match="too late"):
        skills.skill(echo)
