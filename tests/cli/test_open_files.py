import asyncio
import os
import select
import socket
import sys
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import pytest

from a2a_aio import A2AClient
from tests.programs import free_port, listening
from tests.wire import until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the limit is POSIX's")

ALARM = "has reached the limit on open files"
AGENT = """
import contextlib, resource

held = []

async def handler(ctx):
    with contextlib.suppress(OSError):
        while ctx.text == "hoard":
            held.append(open(__file__))
    return str(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""


@asynccontextmanager
async def limited(soft, hard, *flags):
    """Serves under these limits, with its log in the file `log`. Gives the port."""
    Path("mine.py").write_text(AGENT)
    port = free_port()
    shell = ("sh", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "sh")
    command = (sys.executable, "-m", "a2a_aio", "serve", "mine:handler", "--port", port, *flags)
    with open("log", "w") as log:
        async with listening(port, *shell, *command, stderr=log):
            yield port


def alarms():
    return Path("log").read_text().count(ALARM)


@pytest.mark.parametrize("workers", [1, 2])
async def test_the_soft_limit_is_raised(workers):
    async with (
        limited(64, 512, "--workers", workers) as port,
        A2AClient(f"http://127.0.0.1:{port}") as client,
    ):
        assert (await client.send("hi")).text == "512"
    assert not alarms()


async def test_a_short_burst_past_the_limit_is_logged_once():
    async with limited(64, 64) as port:
        for _ in range(2):
            with ExitStack() as stack:
                lines = [
                    stack.enter_context(socket.create_connection(("127.0.0.1", port), 10))
                    for _ in range(100)
                ]
                # Which are dropped depends on when the server closes those of the burst before.
                dropped, _, _ = await asyncio.to_thread(select.select, lines, [], [], 10)
                assert {line.recv(1) for line in dropped} == {b""}
        async with A2AClient(f"http://127.0.0.1:{port}") as client:
            assert (await client.send("hi")).text == "64"
    assert alarms() == 1


async def test_it_is_logged_when_a_handler_takes_the_last_file():
    async with limited(64, 64) as port, A2AClient(f"http://127.0.0.1:{port}") as client:
        await client.send("hoard")
        await until(alarms)
