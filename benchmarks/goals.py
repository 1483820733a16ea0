"""What is measured, and the ratio that each figure should reach."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from a2a_aio.protocol.card import REST

from .big_store import GetAmong, ListPages
from .callers import Calls, official_client, our_client, our_teams
from .content import MB, Files, Rows, Turns
from .crowd import HEARTBEAT_SECONDS, Crowd
from .flows import FlowSteps
from .heavy import LargeCalls, ListHeads, Recall, RowsTurn
from .servers import (
    DURABLE,
    ENGINES,
    FLOOR,
    GRPC_FLOOR,
    HEAVY,
    HEAVY_ON_POSTGRES,
    HEAVY_ON_REDIS,
    ON_MEMORY,
    ON_POSTGRES,
    ON_REDIS,
    OURS,
    OURS_OVER_GRPC,
    PYTHON_SDK_OVER_GRPC,
    SERVERS,
    TYPED,
    Server,
    ours_with,
    ours_with_a_token,
)
from .steps import EngineSteps, Sleepers, Steps, Waking
from .workloads import Fanout, Get, Idle, Send, SendLatency, Streams, TypedSend, Workload


class Case(NamedTuple):
    server: Server
    workload: Workload


@dataclass(frozen=True)
class Race:
    """One workload on every server. The better SDK should cost `at_least` times ours."""

    workload: Workload
    # None for a figure that is only reported.
    at_least: float | None
    has_floor: bool = True

    def cases(self, servers: list[Server]) -> list[Case]:
        chosen = [
            it for it in servers if it.name in SERVERS and (self.has_floor or it is not FLOOR)
        ]
        return [Case(server, self.workload) for server in chosen]


@dataclass(frozen=True)
class GrpcRace:
    """One workload over gRPC. The Python SDK should cost `at_least` times ours."""

    workload: Workload
    at_least: float
    has_floor: bool = True

    def cases(self, servers: list[Server]) -> list[Case]:
        """Ours, the SDK, and then any floor."""
        floor = [GRPC_FLOOR] if self.has_floor and FLOOR in servers else []
        chosen = [OURS_OVER_GRPC, PYTHON_SDK_OVER_GRPC, *floor] if OURS in servers else []
        return [Case(server, self.workload) for server in chosen]


@dataclass(frozen=True)
class StepRace:
    """Durable steps. The better of the other engines should cost `at_least` times ours."""

    at_a_time: int
    at_least: float
    tasks: int

    def cases(self, servers: list[Server]) -> list[Case]:
        """Ours comes first."""
        theirs = EngineSteps(200, self.at_a_time)
        others = [Case(server, theirs) for server in servers if server.name in ENGINES]
        return (
            [Case(DURABLE, Steps(self.tasks, self.at_a_time)), *others] if OURS in servers else []
        )


@dataclass(frozen=True)
class Comparison:
    """Ours against ours. `subject` should cost `at_most` times `baseline`."""

    description: str
    subject: Case
    baseline: Case
    at_most: float

    def cases(self, servers: list[Server]) -> list[Case]:
        return [self.subject, self.baseline] if OURS in servers else []


@dataclass(frozen=True)
class Bound:
    """A figure of ours that should be `at_most` this, in its workload's unit."""

    description: str
    subject: Case
    at_most: float

    def cases(self, servers: list[Server]) -> list[Case]:
        return [self.subject] if OURS in servers else []


BEATING = ours_with("beating", {"PROBE_HEARTBEAT_SECONDS": str(HEARTBEAT_SECONDS)})
SEND = Send(calls=5_000)
GET = Get(calls=10_000)
TOKENS = Streams(streams=100, chunks=200, pause_ms=20)
BURST = Streams(streams=8, chunks=1_000)
FANOUT = Fanout(subscribers=200, chunks=200, pause_ms=5)
IDLE = Idle(streams=3_000)
ROWS = Rows(streams=8, rows=1_000)


def _against_json_rpc(key: str, title: str, server: Server) -> dict[str, Comparison]:
    # One burst is too short to tell 1.25 from 1.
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


