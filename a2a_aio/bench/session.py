"""Runs plans against one agent, showing each as it goes."""

from datetime import UTC, datetime

from yarl import URL

from .._util.urls import shown
from . import console
from .crew import Crew, start_crew
from .plan import Address, Plan
from .results import Report, Run, summarize
from .tally import Snapshot
from .usage import Usage


async def _run(crew: Crew, address: Address, plan: Plan, pid: int | None) -> Run:
    usage = Usage(pid) if pid else None
    with console.live_progress(plan) as show:

        def on_progress(snapshots: list[Snapshot]) -> None:
            if usage:
                usage.sample()
            show(snapshots)

        return summarize(plan, await crew.run(address, plan, on_progress), usage)


def new_report(address: Address, label: str) -> Report:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    return Report(label, shown(URL(address.url)), address.binding, address.version, started)


async def measure(
    report: Report, address: Address, plans: list[Plan], *, processes: int, pid: int | None
) -> None:
    """Adds each run as it ends, so that an interrupted sweep keeps its finished steps."""
    console.print_heading(report)
    async with start_crew(processes) as crew:
        for plan in plans:
            report.add(run := await _run(crew, address, plan, pid))
            console.print_run(run)
    if len(plans) > 1:
        console.print_sweep(report.runs)
