"""What a durable handler's steps and sleeps cost, and steps on other durable engines."""

import asyncio
import time
from dataclasses import dataclass, replace

from aiohttp import ClientSession

from a2a_aio.bench import Target, WrongAnswer, call, call_many, expect_completed, expect_task

from .servers import Running
from .workloads import AT_A_TIME, Workload, cpu_microseconds

STEPS_A_TASK = 10


@dataclass(frozen=True)
class Steps(Workload):
    """Each task's start and end are part of the cost, and so is its HTTP send."""

    unit = "µs a step"
    tasks: int
    at_a_time: int

    async def measure(self, server: Running) -> float:
        return await cpu_microseconds(server, self._load(server.target), self.tasks * STEPS_A_TASK)

    async def _load(self, target: Target) -> None:
        await call_many(
            target,
            [target.send(f"steps {STEPS_A_TASK}") for _ in range(self.tasks)],
            lambda _, answer: expect_completed(answer, str(STEPS_A_TASK)),
            concurrency=self.at_a_time,
        )

    def warm_up(self) -> list[Workload]:
        return [replace(self, tasks=100, at_a_time=AT_A_TIME)]


class EngineSteps(Steps):
    """The same tasks on another engine, which is called in its own process."""

    async def _load(self, target: Target) -> None:
        order = {"tasks": self.tasks, "steps": STEPS_A_TASK, "at_a_time": self.at_a_time}
        async with ClientSession() as session, session.post(target.url, json=order) as response:
            if not response.ok or await response.json() != [STEPS_A_TASK] * self.tasks:
                raise WrongAnswer(f"the engine answered {(await response.text())[:200]}")


async def _put_to_sleep(target: Target, tasks: int, until: float) -> None:
    requests = [target.send(f"sleep {until}", blocking=False) for _ in range(tasks)]
    await call_many(target, requests, lambda _, answer: expect_task(answer), concurrency=AT_A_TIME)


async def _woken(target: Target) -> tuple[int, float]:
    count, lateness = expect_task(await call(target, target.send("lateness"))).text.split()
    return int(count), float(lateness)


@dataclass(frozen=True)
class Sleepers(Workload):
    """How much a process grows for holding this many tasks that sleep for a day."""

    unit = "MiB"
    needs_fresh_process = True
    tasks: int

    async def measure(self, server: Running) -> float:
        await server.settle()
        before = server.resident_bytes()
        await _put_to_sleep(server.target, self.tasks, time.time() + 86_400)
        await server.settle()
        if (await _woken(server.target))[0]:
            raise WrongAnswer("a task woke a day early")
        return (server.resident_bytes() - before) / 2**20

    def warm_up(self) -> list[Workload]:
        # Only enough to load the code that a sleep needs.
        return [Sleepers(8)]


@dataclass(frozen=True)
class Waking(Workload):
    """How late the last of this many tasks goes on, when all are due at one moment."""

    unit = "ms"
    needs_fresh_process = True
    tasks: int
    sleep_seconds: float = 5

    async def measure(self, server: Running) -> float:
        target, until = server.target, time.time() + self.sleep_seconds
        await _put_to_sleep(target, self.tasks, until)
        if time.time() > until - 1:
            raise WrongAnswer("the last tasks were due too soon to be put aside")
        while (woken := await _woken(target))[0] < self.tasks:
            await asyncio.sleep(0.25)
        return woken[1] * 1000

    def warm_up(self) -> list[Workload]:
        return []