def _linear(server: Server, store: str) -> Comparison:
    return Comparison(
        f"a stream of 100,000 chunks against one of 1,000, on {store}",
        subject=Case(server, Streams(streams=1, chunks=100_000, pause_ms=None)),
        baseline=Case(server, Streams(streams=1, chunks=1_000, pause_ms=None, times=100)),
        at_most=1.3,
    )


def _against_sqlite(key: str, store: str, server: Server) -> dict[str, Comparison]:
    goals = [("send", SEND, 2), ("tokens", TOKENS, 1.3), ("burst", replace(BURST, times=10), 1.3)]
    comparisons = {
        f"{key}-{name}": Comparison(
            f"{store} against SQLite: {name}", Case(server, workload), Case(OURS, workload), at_most
        )
        for name, workload, at_most in goals
    }
    return comparisons | {f"{key}-linear": _linear(server, store)}


def _against_the_official_client(what: str, ours: Calls, at_most: float) -> Comparison:
    return Comparison(
        f"our client against the official Python one: {what}",
        subject=Case(OURS, ours),
        baseline=Case(OURS, replace(ours, connect=official_client)),
        at_most=at_most,
    )


def _on_a_million_tasks() -> dict[str, Comparison]:
    large, small = ours_with_a_token("million"), ours_with_a_token("thousand")
    rows = [
        ("get", "a get of one task", partial(GetAmong, distinct=1)),
        ("list", "a page of a listing", ListPages),
        # Each reads two pages that no cache in the process holds, where the small store reads none.
        ("random", "gets of random tasks", GetAmong),
    ]
    return {
        f"million-{name}": Comparison(
            f"{what}, among a million against among a thousand",
            subject=Case(large, workload(1_000_000)),
            baseline=Case(small, workload(1_000)),
            at_most=1.3,
        )
        for name, what, workload in rows
    }


def _under_large_calls(key: str, store: str, server: Server) -> dict[str, Bound]:
    loads = {"upload": "upload 20 MB each", "get": "get a task of 20 MB"}
    figures = {"memory": ("peak memory", 1000), "wait": ("the slowest small call", 500)}
    return {
        f"{key}{what}-{figure}": Bound(
            f"{title} while 50 callers {load}, on {store}",
            Case(server, LargeCalls(what, figure)),
            at_most,
        )
        for what, load in loads.items()
        for figure, (title, at_most) in figures.items()
    }


