import asyncio
import json
import os
import runpy
import subprocess
import sys

import pytest
from aiohttp import web

from a2a_aio import RemoteTaskError, TaskState
from a2a_aio.testing import connect
from tests.programs import ROOT

EXAMPLES = ROOT / "examples"
PRINTS = {
    "crash": [
        "Paying for research.\nFor soup",
        "answer: For soup, simmer leeks and potatoes until",
    ],
    "data_and_files": ["Bill(cents=1800)", "receipt.txt b'4 x soup", "rejected:", "$.guests"],
    "demo": ["serve hot.", "as completed", '"heartbeat": true'],
    "embedded": ["POST /clerk/a2a", "2 leeks are left", '{"leeks": 2,'],
    "flow": ["For how many?", "Leek soup for four. Approved."],
    "long_job": ["Hung up", "Baking", "The bread is ready.", "heartbeats kept"],
    "office": ["Invoice(order='A1', cents=1800)", "need a manager", "approved_by='the day"],
    "teams": ["Soup of leeks and potatoes for four, no onions."],
    "webhooks": ["The webhook heard: completed", "Delivered the soup."],
}


async def run(name, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    done = await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("name", PRINTS)
async def test_an_example_runs(name):
    printed = await run(name)
    for words in PRINTS[name]:
        assert words in printed
    assert printed.count("Paying") <= 1
    assert not os.listdir()


def test_each_example_is_run_and_listed():
    # The docs test runs `closed_deployment`, with the commands on the auth page.
    names = {path.stem for path in EXAMPLES.glob("*.py")}
    assert names == {*PRINTS, "llm", "closed_deployment"}
    page = (ROOT / "docs/examples.md").read_text()
    assert not [name for name in names if f"../examples/{name}.py" not in page]


class Model:
    """A stand-in for a chat completions endpoint."""

    def __init__(self):
        self.requests = []
        self.finish_reason = "stop"
        # Chunks to send in place of the usual answer.
        self.script = None
        self.may_finish = asyncio.Event()
        self.may_finish.set()

    async def complete(self, request):
        if request.headers.get("Authorization") != "Bearer sesame":
            raise web.HTTPUnauthorized
        self.requests.append(await request.json())
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        if self.script:
            for chunk in self.script:
                await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
            return response

        async def send(delta, reason=None):
            chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
            await response.write(f"data: {json.dumps(chunk)}\r\n\r\n".encode())

        await response.write(b': warming up\n\ndata: {"choices": []}\n\n')
        await send({"role": "assistant", "content": None})
        await send({"content": "Crème "})
        await self.may_finish.wait()
        await send({"content": f"no. {len(self.requests)}"})
        if self.finish_reason:
            await send({}, self.finish_reason)
        await response.write_eof(b"data: [DONE]\n\n")
        return response


@pytest.fixture
async def model(serve, monkeypatch):
    model, app = Model(), web.Application()
    app.router.add_post("/v1/chat/completions", model.complete)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{await serve(app)}/v1/")
    monkeypatch.setenv("OPENAI_MODEL", "tiny")
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    return model


def llm_client():
    return connect(runpy.run_path(EXAMPLES / "llm.py")["assistant"])


async def test_the_llm_agent_keeps_the_conversation(model):
    assert await run("llm", "A soup?", "Another?") == "Crème no. 1\nCrème no. 2\n"
    assert model.requests[1] == {
        "model": "tiny",
        "stream": True,
        "messages": [
            {"role": "user", "content": "A soup?"},
            {"role": "assistant", "content": "Crème no. 1"},
            {"role": "user", "content": "Another?"},
        ],
    }


async def test_a_token_arrives_before_the_model_has_finished(model):
    model.may_finish.clear()
    model.finish_reason = "length"
    async with llm_client() as client:
        stream = client.stream("A soup?")
        async for event in stream:
            if event.text:
                model.may_finish.set()
        task = await client.get_task(stream.task.id)
    assert (task.text, task.metadata["degradationReason"]) == ("Crème no. 1", "length")


async def test_an_unfinished_answer_fails_the_task(model):
    model.finish_reason = None
    async with llm_client() as client:
        with pytest.raises(RemoteTaskError, match="stopped before the end"):
            await client.send("A soup?")


async def test_a_refused_key_fails_the_task(model, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    async with llm_client() as client:
        with pytest.raises(RemoteTaskError, match="HTTP 401"):
            await client.send("A soup?")


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


async def test_chunks_with_no_delta_or_choices_are_passed_over(model):
    model.script = [
        {"choices": None},
        {"choices": [{"index": 0, "content_filter_results": {}}]},
        chunk(content="Leek", refusal=None),
        {"choices": [{"index": 0, "delta": None}]},
        {"usage": {}},
        {"choices": [{"index": 0, "finish_reason": "stop"}]},
    ]
    async with llm_client() as client:
        assert (await client.send("A soup?")).text == "Leek"


@pytest.mark.parametrize(
    ("script", "state", "reason"),
    [
        (
            [chunk(refusal="I will "), chunk(refusal="not."), chunk("stop")],
            "REJECTED",
            "I will not.",
        ),
        ([chunk("content_filter")], "REJECTED", "content filter"),
        ([chunk(content="First"), chunk("content_filter")], "REJECTED", "content filter"),
        ([chunk("length")], "FAILED", "no answer (finish reason: length)"),
        ([chunk("stop", content="")], "FAILED", "no answer"),
        ([chunk(content="First"), {"error": {"message": "busy"}}], "FAILED", "reported an error"),
    ],
)
async def test_a_refusal_or_an_empty_answer_is_no_success(model, script, state, reason):
    model.script = script
    async with llm_client() as client:
        with pytest.raises(RemoteTaskError) as ended:
            await client.send("A soup?")
    assert ended.value.state is TaskState[state] and reason in ended.value.reason
