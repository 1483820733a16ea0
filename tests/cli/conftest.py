import asyncio
import json
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

# The installed script, since `python -m` would put the working directory on the path for us.
COMMAND = Path(sys.executable).with_name("a2a-aio")

MINE = """
from a2a_aio import A2AServer, create_app

async def handler(ctx):
    return ctx.text.upper()

def plain(ctx):
    return "no"

server = A2AServer(handler, name="Mine", store="memory://")
app = create_app(handler, name="Mine", store="memory://")
"""


@pytest.fixture
async def launch(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    processes = []

    async def launch(*args):
        process = await asyncio.create_subprocess_exec(
            COMMAND, *args, cwd=tmp_path, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
        processes.append(process)
        return process

    yield launch
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.fixture
def run(launch):
    async def run(*args, stdin=b""):
        process = await launch(*args)
        out, err = await process.communicate(stdin)
        return process.returncode, out.decode(), err.decode()

    return run


@pytest.fixture
def listen(launch):
    async def listen(*args):
        process = await launch("serve", "--port", "0", *args)
        while "Tasks are kept in memory" in (line := (await process.stderr.readline()).decode()):
            pass
        line = json.loads(line)["message"] if line.startswith("{") else line
        assert line.startswith("Listening on http://127.0.0.1:"), line
        return process, line.split()[-1]

    return listen
