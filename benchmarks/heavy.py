"""What large files and long tasks cost, and what they cost the callers beside them."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Literal

import aiohttp

from a2a_aio import A2AClient, Message, Part
from a2a_aio.bench import WrongAnswer
from a2a_aio.protocol.jsonrpc import write_request
from a2a_aio.protocol.stamps import new_id

from .content import MB
from .servers import Running
from .workloads import Workload, cpu_microseconds


def _client(server: Running) -> A2AClient:
    return A2AClient(str(server.target.url.origin()), retries=0)


async def _repeat(
    server: Running, method: str, params: object, callers: int, ending: bytes, least_bytes: int
) -> None:
    """The answers are checked as bytes, so that the load stays light beside the server."""
    body = write_request(1, method, params)

    async def pieces() -> AsyncIterator[memoryview]:
        for start in range(0, len(body), MB):
            yield memoryview(body)[start : start + MB]

    async def call(http: aiohttp.ClientSession) -> None:
        headers = {"Content-Length": str(len(body)), "Idempotency-Key": new_id()}
        async with http.post(server.target.url, data=pieces(), headers=headers) as response:
            opening, size = await response.content.read(1000), 0
            async for chunk in response.content.iter_any():
                size += len(chunk)
        if ending not in opening or size < least_bytes:
            raise WrongAnswer(f"a large {method} was answered {opening[:200]!r}")

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(None)) as http:
        await asyncio.gather(*(call(http) for _ in range(callers)))


@asynccontextmanager
async def _beside_small_calls(server: Running, figures: dict[str, float]) -> AsyncIterator[None]:
    """Notes the server's peak memory, and the longest that a small send and get took."""

    async def call(client: A2AClient) -> None:
        while True:
            began = perf_counter()
            task = await client.send("weigh")
            sent = perf_counter()
            if (await client.get_task(task.id)).text != "0":
                raise WrongAnswer("a small send came back changed")
            slowest = max(sent - began, perf_counter() - sent) * 1000
            figures["wait"] = max(figures["wait"], slowest)
            await asyncio.sleep(0.05)

    async def watch() -> None:
        while True:
            figures["memory"] = max(figures["memory"], server.resident_bytes() / MB)
            await asyncio.sleep(0.005)

    async with _client(server) as client, asyncio.TaskGroup() as group:
        await client.send("weigh")
        jobs = [group.create_task(call(client)), group.create_task(watch())]
        yield
        for job in jobs:
            job.cancel()


@dataclass(frozen=True)
class LargeCalls(Workload):
    """`callers` at once upload a file each, or get one task that holds a file."""

    needs_fresh_process = True
    what: Literal["upload", "get"]
    figure: Literal["memory", "wait"]
    callers: int = 50
    file_bytes: int = 20 * MB

    @property
    def unit(self) -> str:
        return "MB" if self.figure == "memory" else "ms"

    async def measure(self, server: Running) -> float:
        figures = {"memory": 0.0, "wait": 0.0}
        if self.what == "upload":
            message = Message.user("weigh", Part(raw=os.urandom(self.file_bytes)))
            method, params, ending = "SendMessage", {"message": message}, b'"%d"' % self.file_bytes
        else:
            async with _client(server) as client:
                task = await client.send(f"file {self.file_bytes}")
            method, params, ending = "GetTask", {"id": task.id}, b"COMPLETED"
        async with _beside_small_calls(server, figures):
            await _repeat(server, method, params, self.callers, ending, self.file_bytes)
        return figures[self.figure]

    def warm_up(self) -> list[Workload]:
        return []


@dataclass(frozen=True)
class RowsTurn(Workload):
    """One turn of a task that makes many data parts in each."""

    unit = "µs a part"
    turn: int
    rows: int = 20_000

    async def measure(self, server: Running) -> float:
        task_id, text = None, f"rows {self.rows}"
        async with _client(server) as client:

            async def take_turn() -> None:
                nonlocal task_id
                task = await client.send(text, task_id=task_id)
                task_id = task.id
                if [each.data()["row"] for each in task.output] != list(range(self.rows)):
                    raise WrongAnswer("a turn's rows are not the ones that were made")

            for _ in range(self.turn - 1):
                await take_turn()
            return await cpu_microseconds(server, take_turn(), self.rows)

    def warm_up(self) -> list[Workload]:
        return [RowsTurn(2, 100)]


async def _fill(client: A2AClient, tasks: int, file_bytes: int) -> str:
    context_id = new_id()
    for _ in range(tasks):
        await client.send(f"file {file_bytes}", context_id=context_id)
    return context_id


@dataclass(frozen=True)
class ListHeads(Workload):
    """Pages of 50 tasks that each hold a file, with no artifacts asked for."""

    unit = "µs a page"
    file_bytes: int
    pages: int = 200

    async def measure(self, server: Running) -> float:
        async with _client(server) as client:
            context_id = await _fill(client, 50, self.file_bytes)

            async def load() -> None:
                for _ in range(self.pages):
                    tasks = await client.list_tasks(context_id=context_id)
                    if len(tasks) != 50 or any(task.artifacts for task in tasks):
                        raise WrongAnswer("the listing is not the 50 tasks without their files")

            return await cpu_microseconds(server, load(), self.pages)

    def warm_up(self) -> list[Workload]:
        return [ListHeads(1_000)]


@dataclass(frozen=True)
class Recall(Workload):
    """The longest that `ctx.conversation()` keeps the event loop from other work."""

    unit = "ms"
    tasks: int = 100
    file_bytes: int = MB

    async def measure(self, server: Running) -> float:
        async with _client(server) as client:
            context_id = await _fill(client, self.tasks, self.file_bytes)
            return float((await client.send("recall", context_id=context_id)).text)

    def warm_up(self) -> list[Workload]:
        return []
