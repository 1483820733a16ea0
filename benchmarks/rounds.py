"""Measures cases in interleaved rounds, on warm processes."""

import asyncio
import sys
import time
from contextlib import ExitStack

from a2a_aio.protocol.errors import A2AError

from .goals import Case
from .servers import BenchmarkError, Running, Server, start

LIMIT_SECONDS = 600

# Each case's cost, round by round.
Costs = dict[Case, list[float]]


class Rounds(ExitStack):
    """Keeps one process for each server, and ends them all on exit."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count
        self._running: dict[Server, Running] = {}
        self._warmed: set[Case] = set()

    async def measure(self, name: str, cases: list[Case]) -> Costs:
        costs: Costs = {case: [] for case in cases}
        for number in range(self._count):
            # The order turns, so that no server always runs in the wake of the same other.
            first = number % len(cases)
            for case in cases[first:] + cases[:first]:
                label = f"{name}, round {number + 1}, {case.server.name}"
                try:
                    async with asyncio.timeout(LIMIT_SECONDS):
                        costs[case].append(await self._measure_once(label, case))
                except TimeoutError:
                    raise BenchmarkError(f"{label}: not done in {LIMIT_SECONDS} s") from None
                except A2AError as error:
                    raise BenchmarkError(f"{label}: {error}") from error
        return costs

    async def _measure_once(self, label: str, case: Case) -> float:
        server, workload = case
        if workload.needs_fresh_process:
            with start(server) as running:
                return await _warm_and_measure(label, case, running, set())
        if server not in self._running:
            self._running[server] = self.enter_context(start(server))
        return await _warm_and_measure(label, case, self._running[server], self._warmed)


async def _warm_and_measure(label: str, case: Case, running: Running, warmed: set[Case]) -> float:
    for workload in case.workload.warm_up():
        if (step := Case(case.server, workload)) not in warmed:
            await workload.measure(running)
            warmed.add(step)
    began, own_cpu, server_cpu = time.perf_counter(), time.process_time(), running.cpu_seconds()
    cost = await case.workload.measure(running)
    print(
        f"{label}: {cost:,.1f} {case.workload.unit} ({time.perf_counter() - began:.1f} s;"
        f" CPU: server {running.cpu_seconds() - server_cpu:.2f} s,"
        f" load {time.process_time() - own_cpu:.2f} s; pid {running.pid})",
        file=sys.stderr,
    )
    return cost
