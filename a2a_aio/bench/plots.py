"""The page's plots, as SVG. They hold no text from outside: the page has the legend."""

from collections.abc import Callable, Iterator, Sequence
from io import StringIO
from math import log10
from typing import NamedTuple

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from .results import Report, Run
from .tally import TIMINGS, Moment
from .wording import number

Points = Sequence[tuple[float, float]]
# Each line's key is the number of the run whose colour it has.
Lines = dict[int, Points]

_PERCENTILES = (50, 90, 99, 99.9)
_INK = "#57606a"


class Plot(NamedTuple):
    title: str
    svg: str


def colour(index: int) -> str:
    # This palette pairs each strong colour with a pale one. The strong ones go first.
    return to_hex(colormaps["tab20"](index * 2 % 20 + index // 10 % 2))


def _plot(title: str, lines: Lines, shape: Callable[[Axes], object], marker: str = "") -> Plot:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": title, "font.size": 9}):
        figure = Figure(figsize=(4.8, 2.8))
        figure.subplots_adjust(left=0.14, right=0.95, top=0.97, bottom=0.17)
        axes = figure.subplots()
        for index, points in lines.items():
            axes.plot(
                *zip(*points, strict=True),
                color=colour(index),
                marker="o" if len(points) == 1 else marker,
                markersize=4,
                linewidth=1.6,
                gid=f"run-{index}-{title.encode().hex()}",
            )
        axes.set_ylim(0, max(y for points in lines.values() for _, y in points) * 1.08 or 1)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color("#afb8c1")
        axes.tick_params(colors=_INK, length=0, pad=5)
        axes.xaxis.label.set_color(_INK)
        axes.grid(color="#e6eaef")
        shape(axes)
        text = StringIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=metadata)
    return Plot(title, "<svg" + text.getvalue().partition("<svg")[2])


def _nines(percentile: float) -> float:
    return -log10(1 - percentile / 100)


def percentile_plots(runs: list[Run]) -> Iterator[Plot]:
    def shape(axes: Axes) -> None:
        axes.set_xticks([*map(_nines, _PERCENTILES)], [f"p{value:g}" for value in _PERCENTILES])
        axes.set_xlabel("percentile")

    for name, title in TIMINGS.items():
        lines: Lines = {
            index: [(_nines(percentile), ms) for percentile, ms in timing.curve]
            for index, run in enumerate(runs)
            if (timing := run.timings_ms.get(name)) and timing.curve
        }
        if lines:
            yield _plot(f"{title}, ms", lines, shape)


def timeline_plots(runs: list[Run]) -> Iterator[Plot]:
    readings: dict[str, Callable[[Moment, float], float | None]] = {
        "Completed a second": lambda moment, tick: moment.completed / tick,
        "Chunks a second": lambda moment, tick: moment.chunks / tick,
        "Failed a second": lambda moment, tick: moment.failed / tick,
        "Slowest request to end, ms": lambda moment, _: moment.slowest_ms or None,
    }
    for title, read in readings.items():
        lines: Lines = {}
        for index, run in enumerate(runs):
            values = enumerate(read(moment, run.plan.tick) for moment in run.timeline)
            points = [((at + 0.5) * run.plan.tick, y) for at, y in values if y is not None]
            if any(y for _, y in points):
                lines[index] = points
        if lines:
            yield _plot(title, lines, lambda axes: axes.set(xlabel="seconds", xlim=(0, None)))


def sweep_plots(reports: list[Report]) -> Iterator[Plot]:
    """A sweep has the colour of its first run."""
    sweeps, first = {}, 0
    for report in reports:
        if len(report.runs) > 1:
            sweeps[first] = sorted(report.runs, key=lambda run: run.plan.size)
        first += len(report.runs)
    sizes = sorted({run.plan.size for runs in sweeps.values() for run in runs})

    def shape(axes: Axes) -> None:
        axes.set(xscale="log", xlabel="requests at a time")
        axes.set_xticks(sizes, [*map(number, sizes)])
        axes.xaxis.set_minor_locator(NullLocator())

    def p99(name: str) -> Callable[[Run], float | None]:
        return lambda run: timing.p99 if (timing := run.timings_ms.get(name)) else None

    readings: dict[str, Callable[[Run], float | None]] = {
        "Throughput, completed a second": lambda run: run.completed_per_second,
        "Whole request, p99 ms": p99("total"),
        "First chunk, p99 ms": p99("first_chunk"),
    }
    for title, read in readings.items():
        lines: Lines = {
            index: points
            for index, runs in sweeps.items()
            if (points := [(run.plan.size, y) for run in runs if (y := read(run)) is not None])
        }
        if lines:
            yield _plot(title, lines, shape, marker="o")
