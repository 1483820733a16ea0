import asyncio
import json
import socket

import pytest

from a2a_aio import A2AClient

AGENT = """
import asyncio, os, sys

async def pid(ctx):
    if ctx.text == "spawn":
        child = await asyncio.create_subprocess_exec(sys.executable, "-c", "")
        return str(await child.wait())
    return str(os.getpid())
"""


@pytest.fixture
def port(tmp_path):
    (tmp_path / "chef.py").write_text(AGENT)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


async def test_the_commands_call_over_grpc(listen, run, tmp_path):
    server, url = await listen("--grpc-port", "0", "--log-level", "warning")
    over_grpc = ("--binding", "GRPC")
    assert await run("send", url, "héllo", *over_grpc) == (0, "You said: héllo\n", "Thinking\n")
    assert (await run("chat", url, *over_grpc, stdin=b"one\n"))[:2] == (0, "You said: one\n")
    status, _, said = await run("tasks", url, "get", "absent", *over_grpc)
    assert (status, said.count("\n")) == (1, 1)
    status, card, problems = await run("card", url)
    assert (status, "GRPC" in card, problems) == (0, True, "")
    for mode in ((), ("--blocking",)):
        report = tmp_path / "report.json"
        outcome = await run("bench", url, "--streams", "5", "--json", report, *mode, *over_grpc)
        [measured] = json.loads(report.read_text())["runs"]
        assert (outcome[0], measured["completed"], "Traceback" in outcome[2]) == (0, 5, False)
    server.terminate()
    assert (await server.communicate(), server.returncode) == ((b"", b""), 0)


async def test_workers_share_the_port_and_a_second_agent_does_not(listen, run, port):
    flags = ("chef:pid", "--workers", "2", "--grpc-port", port)
    server, url = await listen(*flags)
    pids = set()
    async with asyncio.timeout(20):
        while len(pids) < 2:
            async with A2AClient(url, binding="GRPC") as client:
                pids.add((await client.send("hi")).text)
    status, _, said = await run("serve", "--port", "0", *flags)
    assert (status, "cannot listen for gRPC" in said) == (1, True)
    server.terminate()
    assert await server.wait() == 0


async def test_the_two_ports_must_differ(run, port):
    outcome = await run("serve", "--port", port, "--grpc-port", port)
    assert outcome == (1, "", "a2a-aio: --grpc-port must differ from --port\n")


async def test_a_handler_can_start_a_program(listen, port):
    server, url = await listen("chef:pid", "--grpc-port", port, "--log-level", "warning")
    async with A2AClient(url, binding="GRPC") as client:
        assert [(await client.send("spawn")).text for _ in range(3)] == ["0"] * 3
    server.terminate()
    assert await server.communicate() == (b"", b"")
