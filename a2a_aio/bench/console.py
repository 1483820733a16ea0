"""The live progress bar and the tables. Every cell is `Text`, which is never read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from .plan import Plan
from .results import Report, Run, Timing, timings_of, total_counts
from .tally import TIMINGS, Snapshot
from .wording import TIMING_COLUMNS, figures, number, printable, timing_cells, warning


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> Table:
    """The first `words` columns hold words, and the rest numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_header=any(columns), show_edge=False)
    for index, column in enumerate(columns):
        table.add_column(column, justify="left" if index < words else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _timing_table(timings: dict[str, Timing]) -> Table:
    rows = ([TIMINGS[name], *timing_cells(timing)] for name, timing in timings.items())
    return _table(["Milliseconds", *TIMING_COLUMNS], rows)


@contextmanager
def live_progress(plan: Plan) -> Iterator[Callable[[list[Snapshot]], None]]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda _: None
        return
    bar = Progress(TextColumn(plan.title), BarColumn(), TimeElapsedColumn(), console=console)
    task = bar.add_task("", total=1)

    def show(snapshots: list[Snapshot]) -> None:
        counts = total_counts(snapshots)
        seconds = max((snapshot.seconds for snapshot in snapshots), default=0)
        is_counted = plan.mode == "streams"
        done = (counts.completed + counts.failed) / plan.size
        bar.update(task, completed=done if is_counted else min(seconds / plan.duration, 0.99))
        line = (
            f"{counts.open:,} open, {counts.completed:,} completed, {counts.failed:,} failed, "
            f"{counts.chunks:,} chunks\n"
        )
        live.update(Group(bar, Text(line), _timing_table(timings_of(snapshots))), refresh=True)

    with Live(bar, console=console, auto_refresh=False, transient=True) as live:
        yield show


def print_heading(report: Report) -> None:
    heading = f"{report.label} at {report.url} ({report.binding} {report.version})"
    Console().print(Text(printable(heading), "bold"), soft_wrap=True)


def print_run(run: Run) -> None:
    console = Console()
    console.print(Text(f"\n{run.plan.title}\n", "bold"))
    console.print(_table(["", ""], ([name, text] for name, text in figures(run).items() if text)))
    if run.timings_ms:
        console.print("", _timing_table(run.timings_ms))
    if run.errors:
        rows = ([kind, item.example, f"{item.count:,}"] for kind, item in run.errors.items())
        console.print("", _table(["Error", "Example", "Count"], rows, words=2))
    if text := warning(run):
        console.print(Text(f"\n{text}", "yellow"), soft_wrap=True)


def print_sweep(runs: list[Run]) -> None:
    def row(run: Run) -> list[str]:
        total = run.timings_ms.get("total")
        rates = (run.plan.size, run.completed_per_second, run.chunks_per_second)
        times = [number(total.p50), number(total.p99)] if total else ["", ""]
        return [*map(number, rates), *times, f"{run.failed:,}"]

    columns = ["At a time", "Completed/s", "Chunks/s", "p50 ms", "p99 ms", "Failed"]
    Console().print("", _table(columns, map(row, runs), words=0))
