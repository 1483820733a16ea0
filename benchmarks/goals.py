"""What is measured, and the ratio that each figure should reach."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .callers import ClientCalls, Delegations
from .flows import FlowSteps
from .servers import OURS, Server, ours_with_a_token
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
    """Ours against ours. `subject` should cost `at_most` times `baseline`."""

    description: str
    subject: Case
    baseline: Case
    at_most: float

    def cases(self, servers: list[Server]) -> list[Case]:
        return [self.subject, self.baseline] if OURS in servers else []


SEND = Send(calls=5_000)

GOALS: dict[str, Race | Comparison] = {
    "send": Race(SEND, at_least=2),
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
    "token": Comparison(
        "a send with an RS256 token against one without",
        subject=Case(ours_with_a_token(), SEND),
        baseline=Case(OURS, SEND),
        at_most=1.15,
    ),
    "delegation": Comparison(
        "the caller's cost of a delegation against a bare send",
        subject=Case(OURS, Delegations(5_000)),
        baseline=Case(OURS, ClientCalls(5_000)),
        at_most=1.2,
    ),
    "flow": Comparison(
        "a step among 10,000 artifacts against one among 1,000",
        subject=Case(OURS, FlowSteps(10_000)),
        baseline=Case(OURS, FlowSteps(1_000, times=10)),
        at_most=1.3,
    ),
}