GOALS: dict[str, Race | GrpcRace | StepRace | Comparison | Bound] = {
    "send": Race(SEND, at_least=3),
    "get": Race(GET, at_least=2.7),
    "tokens": Race(TOKENS, at_least=9),
    "burst": Race(BURST, at_least=35),
    "unbroken": Race(replace(BURST, pause_ms=None), at_least=25),
    "fanout": Race(FANOUT, at_least=4),
    "idle": Race(IDLE, at_least=2.1),
    "rows": Race(ROWS, at_least=10, has_floor=False),
    "file": Race(Files("cpu", calls=16), at_least=2, has_floor=False),
    "file-memory": Race(Files("memory", calls=4), at_least=2, has_floor=False),
    "turns": Race(Turns(tasks=8, turns=200), at_least=2, has_floor=False),
    **{
        f"p{percentile}-{callers}": Race(SendLatency(callers, percentile), at_least=None)
        for callers in (1, 32)
        for percentile in (50, 99)
    },
    "grpc-send": GrpcRace(SEND, at_least=3),
    "grpc-get": GrpcRace(GET, at_least=2),
    "grpc-tokens": GrpcRace(TOKENS, at_least=3),
    "grpc-burst": GrpcRace(BURST, at_least=5),
    "grpc-fanout": GrpcRace(FANOUT, at_least=2, has_floor=False),
    "grpc-idle": GrpcRace(IDLE, at_least=2),
    "grpc-rows": GrpcRace(ROWS, at_least=2, has_floor=False),
    "steps-1": StepRace(at_a_time=1, at_least=2.5, tasks=300),
    "steps-32": StepRace(at_a_time=32, at_least=15, tasks=2_000),
    "sleepers": Bound("100,000 sleeping tasks", Case(DURABLE, Sleepers(100_000)), 20),
    "waking": Bound("the last of 1,000 tasks due together", Case(DURABLE, Waking(1_000)), 2000),
    "durable-send": Comparison(
        "a durable handler with no steps against a plain one: send",
        subject=Case(DURABLE, SEND),
        baseline=Case(OURS, SEND),
        at_most=1.5,
    ),
    **{
        f"durable-{name}": Comparison(
            f"a durable handler with no steps against a plain one: {name}",
            subject=Case(DURABLE, workload),
            baseline=Case(OURS, workload),
            at_most=1.1,
        )
        for name, workload in [("tokens", TOKENS), ("burst", replace(BURST, times=10))]
    },
    **{
        name: Comparison(
            f"a typed send that {how} its skill, against a plain send of text",
            subject=Case(TYPED, TypedSend(SEND.calls, skill)),
            baseline=Case(OURS, SEND),
            at_most=1.15,
        )
        for name, how, skill in [("typed", "names", "echo"), ("routed", "does not name", None)]
    },
    "linear": _linear(OURS, "SQLite"),
    "memory-linear": _linear(ON_MEMORY, "memory"),
    **_against_sqlite("redis", "Redis", ON_REDIS),
    **_against_sqlite("postgres", "PostgreSQL", ON_POSTGRES),
    "crowd-beat": Bound(
        "the latest heartbeat among 10,000 streams", Case(BEATING, Crowd(10_000, "beat")), 1000
    ),
    "crowd-send": Bound(
        "a send's p99 beside 10,000 streams", Case(BEATING, Crowd(10_000, "send")), 50
    ),
    "token": Comparison(
        "a send with an RS256 token against one without",
        subject=Case(ours_with_a_token(), SEND),
        baseline=Case(OURS, SEND),
        at_most=1.15,
    ),
    **_against_json_rpc("rest", "REST", ours_with("rest", binding=REST)),
    **_against_json_rpc("0.3", "0.3", ours_with("0.3", version="0.3")),
    "key": Comparison(
        "a send with an Idempotency-Key against one without",
        subject=Case(OURS, replace(SEND, keyed=True)),
        baseline=Case(OURS, SEND),
        at_most=1.5,
    ),
    **_on_a_million_tasks(),
    **_under_large_calls("", "SQLite", HEAVY),
    **_under_large_calls("redis-", "Redis", HEAVY_ON_REDIS),
    **_under_large_calls("postgres-", "PostgreSQL", HEAVY_ON_POSTGRES),
    "second-turn": Comparison(
        "a second turn of 20,000 data parts against a first",
        subject=Case(HEAVY, RowsTurn(2)),
        baseline=Case(HEAVY, RowsTurn(1)),
        at_most=1.5,
    ),
    "list-large": Comparison(
        "a page of tasks that hold 10 MB each against 1 KB",
        subject=Case(HEAVY, ListHeads(10 * MB)),
        baseline=Case(HEAVY, ListHeads(1_000)),
        at_most=1.3,
    ),
    "conversation": Bound(
        "the loop's longest hold by a conversation of 100 files of 1 MB", Case(HEAVY, Recall()), 50
    ),
    "client-send": _against_the_official_client("send", Calls(our_client, 1_000), 1 / 4),
    "client-tokens": _against_the_official_client(
        "tokens", Calls(our_client, 100, at_a_time=100, chunks=200, pause_ms=20), 1 / 6
    ),
    "client-burst": _against_the_official_client(
        "burst", Calls(our_client, 16, at_a_time=8, chunks=1_000), 1 / 6
    ),
    "delegation": Comparison(
        "the caller's cost of a delegation against a bare send",
        subject=Case(OURS, Calls(our_teams, 5_000)),
        baseline=Case(OURS, Calls(our_client, 5_000)),
        at_most=1.2,
    ),
    "flow-step": Bound("scheduling one step of a flow", Case(OURS, FlowSteps(10_000)), 100),
    "flow-linear": Comparison(
        "a step among 10,000 artifacts against one among 1,000",
        subject=Case(OURS, FlowSteps(10_000)),
        baseline=Case(OURS, FlowSteps(1_000, times=10)),
        at_most=1.3,
    ),
}

# Those in the README's chart.
CHARTED = {
    name: goal
    for name, goal in GOALS.items()
    if isinstance(goal, Race) and goal.at_least and name not in ("unbroken", "file-memory")
}
