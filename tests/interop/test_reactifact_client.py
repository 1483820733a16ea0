"""reactifact's 0.3 client on our server."""

import httpx
import pytest
from reactifact.a2a.client import A2AAgentTool, A2AClient, A2AError


@pytest.fixture(params=["", "/a2a"])
async def client(request, our_url):
    async with httpx.AsyncClient(trust_env=False) as http:
        yield A2AClient(our_url + request.param, client=http)


async def test_the_card_a_send_and_a_get(client):
    assert (await client.fetch_agent_card()).name == "Ours"
    assert (await client.send("hello")).text == "hi"
    task = await client.send("soup")
    assert (task.status.state, task.artifacts[0].parts[0].text) == ("completed", "Echo: soup")
    assert (await client.get_task(task.id)).artifacts == task.artifacts


async def test_its_tool_reads_the_answer(client):
    assert (await A2AAgentTool(client).execute({"message": "soup"})).text == "Echo: soup"


async def test_a_stream_with_heartbeats(client):
    task, *updates = [event async for event in client.stream("soup")]
    assert task.status.state == "submitted"
    parts = [part for item in updates if "artifact" in item for part in item["artifact"]["parts"]]
    assert "".join(part["text"] for part in parts) == "Echo: soup"
    assert any(item.get("metadata", {}).get("heartbeat") for item in updates)
    assert (updates[-1]["status"]["state"], updates[-1]["final"]) == ("completed", True)


async def test_a_question_and_its_answer(client):
    asked = await client.send("ask")
    assert (asked.status.state, asked.status.message.text) == ("input-required", "For how many?")
    done = await client.send("four", task_id=asked.id, context_id=asked.contextId)
    assert (done.id, done.artifacts[0].parts[0].text) == (asked.id, "Echo: four")


async def test_cancel_and_errors(client):
    task = await client.send("wait", blocking=False)
    assert (await client.cancel_task(task.id)).status.state == "canceled"
    assert (await client.send("fail")).status.message.text == "no gas"
    with pytest.raises(A2AError, match="-32001"):
        await client.get_task("absent")
    with pytest.raises(A2AError, match="-32001"):
        await anext(client.stream("four", task_id="absent"))
