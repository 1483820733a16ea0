"""Follows the tutorial as its reader does: saves each file, and types each command, in order."""

import asyncio
import os
import re
import signal
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from subprocess import PIPE, STDOUT

from tests.manual import TUTORIAL, blocks_of, commands_in
from tests.programs import ROOT, free_port

ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1):8000")
RUNNABLE = re.compile(r"(export \w+=\$\()?a2a-aio |cat \w+\.txt$|python \w+\.py$")
# The page tells its reader to restart the server on seeing this line.
RESTART_AT = "Paid. Simmering."


class Reader:
    """Has the tutorial's two terminals. Only the port differs from the page."""

    def __init__(self, first_terminal):
        self.first_terminal, self.port = first_terminal, free_port()
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "PORT": str(self.port),
        }
        self.exports, self.serving, self.restarts = "", None, 0

    def moved(self, text):
        assert all(map(ADDRESS.fullmatch, re.findall(r"://([^/\s\"]+)", text))), text
        return ADDRESS.sub(f"127.0.0.1:{self.port}", text)

    def save(self, code):
        name, continued = re.match(r"# (\w+\.py)(, continued)?\n", code).groups()
        with Path(name).open("a" if continued else "x") as file:
            file.write(self.moved(code))

    @asynccontextmanager
    async def running(self, line):
        process = await asyncio.create_subprocess_exec(
            "bash", "-ec", line, env=self.env, stdout=PIPE, stderr=STDOUT
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()

    async def serve(self, command, shown):
        async def press_ctrl_c():
            server.send_signal(signal.SIGINT)
            assert await asyncio.wait_for(server.wait(), 30) == 0

        await self.first_terminal.aclose()
        server = await self.first_terminal.enter_async_context(self.running(f"exec {command}"))
        assert [(await server.stdout.readline()).decode().rstrip()] == shown
        self.first_terminal.push_async_callback(press_ctrl_c)
        self.serving = command, shown

    async def call(self, command, shown):
        printed = []
        async with self.running(f"{self.exports}exec {command}") as process:
            async for line in process.stdout:
                printed.append(line.decode().rstrip())
                if printed[-1] == RESTART_AT and not self.restarts:
                    await self.serve(*self.serving)
                    assert process.returncode is None, "the task ended before the restart did"
                    self.restarts += 1
            status = await process.wait()
        if command.startswith("a2a-aio card"):  # The page shows part of it.
            printed = [line for line in printed if line in shown]
        assert printed == shown, command
        assert status == (1 if shown[0].startswith("a2a-aio: ") else 0), command

    async def type(self, command, shown):
        assert RUNNABLE.match(command), command
        command, shown = self.moved(command), [*map(self.moved, shown)]
        if command.startswith("export "):
            self.exports += f"{command}\n"
        elif command.startswith("a2a-aio serve"):
            await self.serve(command, shown)
        else:
            await self.call(command, shown)


async def test_each_step_prints_what_the_tutorial_shows():
    async with AsyncExitStack() as first_terminal, asyncio.timeout(180):
        reader = Reader(first_terminal)
        for block in blocks_of(TUTORIAL):
            if block.language == "python":
                reader.save(block.text)
                continue
            assert block.language == "console"
            for command, shown in commands_in(block):
                await reader.type(command, shown)
    assert reader.restarts == 1
