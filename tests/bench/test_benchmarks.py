import sys

import psutil
import pytest

from benchmarks.big_store import Fill, GetAmong, ListPages
from benchmarks.callers import Calls, official_client, our_client, our_teams
from benchmarks.chart import draw
from benchmarks.content import Files, Rows, Turns
from benchmarks.goals import CHARTED, GOALS, Case
from benchmarks.report import race_verdict, ratio, tables
from benchmarks.rounds import Rounds
from benchmarks.servers import (
    DURABLE,
    ENGINES,
    FLOOR,
    SERVERS,
    TYPED,
    BenchmarkError,
    Server,
    ours_with_a_token,
    start,
)
from benchmarks.steps import Sleepers, Steps, Waking
from benchmarks.workloads import Fanout, Get, Idle, Send, SendLatency, Streams, TypedSend

PROBES = [SERVERS[name] for name in ("ours", "floor", "python-sdk")]
PROBES += [GOALS[name].subject.server for name in ("rest-send", "0.3-send", "durable-send")]


@pytest.mark.parametrize("probe", PROBES, ids=lambda probe: probe.name)
async def test_a_probe_answers_every_workload_rightly(probe):
    with start(probe) as server:
        for workload in (Send(40), Get(40), Streams(3, 5, 1), Fanout(3, 5, 1)):
            assert await workload.measure(server) > 0
        await Idle(3).measure(server)
    assert not psutil.pid_exists(server.pid)


@pytest.mark.parametrize("name", ["ours", "python-sdk"])
async def test_a_probe_answers_with_rows_files_and_questions(name):
    with start(SERVERS[name]) as server:
        for workload in (Rows(2, 5), Files("cpu", 2, 100), Turns(2, 3), SendLatency(2, 99, 10)):
            assert await workload.measure(server) > 0
        assert await Files("memory", 2, 2_000_000).measure(server) > 2


@pytest.mark.parametrize(
    "case", GOALS["grpc-send"].cases(list(SERVERS.values())), ids=["ours", "sdk", "floor"]
)
async def test_a_probe_answers_over_grpc(case):
    with start(case.server) as server:
        for workload in (Send(40), Get(40), Streams(3, 5), Streams(3, 5, pause_ms=None)):
            assert await workload.measure(server) > 0


async def test_a_server_that_dies_is_named():
    broken = Server("broken", (sys.executable, "-c", "pass"))
    with Rounds(1) as rounds, pytest.raises(BenchmarkError, match="send, round 1, broken"):
        await rounds.measure("send", [Case(broken, Send(1)), Case(FLOOR, Send(1))])


def test_ratios_pair_the_rounds():
    assert ratio([20, 60, 30], [10, 30, 3]) == 2


@pytest.mark.parametrize(
    ("leads", "verdict"),
    [([9, 2], "met"), ([9, 1.9], "MISSED"), ([1.9], "MISSED"), ([9], "not judged")],
)
def test_a_goal_is_judged_against_the_better_sdk(leads, verdict):
    assert race_verdict(leads, at_least=2) == verdict


def test_the_tables_put_each_ratio_the_right_way_up():
    servers = list(SERVERS.values())
    results = {
        "send": dict(zip(GOALS["send"].cases(servers), [[20], [10], [200], [50]], strict=True)),
        "linear": dict(zip(GOALS["linear"].cases(servers), [[15], [10]], strict=True)),
    }
    race, comparison = [
        [next(iter(column.cells)) for column in table.columns] for table in tables(results, servers)
    ]
    assert race[-5:] == ["2.00×", "10.00×", "2.50×", "≥ 3×", "MISSED"]
    assert comparison[-3:] == ["1.50×", "≤ 1.3×", "MISSED"]


def test_grpc_is_judged_against_the_sdk_and_shown_beside_the_floor():
    servers = list(SERVERS.values())
    costs = dict(zip(GOALS["grpc-send"].cases(servers), [[20], [50], [10]], strict=True))
    [table] = tables({"grpc-send": costs}, servers)
    row = [next(iter(column.cells)) for column in table.columns]
    assert row[2:] == ["20.0", "10.0", "50.0", "5.00×", "2.50×", "≥ 3×", "MISSED"]


def test_the_chart_shows_each_servers_median(tmp_path):
    costs = dict(zip(SERVERS.values(), [[1, 7.5, 9], [5], [321], [45]], strict=True))
    results = {
        name: {case: costs[case.server] for case in race.cases(list(costs))}
        for name, race in CHARTED.items()
    }
    draw(results, tmp_path / "chart.svg")
    svg = (tmp_path / "chart.svg").read_text()
    assert [svg.count(f">{label}<") for label in ("7.5", "321", "45")] == [9] * 3


async def test_the_further_workloads_run_and_check_their_answers():
    with start(ours_with_a_token()) as server:
        await Fill(1_000).measure(server)
        for workload in (GetAmong(1_000, calls=40), ListPages(1_000, pages=20)):
            assert await workload.measure(server) > 0
    with start(TYPED) as server:
        for skill in ("echo", None):
            assert await TypedSend(40, skill).measure(server) > 0
    with start(SERVERS["ours"]) as server:
        assert await Send(40, keyed=True).measure(server) > 0
        for connect in (our_client, our_teams, official_client):
            for chunks in (0, 3):
                assert await Calls(connect, 4, chunks=chunks).measure(server) > 0


async def test_the_durable_workloads_run_and_check_their_answers():
    with start(DURABLE) as server:
        assert await Steps(4, at_a_time=2).measure(server) > 0
        await Sleepers(4).measure(server)
        assert await Waking(4, sleep_seconds=1.5).measure(server) > 0


def test_steps_are_judged_against_the_better_engine():
    servers = [*SERVERS.values(), *ENGINES.values()]
    costs = dict(zip(GOALS["steps-1"].cases(servers), [[10], [90], [20]], strict=True))
    [table] = tables({"steps-1": costs}, servers)
    row = [next(iter(column.cells)) for column in table.columns]
    assert row[-4:] == ["9.00×", "2.00×", "≥ 2.5×", "MISSED"]
