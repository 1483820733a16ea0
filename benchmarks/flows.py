"""What a flow's runtime costs for each step, when the nodes themselves do nothing."""

import time
from dataclasses import dataclass, replace

import msgspec

from a2a_aio.bench import WrongAnswer
from a2a_aio.flow import Budget, Runtime, Step, agent

from .servers import Running
from .workloads import Workload


class Countdown(msgspec.Struct):
    left: int


@agent(consumes=[Countdown], produces=[Countdown])
async def count_down(count: Countdown, run: Step) -> Countdown | None:
    run.latest(Countdown)
    return Countdown(count.left - 1) if count.left > 1 else None


@dataclass(frozen=True)
class FlowSteps(Workload):
    """One long chain and one wide fan of this many artifacts, `times` over."""

    unit = "µs a step"
    artifacts: int
    times: int = 1

    async def measure(self, server: Running) -> float:
        runtime = Runtime([count_down], budget=Budget(steps=self.artifacts))
        shapes = [[Countdown(self.artifacts)], [Countdown(1)] * self.artifacts] * self.times
        before = time.process_time()
        for seeds in shapes:
            run = await runtime.run(*seeds)
            if not run.steps == len(run.all(Countdown)) == self.artifacts:
                raise WrongAnswer(f"{self.artifacts} artifacts took {run.steps} steps")
        return (time.process_time() - before) * 1e6 / len(shapes) / self.artifacts

    def warm_up(self) -> list[Workload]:
        return [replace(self, artifacts=100, times=1)]
