"""A run's figures, as `--json` writes them and `--compare` reads them."""

from pathlib import Path
from typing import Annotated

import msgspec

from ..protocol.errors import UsageError
from .attempt import NOT_SENT
from .plan import Plan
from .tally import TIMINGS, Counts, Failure, Moment, Snapshot, merged
from .usage import Usage

# Close enough together, on a scale of nines, to draw as a curve.
CURVE = (10, 20, 30, 40, 50, 60, 70, 80, 85, 90, 93, 95, 97, 98, 99, 99.3, 99.5, 99.7, 99.8, 99.9)
BUSY_CPU_SHARE = 0.85
NOTABLE_LAG_SECONDS = 0.1
# A shorter run is mostly its own start.
_JUDGED_AFTER_SECONDS = 0.25


class Timing(msgspec.Struct, rename={"p99_9": "p99.9"}):
    """In milliseconds. `curve` pairs percentiles with their values."""

    count: int
    p50: float
    p90: float
    p99: float
    p99_9: float
    max: float
    curve: list[tuple[Annotated[float, msgspec.Meta(ge=0, lt=100)], float]]


class ServerCost(msgspec.Struct):
    cpu_seconds: float
    cpu_us_per_operation: float | None
    cpu_us_per_chunk: float | None
    memory_before_bytes: int
    memory_peak_bytes: int
    memory_bytes_per_operation: float | None
    memory_bytes_per_open_request: float | None


class Generator(msgspec.Struct):
    processes: int
    # Of one core, in the busiest process.
    cpu_share: float
    longest_lag_ms: float
    # Why the generator limited this run, if it did.
    bottleneck: str | None


class Run(msgspec.Struct):
    plan: Plan
    seconds: float
    completed: int
    failed: int
    chunks: int
    paused: int
    held: int
    heartbeats: int
    peak_open: int
    completed_per_second: float
    chunks_per_second: float
    timings_ms: dict[str, Timing]
    errors: dict[str, Failure]
    generator: Generator
    server: ServerCost | None
    # One for each `plan.tick`.
    timeline: list[Moment]


class Report(msgspec.Struct):
    label: str
    url: str
    binding: str
    version: str
    started: str
    completed: int = 0
    failed: int = 0
    chunks: int = 0
    runs: list[Run] = []

    def add(self, run: Run) -> None:
        self.runs.append(run)
        self.completed += run.completed
        self.failed += run.failed
        self.chunks += run.chunks


def read_report(path: Path) -> Report:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Report)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a report from `bench --json`: {error}") from error


def total_counts(snapshots: list[Snapshot]) -> Counts:
    rows = (msgspec.structs.astuple(snapshot.counts) for snapshot in snapshots)
    return Counts(*map(sum, zip(*rows, strict=True)))


def timings_of(snapshots: list[Snapshot]) -> dict[str, Timing]:
    timings = {}
    for name in TIMINGS:
        if parts := [item.histograms[name] for item in snapshots if name in item.histograms]:
            histogram = merged(parts)
            found = histogram.get_percentile_to_value_dict([*CURVE, 100])
            ms = {percentile: value / 1e3 for percentile, value in found.items()}
            curve = [(float(percentile), ms[percentile]) for percentile in CURVE]
            count = histogram.total_count
            timings[name] = Timing(count, ms[50], ms[90], ms[99], ms[99.9], ms[100], curve)
    return timings


def _errors(snapshots: list[Snapshot]) -> dict[str, Failure]:
    errors: dict[str, Failure] = {}
    for snapshot in snapshots:
        for kind, failure in snapshot.errors.items():
            errors.setdefault(kind, Failure(0, failure.example)).count += failure.count
    return dict(sorted(errors.items(), key=lambda item: -item[1].count))


def _timeline(snapshots: list[Snapshot], ticks: int) -> list[Moment]:
    timeline = [Moment() for _ in range(ticks)]
    for snapshot in snapshots:
        for index, part in snapshot.timeline.items():
            moment = timeline[index]
            moment.completed += part.completed
            moment.failed += part.failed
            moment.chunks += part.chunks
            moment.slowest_ms = max(moment.slowest_ms, round(part.slowest_ms, 3))
    return timeline


def _generator(snapshots: list[Snapshot], errors: dict[str, Failure]) -> Generator:
    share = max(item.cpu_seconds / max(item.seconds, _JUDGED_AFTER_SECONDS) for item in snapshots)
    lag = max(snapshot.longest_lag for snapshot in snapshots)
    reasons = []
    if unsent := errors.get(NOT_SENT):
        reasons.append(f"{unsent.count:,} requests were not sent")
    if share >= BUSY_CPU_SHARE:
        reasons.append(f"a load process used {share:.0%} of a core")
    if lag >= NOTABLE_LAG_SECONDS:
        reasons.append(f"it ran up to {lag * 1e3:,.0f} ms late, which the timings include")
    return Generator(len(snapshots), share, lag * 1e3, "; ".join(reasons) or None)


def _server_cost(usage: Usage, counts: Counts) -> ServerCost:
    def per(amount: float, count: int) -> float | None:
        return amount / count if count else None

    operations = counts.completed + counts.held
    microseconds, growth = usage.cpu_seconds * 1e6, usage.memory_peak - usage.memory_before
    return ServerCost(
        usage.cpu_seconds,
        per(microseconds, operations),
        per(microseconds, counts.chunks),
        usage.memory_before,
        usage.memory_peak,
        per(growth, operations),
        per(growth, counts.peak_open),
    )


def summarize(plan: Plan, snapshots: list[Snapshot], usage: Usage | None) -> Run:
    counts, errors = total_counts(snapshots), _errors(snapshots)
    seconds = max(snapshot.seconds for snapshot in snapshots)
    return Run(
        plan=plan,
        seconds=seconds,
        completed=counts.completed,
        failed=counts.failed,
        chunks=counts.chunks,
        paused=counts.paused,
        held=counts.held,
        heartbeats=counts.heartbeats,
        peak_open=counts.peak_open,
        completed_per_second=counts.completed / seconds,
        chunks_per_second=counts.chunks / seconds,
        timings_ms=timings_of(snapshots),
        errors=errors,
        generator=_generator(snapshots, errors),
        server=_server_cost(usage, counts) if usage else None,
        timeline=_timeline(snapshots, int(seconds / plan.tick) + 1),
    )
