"""Teams, tools, remote nodes and the command, on an agent with typed skills."""

import json
from dataclasses import dataclass

import pytest

from a2a_aio import A2AClient, Skills
from a2a_aio.delegation import A2AAgentTool, Team, Teams
from a2a_aio.flow import Runtime, UserMessage, remote_agent
from a2a_aio.testing import Tokens, connect
from tests.cli.conftest import launch, run  # noqa: F401
from tests.skills.test_skills import Receipt, Refund, office


@pytest.fixture
async def url(serve):
    return await serve(office(has_default=True), store="memory://")


@pytest.mark.parametrize("stream", [None, True])
async def test_a_team_is_given_a_skill(url, stream):
    async with Teams([Team(name="office", url=url, stream=stream)]) as teams:
        found = await teams.delegate_to_team("office", "soup", skill="search")
        refused = await teams.delegate_to_team("office", {"order": 1}, skill="refund")
    assert (found.text, found.data(list[str])) == ("Found", ["soup"] * 3)
    assert refused.status == "error" and "$.order" in refused.error


@dataclass
class Noted:
    order: str
    cents: int
    text: str


async def test_a_remote_node_is_given_a_skill(url):
    refund = remote_agent("refund", url, consumes=[Noted], output_type=Receipt, skill="refund")
    search = remote_agent(
        "search", url, consumes=[Receipt], output_type=UserMessage, skill="search",
        message_of=lambda receipt: receipt.order,
    )  # fmt: skip
    async with Runtime([refund, search]) as runtime:
        run = await runtime.run(Noted("A1", 500, "A note"))
        await run.resume(run.pending[0].id, "yes")
    assert (run.latest(Receipt).data, run.latest(UserMessage).data.text) == (Receipt("A1"), "Found")


async def test_each_typed_skill_is_a_tool(url):
    async with A2AClient(url) as client:
        agent = A2AAgentTool(client, "office")
        tools = {tool.name: tool for tool in await agent.skill_tools()}
        assert list(tools) == ["refund", "search", "plant"]
        assert await tools["refund"].anthropic() == {
            "name": "refund",
            "description": "Refunds an order.",
            "input_schema": Refund.model_json_schema(),
        }
        assert json.loads(await tools["refund"]('{"order": "A1", "cents": 1}'))["order"] == "A1"
        assert "$.cents" in await tools["refund"]({"order": "A1"})
        assert "arguments are wrong" in await tools["refund"]("[1]")
        asked = await tools["refund"]({"order": "A2", "cents": 500})
        assert "call the tool office with task_id" in asked
        answer = await agent({"message": "yes", "task_id": asked.split('"')[-2]})
    assert json.loads(answer)["order"] == "A2"


async def count(ctx):
    return str(len(await ctx.conversation()))


@pytest.mark.parametrize(
    ("options", "counts"),
    [({}, "00"), ({"keep_conversation": True}, "02"), ({"context_id": "ours"}, "02")],
)
async def test_a_tool_can_keep_a_conversation(options, counts):
    async with connect(count) as client:
        tool = A2AAgentTool(client, **options)
        assert "".join([await tool({"message": "hi"}) for _ in counts]) == counts


async def test_a_shared_tool_keeps_callers_conversations_apart():
    tokens = Tokens()
    async with connect(count) as other:
        tool = A2AAgentTool(other, keep_conversation=True)

        async def lead(ctx):
            return await tool({"message": "hi"})

        async with connect(lead, auth=tokens.validator) as client:
            users = [tokens.mint(name) for name in ("ann", "bob", "ann")]
            counts = [(await client.send("go", auth_token=user)).text for user in users]
    assert counts == ["0", "0", "2"]


async def test_send_and_chat_take_a_skill_and_metadata(run, serve, url):  # noqa: F811
    async def show(ctx):
        return ctx.metadata

    assert await run("send", url, "a", "--skill", "search") == (0, 'Found\n["a","a","a"]\n', "")
    lines = b'{"order": "A1", "cents": 500}\nyes\n'
    status, out, _ = await run("chat", url, "--skill", "refund", stdin=lines)
    assert status == 0 and '"order":"A1"' in out
    status, _, err = await run("send", url, "--skill", "refund")
    assert status == 1 and "$.order" in err
    shows = await serve(show, store="memory://")
    for command in (("send", shows, "hi"), ("chat", shows)):
        status, out, _ = await run(*command, "--metadata", '{"a": 1}', stdin=b"hi\n")
        assert (status, json.loads(out)) == (0, {"a": 1})
        status, _, err = await run(*command, "--metadata", "[1]")
        assert status != 0 and "--metadata must be a JSON object" in err


async def test_card_shows_each_skills_fields(run, url):  # noqa: F811
    status, out, err = await run("card", url)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert (status, err) == (0, "")
    for line in [
        "Field order: string",
        'Field state: "paid" | "queued" = "paid"',
        "Field limit: integer = 3",
        "Field list of string",
        "Takes application/pdf, */*",
        "Field children: list of Tree = []",
    ]:
        assert line in lines


async def test_bench_sends_data_to_a_skill(run, serve):  # noqa: F811
    tokens = Tokens()
    url, token = await serve(office(), store="memory://", auth=tokens.validator), tokens.mint()
    data = '{"order": "A1", "cents": 1}'
    flags = "--streams", "3", "--processes", "2", "--skill", "refund", "--html", "report.html"
    assert (await run("bench", url, *flags, "--data", data, "--token", token))[0] == 0
    async with A2AClient(url, auth_token=token) as client:
        tasks = await client.list_tasks(include_artifacts=True)
    assert [task.data(Receipt) for task in tasks] == [Receipt("A1")] * 3


async def test_a_tool_says_how_it_went_and_when_it_only_answers_questions():
    skills = Skills()

    @skills.skill
    async def explain(code: int) -> str:
        return f"Error: {code} means not found"

    async with connect(skills, name="Codes") as client:
        agent = A2AAgentTool(client)
        [tool] = await agent.skill_tools()
        answers = [await tool.run(each) for each in ({"code": 404}, {"code": "x"}, "{")]
        assert await agent.describe() == "Answers a question that the agent Codes has asked."
    assert [(it.is_error, bool(it.result)) for it in answers] == [
        (False, True),
        (True, True),
        (True, False),
    ]


async def test_a_conversation_is_carried_on_from_its_ids(url):
    async with A2AClient(url) as client:
        await (first := client.conversation(skill="refund")).send({"order": "A1", "cents": 500})
        later = client.conversation(first.context_id, task_id=first.task_id)
        assert (await later.send("yes")).data(Receipt) == Receipt("A1")
