import re

import pytest
from anthropic.types import ToolParam
from jsonschema import Draft202012Validator
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam
from pydantic import TypeAdapter

from a2a_aio import A2AClient, InputRequired, Part, TaskFailed, UsageError
from a2a_aio.delegation import A2AAgentTool, Teams


async def cook(ctx):
    """Cooks to order."""
    if ctx.text == "ask":
        raise InputRequired("For how many?")
    yield f"{ctx.text} {ctx.resumed}"
    if ctx.text == "fail":
        raise TaskFailed("no gas")
    if ctx.text == "more":
        ctx.degrade("partial_content")
        yield {"serves": 4}
        yield Part(raw=b"%PDF", filename="menu.pdf")


@pytest.fixture(params=["agent", "teams"])
async def tool(request, serve):
    url = await serve(cook, name="Chef", skills=[{"id": "soups", "description": "Hot ones"}])
    entry = {"name": "Chef", "url": url, "description": "Cooks to order.", "skills": ["soups"]}
    async with A2AClient(url) as client, Teams([entry]) as teams:
        yield A2AAgentTool(client, name="chef") if request.param == "agent" else teams.tool()


async def test_definitions_fit_the_llm_sdks_own_types(tool):
    chat = await tool.openai()
    for kind, definition in [
        (ChatCompletionFunctionToolParam, chat),
        (FunctionToolParam, await tool.openai_responses()),
        (ToolParam, await tool.anthropic()),
    ]:
        # Validation drops keys that the type lacks, so equality shows that there are none.
        assert TypeAdapter(kind).validate_python(definition, strict=True) == definition
    assert all(word in chat["function"]["description"] for word in ("Chef", "to order", "soups"))
    Draft202012Validator.check_schema(tool.schema)
    assert not Draft202012Validator(tool.schema).is_valid({})


async def test_every_outcome_is_text_for_the_model(tool):
    async def call(message, **more):
        return await tool({"team": "Chef", "message": message} | more)

    assert await tool('{"team": "Chef", "message": "soup", "task_id": null}') == "soup False"
    assert await call("fail") == "Error: no gas\n\nIts unfinished output was:\nfail False"
    more = await call("more")
    assert more.startswith('more False\n{"serves":4}\n[menu.pdf: 4 bytes]')
    assert "partial_content" in more

    question = await call("ask")
    assert question.startswith("For how many?")
    assert await call("four", task_id=re.search('task_id "(.+)"', question)[1]) == "four True"
    assert "not found" in await call("four", task_id="made-up")
    for wrong in ("{", "[]", {}, {"message": 5}, {"message": " "}):
        assert (await tool(wrong)).startswith("Error: ")


def test_a_name_that_an_llm_would_refuse_fails_at_once():
    with pytest.raises(UsageError, match="name"):
        Teams().tool("my tool")
