"""The workloads. Each checks every answer and returns the server's cost for one operation."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, replace
from statistics import quantiles
from time import perf_counter
from typing import Any, ClassVar
from uuid import uuid4

from a2a_aio.bench import (
    Stream,
    Target,
    WrongAnswer,
    call,
    call_many,
    expect_completed,
    expect_task,
    open_streams,
)
from a2a_aio.bench.request import Request
from a2a_aio.protocol.stamps import new_id

from .probes.script import chunk
from .servers import Running

AT_A_TIME = 32
WARM_UP_CALLS = 10_000


async def cpu_microseconds(server: Running, load: Awaitable[None], operations: int) -> float:
    await server.settle()
    before = server.cpu_seconds()
    await load
    await server.settle()
    return (server.cpu_seconds() - before) * 1e6 / operations


async def _echo(target: Target, text: str) -> str:
    return expect_completed(await call(target, target.send(text)), text).id


async def _expect_chunks(streams: list[Stream], count: int) -> None:
    text = "".join(map(chunk, range(count)))
    for stream in streams:
        expect_completed(await stream.finished(), text)
        # Costs are per chunk, so a server may not save by merging them into fewer events.
        if stream.transcript.chunks < count:
            raise WrongAnswer(f"{count} chunks came in {stream.transcript.chunks} events")


class Workload(ABC):
    unit: ClassVar[str]
    needs_fresh_process: ClassVar[bool] = False

    @abstractmethod
    async def measure(self, server: Running) -> float: ...

    @abstractmethod
    def warm_up(self) -> list[Workload]:
        """What a process must have run, once, before this is measured on it."""


@dataclass(frozen=True)
class Send(Workload):
    unit = "µs a call"
    calls: int
    keyed: bool = False

    def _request(self, target: Target, text: str) -> Request:
        if self.keyed:
            target = Target(str(target.url), headers={"Idempotency-Key": new_id()})
        return target.send(text)

    async def measure(self, server: Running) -> float:
        texts = [f"Hello, number {index}" for index in range(self.calls)]
        load = call_many(
            server.target,
            [self._request(server.target, text) for text in texts],
            lambda index, answer: expect_completed(answer, texts[index]),
            concurrency=AT_A_TIME,
        )
        return await cpu_microseconds(server, load, self.calls)

    def warm_up(self) -> list[Workload]:
        return [replace(self, calls=WARM_UP_CALLS)]


@dataclass(frozen=True)
class SendLatency(Workload):
    """The wall-clock time that a blocking echo takes, at one percentile."""

    unit = "ms"
    callers: int
    percentile: int
    calls: int = 3_000

    async def measure(self, server: Running) -> float:
        texts = [f"Hello, number {index}" for index in range(self.calls)]
        requests, times = [server.target.send(text) for text in texts], []

        def as_they_leave() -> Iterator[Request]:
            for request in requests:
                times.append(perf_counter())
                yield request

        def check(index: int, answer: Any) -> None:
            times[index] = perf_counter() - times[index]
            expect_completed(answer, texts[index])

        await call_many(server.target, as_they_leave(), check, concurrency=self.callers)
        return quantiles(times, n=100)[self.percentile - 1] * 1000

    def warm_up(self) -> list[Workload]:
        return [Send(WARM_UP_CALLS)]


@dataclass(frozen=True)
class TypedSend(Workload):
    """A data part in and one out. With no `skill`, the server has to find it."""

    unit = "µs a call"
    calls: int
    skill: str | None

    async def measure(self, server: Running) -> float:
        orders = [{"text": f"Hello, number {index}", "count": index} for index in range(self.calls)]

        def check(index: int, answer: Any) -> None:
            if expect_completed(answer, "").data() != orders[index]:
                raise WrongAnswer(f"the order {index} came back changed")

        requests = [server.target.send(order, skill=self.skill) for order in orders]
        load = call_many(server.target, requests, check, concurrency=AT_A_TIME)
        return await cpu_microseconds(server, load, self.calls)

    def warm_up(self) -> list[Workload]:
        return [replace(self, calls=WARM_UP_CALLS)]


@dataclass(frozen=True)
class Get(Workload):
    unit = "µs a call"
    calls: int

    async def measure(self, server: Running) -> float:
        text = f"Hello, {uuid4().hex[:8]}"
        load = call_many(
            server.target,
            [server.target.get(await _echo(server.target, text))] * self.calls,
            lambda _, answer: expect_completed(answer, text),
            concurrency=AT_A_TIME,
        )
        return await cpu_microseconds(server, load, self.calls)

    def warm_up(self) -> list[Workload]:
        return [Send(WARM_UP_CALLS), Get(WARM_UP_CALLS)]


@dataclass(frozen=True)
class Streams(Workload):
    """`streams` at once, `times` in a row. With no pause at all, the handler never awaits."""

    unit = "µs a chunk"
    streams: int
    chunks: int
    pause_ms: int | None = 0
    times: int = 1

    async def measure(self, server: Running) -> float:
        operations = self.times * self.streams * self.chunks
        return await cpu_microseconds(server, self._load(server.target), operations)

    async def _load(self, target: Target) -> None:
        text = f"chunks {self.chunks} {self.pause_ms}"
        for _ in range(self.times):
            requests = [target.stream(text) for _ in range(self.streams)]
            async with open_streams(target, requests, opening_at_once=self.streams) as streams:
                await _expect_chunks(streams, self.chunks)

    def warm_up(self) -> list[Workload]:
        return [Send(WARM_UP_CALLS), Streams(100, 100, pause_ms=1)]


@dataclass(frozen=True)
class Fanout(Workload):
    """The task waits at a gate until all have subscribed. Subscribing is part of the cost."""

    unit = "µs a delivery"
    subscribers: int
    chunks: int
    pause_ms: int

    async def measure(self, server: Running) -> float:
        operations = self.subscribers * self.chunks
        return await cpu_microseconds(server, self._load(server.target), operations)

    async def _load(self, target: Target) -> None:
        gate = uuid4().hex
        begin = target.send(f"chunks {self.chunks} {self.pause_ms} {gate}", blocking=False)
        task = expect_task(await call(target, begin))
        requests = [target.subscribe(task.id)] * self.subscribers
        async with open_streams(target, requests, opening_at_once=AT_A_TIME) as streams:
            await _echo(target, f"open {gate}")
            await _expect_chunks(streams, self.chunks)

    def warm_up(self) -> list[Workload]:
        return [Send(WARM_UP_CALLS), replace(self, chunks=50)]


@dataclass(frozen=True)
class Idle(Workload):
    """Each stream has a task of its own, and afterwards delivers a chunk to show that it lived."""

    unit = "KiB a stream"
    # A used process would fill memory that it had freed, and seem to grow by less.
    needs_fresh_process = True
    streams: int

    async def measure(self, server: Running) -> float:
        target, gate = server.target, uuid4().hex
        requests = [target.stream(f"chunks 1 0 {gate}") for _ in range(self.streams)]
        await server.settle()
        before = server.resident_bytes()
        async with open_streams(target, requests, opening_at_once=AT_A_TIME) as streams:
            await server.settle()
            growth = server.resident_bytes() - before
            if not all(stream.is_open for stream in streams):
                raise WrongAnswer("a stream ended while it should have been waiting")
            await _echo(target, f"open {gate}")
            await _expect_chunks(streams, 1)
        return growth / 1024 / self.streams

    def warm_up(self) -> list[Workload]:
        # Only enough to load the code that a stream needs.
        return [Idle(8)]
