"""What is measured, and the ratio that each figure should reach."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .servers import OURS, Server
from .workloads import Fanout, Get, Idle, Send, Streams, Workload


class Case(NamedTuple):
    server: Server
    workload: Workload


@dataclass(frozen=True)
class Race:
    """One workload on every server. The better SDK should cost `at_least` times ours."""

    workload: Workload
    at_least: float

    def cases(self, servers: list[Server]) -> list[Case]:
        return [Case(server, self.workload) for server in servers]


@dataclass(frozen=True)
class Comparison:
    """Ours against ours. `subject` should cost `at_most` times `baseline`.

    To compare another store, version or token, give `subject` a variant of the server:
    `replace(OURS, name="ours-0.3", target=partial(Target, version="0.3"))`.
    """

    description: str
    subject: Case
    baseline: Case
    at_most: float

    def cases(self, servers: list[Server]) -> list[Case]:
        return [self.subject, self.baseline] if OURS in servers else []


GOALS: dict[str, Race | Comparison] = {
    "send": Race(Send(calls=5_000), at_least=2),
    "get": Race(Get(calls=10_000), at_least=2),
    "tokens": Race(Streams(streams=100, chunks=200, pause_ms=20), at_least=7),
    "burst": Race(Streams(streams=8, chunks=1_000), at_least=25),
    "fanout": Race(Fanout(subscribers=200, chunks=200, pause_ms=5), at_least=2.5),
    "idle": Race(Idle(streams=3_000), at_least=2),
    "linear": Comparison(
        "a stream of 100,000 chunks against one of 1,000",
        subject=Case(OURS, Streams(streams=1, chunks=100_000)),
        baseline=Case(OURS, Streams(streams=1, chunks=1_000, times=100)),
        at_most=1.3,
    ),
}
