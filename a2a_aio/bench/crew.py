"""Starts the processes that make load, so that drawing and sampling never delay a request."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import msgspec

from ..protocol.errors import A2AError
from .plan import Address, Job, Plan
from .tally import Snapshot

_LONGEST_LINE = 2**26
# A working process reports several times a second.
_SILENT_SECONDS = 60


async def _next_line(process: Process) -> bytes:
    assert process.stdout
    with suppress(TimeoutError):
        async with asyncio.timeout(_SILENT_SECONDS):
            if (line := await process.stdout.readline()).endswith(b"\n"):
                return line
    raise A2AError(f"the load process {process.pid} stopped before its work was done")


class Crew:
    def __init__(self, processes: list[Process]) -> None:
        self._processes = processes

    async def run(
        self, address: Address, plan: Plan, on_progress: Callable[[list[Snapshot]], None]
    ) -> list[Snapshot]:
        """Each process's last snapshot."""
        latest: dict[int, Snapshot] = {}

        async def follow(index: int, process: Process) -> None:
            assert process.stdin
            job = Job(address, plan, index, len(self._processes))
            process.stdin.write(msgspec.json.encode(job) + b"\n")
            while not (index in latest and latest[index].is_final):
                latest[index] = msgspec.json.decode(await _next_line(process), type=Snapshot)

        following = asyncio.gather(*(follow(*item) for item in enumerate(self._processes)))
        try:
            while not following.done():
                await asyncio.wait([following], timeout=0.25)
                on_progress(list(latest.values()))
            await following
        finally:
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)
        return list(latest.values())


@asynccontextmanager
async def start_crew(count: int) -> AsyncIterator[Crew]:
    processes: list[Process] = []
    try:
        for _ in range(count):
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.worker"),
                stdin=PIPE,
                stdout=PIPE,
                limit=_LONGEST_LINE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                # Ctrl-C goes to the command alone, which then ends these.
                start_new_session=True,
            )
            processes.append(process)
        for process in processes:
            await _next_line(process)
        yield Crew(processes)
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                process.kill()
        for process in processes:
            await process.wait()
