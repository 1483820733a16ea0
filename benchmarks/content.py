"""Workloads of data parts, files and long tasks."""

import asyncio
import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from a2a_aio import Part, TaskState
from a2a_aio.bench import (
    Target,
    WrongAnswer,
    call_many,
    expect_completed,
    expect_task,
    open_streams,
)

from .probes.script import row
from .servers import Running
from .workloads import WARM_UP_CALLS, Send, Workload, cpu_microseconds

MB = 1_000_000


@dataclass(frozen=True)
class Rows(Workload):
    unit = "µs a part"
    streams: int
    rows: int

    async def measure(self, server: Running) -> float:
        return await cpu_microseconds(server, self._load(server.target), self.streams * self.rows)

    async def _load(self, target: Target) -> None:
        requests = [target.stream(f"rows {self.rows}") for _ in range(self.streams)]
        async with open_streams(target, requests, opening_at_once=self.streams) as streams:
            for stream in streams:
                task = expect_completed(await stream.finished(), "")
                data = [part.data for artifact in task.artifacts for part in artifact.parts]
                if data != list(map(row, range(self.rows))) or stream.transcript.chunks < self.rows:
                    raise WrongAnswer("the rows did not come one by one, as they were made")

    def warm_up(self) -> list[Workload]:
        return [Send(WARM_UP_CALLS), replace(self, rows=200)]


@dataclass(frozen=True)
class Files(Workload):
    """A file goes in and comes back as an artifact. The answer leaves the history out."""

    # A server that keeps its tasks in memory would otherwise hold the files of earlier rounds.
    needs_fresh_process = True
    figure: Literal["cpu", "memory"]
    calls: int
    file_bytes: int = 10 * MB
    at_a_time: int = 4

    @property
    def unit(self) -> str:
        return "ms a call" if self.figure == "cpu" else "MB at the peak"

    async def measure(self, server: Running) -> float:
        file = os.urandom(self.file_bytes)

        def check(_: int, answer: Any) -> None:
            if [part.raw for part in expect_completed(answer, "").files] != [file]:
                raise WrongAnswer("the file came back changed")

        content = ["file", Part(raw=file, media_type="application/octet-stream")]
        requests = [server.target.send(content, history_length=0) for _ in range(self.calls)]
        load = call_many(server.target, requests, check, concurrency=self.at_a_time)
        before = server.resident_bytes()
        microseconds = await cpu_microseconds(server, load, self.calls)
        return microseconds / 1000 if self.figure == "cpu" else (server.peak_bytes() - before) / MB

    def warm_up(self) -> list[Workload]:
        return [replace(self, calls=200, file_bytes=1_000)]


@dataclass(frozen=True)
class Turns(Workload):
    """In each turn, an answer of 1 KB gets a question of 1 KB, without the history."""

    unit = "µs a turn"
    needs_fresh_process = True
    tasks: int
    turns: int

    async def measure(self, server: Running) -> float:
        async def load() -> None:
            await asyncio.gather(*(self._talk(server.target) for _ in range(self.tasks)))

        return await cpu_microseconds(server, load(), self.tasks * self.turns)

    async def _talk(self, target: Target) -> None:
        texts, task_ids = [f"ask {turn} ".ljust(1000, "x") for turn in range(self.turns)], [None]

        def check(turn: int, answer: Any) -> None:
            task = expect_task(answer)
            if (task.state, task.question) != (TaskState.INPUT_REQUIRED, texts[turn]):
                raise WrongAnswer(f"turn {turn} did not end with its own question")
            task_ids[0] = task_ids[0] or task.id

        requests = (target.send(text, task_id=task_ids[0], history_length=0) for text in texts)
        await call_many(target, requests, check, concurrency=1)

    def warm_up(self) -> list[Workload]:
        return [Turns(32, 20)]
