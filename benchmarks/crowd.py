"""Thousands of quiet streams on one process: how late their beats are, and how slow a send."""

import asyncio
import gc
import time
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from statistics import quantiles
from typing import Literal
from uuid import uuid4

from a2a_aio.bench import Target, WrongAnswer, call_many, expect_completed
from a2a_aio.bench.connection import Connection
from a2a_aio.bench.request import Request

from .servers import Running
from .workloads import AT_A_TIME, Workload

# A third of the default, so that a run is short. It makes the server's job harder, not easier.
HEARTBEAT_SECONDS = 5
_SEND_EVERY_SECONDS = 0.005


@dataclass(frozen=True)
class Crowd(Workload):
    unit = "ms"
    needs_fresh_process = True
    streams: int
    figure: Literal["beat", "send"]

    async def measure(self, server: Running) -> float:
        target, gate = server.target, uuid4().hex
        arrivals: list[list[float]] = []
        requests = (target.stream(f"chunks 1 0 {gate}") for _ in range(self.streams))

        async def open_some() -> None:
            for request in requests:
                connection = await Connection.open(target.url)
                connections.callback(connection.close)
                arrivals.append(await _listen(connection, request))

        with ExitStack() as connections:
            # This process's own pauses would be blamed on the server.
            gc.disable()
            connections.callback(gc.enable)
            await asyncio.gather(*(open_some() for _ in range(AT_A_TIME)))
            latencies = await _send_for(target, HEARTBEAT_SECONDS + 1.5)
            end = time.perf_counter()
        if self.figure == "send":
            return quantiles(latencies, n=100)[98] * 1000
        if any(len(times) < 2 for times in arrivals):
            raise WrongAnswer("a stream had no heartbeat")
        longest_gap = max(b - a for times in arrivals for a, b in pairwise([*times, end]))
        return (longest_gap - HEARTBEAT_SECONDS) * 1000

    def warm_up(self) -> list[Workload]:
        return []


async def _listen(connection: Connection, request: Request) -> list[float]:
    """When the stream opened, and then when each of its beats came."""
    times: list[float] = []
    opened = asyncio.Event()

    def note(events: list[bytes]) -> None:
        if events and (not times or b'"heartbeat":true' in events[0]):
            times.append(time.perf_counter())
            opened.set()

    response = connection.exchange(request, note)
    response.add_done_callback(lambda done: (opened.set(), done.cancelled() or done.exception()))
    await opened.wait()
    return times


async def _send_for(target: Target, seconds: float) -> list[float]:
    """At a fixed rate, each timed from when it was due, so that a stall counts in full."""

    async def send(due: float) -> float:
        request = target.send("Hello")
        await call_many(target, [request], lambda _, a: expect_completed(a, "Hello"), concurrency=1)
        return time.perf_counter() - due

    began, sends = time.perf_counter(), []
    for number in range(int(seconds / _SEND_EVERY_SECONDS)):
        due = began + number * _SEND_EVERY_SECONDS
        await asyncio.sleep(due - time.perf_counter())
        sends.append(asyncio.create_task(send(due)))
    return await asyncio.gather(*sends)
