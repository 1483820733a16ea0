from dataclasses import replace

import pytest

from tests.faults.cluster import DATABASES
from tests.faults.storm import Plan, storm

QUICK = Plan(
    kills=8,
    seconds_between_kills=0.45,
    kills_per_store_fault=3,
    callers_per_second=40,
    lease_seconds=1.5,
)
WORK = (
    "blocking sends",
    "non-blocking sends",
    "direct replies",
    "repeated sends",
    "exact streams",
    "exact subscriptions",
    "questions",
    "answers",
    "cancels",
    "tasks completed",
    "tasks failed",
    "tasks heard of by webhook",
    "node freezes",
    "clock steps",
    "blocked loops",
)


@pytest.mark.parametrize("kind", DATABASES)
async def test_nothing_is_lost_when_nodes_and_the_store_die(kind, tmp_path):
    counts, violations = await storm(kind, tmp_path, QUICK)
    assert violations == []
    assert counts["node kills"] == QUICK.kills
    assert [name for name in WORK if not counts[name]] == []
    if DATABASES[kind]:
        assert counts["store kills"] and counts["store freezes"]


@pytest.mark.parametrize("kind", DATABASES)
async def test_no_fault_fails_a_durable_task(kind, tmp_path):
    counts, violations = await storm(kind, tmp_path, replace(QUICK, is_durable=True))
    assert violations == []
    work = {*WORK, "tasks resumed", "steps begun", "rewrites"} - {"tasks failed"}
    assert [name for name in work if not counts[name]] == []
