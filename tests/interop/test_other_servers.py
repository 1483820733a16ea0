"""Our client on fasta2a and on a2a-sdk 0.3, each installed in a folder of its own."""

import subprocess
import sys
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import pytest

from a2a_aio import A2AClient, RemoteTaskError, TaskArtifactUpdateEvent
from tests.client.test_answers import text_of
from tests.interop.cutting_proxy import cutting_proxy
from tests.programs import free_port, listening, run_send

SDK = "a2a-sdk[http-server]==0.3.26"
AGENTS = {"fasta2a==0.6.0": "on_fasta2a", "fasta2a==2.1.1": "on_fasta2a", SDK: "on_sdk_0_3"}
PLACES = {"on_fasta2a": ["artifact", "history"], "on_sdk_0_3": ["artifact", "working", "message"]}


@pytest.fixture(scope="session")
def agent_on(tmp_path_factory):
    @cache
    def installed(requirement):
        folder = tmp_path_factory.mktemp("peer")
        install = ["pip", "install", "-q", "--python", sys.executable, "--target", folder]
        subprocess.run([sys.executable, "-m", "uv", *install, requirement, "uvicorn"], check=True)
        return folder

    @asynccontextmanager
    async def agent_on(requirement):
        port, script = free_port(), Path(__file__).with_name("agents") / f"{AGENTS[requirement]}.py"
        # With -S, it sees none of the packages that this environment has in other versions.
        env = {"PYTHONPATH": str(installed(requirement))}
        async with listening(port, sys.executable, "-S", script, port, env=env):
            yield f"http://127.0.0.1:{port}"

    return agent_on


@pytest.mark.parametrize("requirement", AGENTS)
async def test_the_answer_is_found_wherever_it_is_put(agent_on, requirement):
    async with agent_on(requirement) as url:
        for version in (None, "0.3"):
            async with A2AClient(url, version=version, timeout=20) as client:
                for place in PLACES[AGENTS[requirement]]:
                    assert (await client.send(place)).text == "Hot soup"
                    assert await text_of(client.stream(place)) == "Hot soup"
                with pytest.raises(RemoteTaskError, match="failed"):
                    await client.send("fail")
        for place in PLACES[AGENTS[requirement]]:
            assert await run_send(url, text=place) == (0, "Hot soup\n")


async def test_another_client_answers_a_question_on_the_old_sdk(agent_on):
    async with agent_on(SDK) as url, A2AClient(url) as first, A2AClient(url, timeout=20) as second:
        for place in PLACES["on_sdk_0_3"]:
            one, two = await first.send("ask"), await first.send("ask")
            assert (await second.send(place, task_id=one.id)).text == "Hot soup"
            assert await text_of(second.stream(place, task_id=two.id)) == "Hot soup"


async def test_data_parts_heal_on_the_old_sdk(agent_on):
    async with (
        agent_on(SDK) as target,
        cutting_proxy(target) as (url, cut),
        A2AClient(url, rpc_path="/", timeout=20) as client,
    ):
        rows = []
        async for event in client.stream("rows"):
            if isinstance(event.event, TaskArtifactUpdateEvent):
                rows += [part.data["row"] for part in event.event.artifact.parts]
                if len(rows) == 10:
                    cut()
    assert rows == list(range(50))


async def test_following_a_task_on_the_old_sdk_does_not_double_its_parts(agent_on):
    async with agent_on(SDK) as url, A2AClient(url, timeout=20) as client:
        stream = client.subscribe((await client.send("rows", blocking=False)).id)
        await text_of(stream)
    assert [part.data["row"] for part in stream.task.artifacts[0].parts] == list(range(50))
