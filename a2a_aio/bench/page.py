"""Any number of reports as one HTML page that needs nothing else."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from . import plots, wording
from .results import Report
from .tally import TIMINGS


def write_page(reports: list[Report]) -> str:
    owners = [report for report in reports for _ in report.runs]
    runs = [run for report in reports for run in report.runs]
    figures = [wording.figures(run) for run in runs]
    rows = {name: [item[name] for item in figures] for name in (figures[0] if figures else ())}
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("page.html").render(
        reports=reports,
        runs=[(index, *pair) for index, pair in enumerate(zip(owners, runs, strict=True))],
        rows={name: cells for name, cells in rows.items() if any(cells)},
        timings={
            name: title
            for name, title in TIMINGS.items()
            if any(name in run.timings_ms for run in runs)
        },
        sections={
            "By concurrency": list(plots.sweep_plots(reports)),
            "Percentiles": list(plots.percentile_plots(runs)),
            "Over time": list(plots.timeline_plots(runs)),
        },
        colour=plots.colour,
        wording=wording,
    )
