"""What is measured, and the ratio that each figure should reach."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from a2a_aio.protocol.card import REST

from .callers import ClientCalls, Delegations
from .flows import FlowSteps
from .servers import OURS, Server, ours_with, ours_with_a_token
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
GET = Get(calls=10_000)
BURST = Streams(streams=8, chunks=1_000)


def _against_json_rpc(key: str, title: str, server: Server) -> dict[str, Comparison]:
    # One burst is over in 20 ms, which is too short to tell 1.25 from 1.
    workloads = {"send": SEND, "get": GET, "burst": replace(BURST, times=10)}
    return {
        f"{key}-{name}": Comparison(
            f"{title} against JSON-RPC 1.0: {name}",
            subject=Case(server, workload),
            baseline=Case(OURS, workload),
            at_most=1.25,
        )
        for name, workload in workloads.items()
    }


GOALS: dict[str, Race | Comparison] = {
    "send": Race(SEND, at_least=2),
    "get": Race(GET, at_least=2),
    "tokens": Race(Streams(streams=100, chunks=200, pause_ms=20), at_least=7),
    "burst": Race(BURST, at_least=25),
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
    **_against_json_rpc("rest", "REST", ours_with("rest", binding=REST)),
    **_against_json_rpc("0.3", "0.3", ours_with("0.3", version="0.3")),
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
