"""Draws the races as the chart that the README shows."""

from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from .goals import CHARTED, Case
from .rounds import Costs
from .servers import JS_SDK, OURS, PYTHON_SDK

_BARS = {OURS: "a2a-aio", JS_SDK: "JS SDK", PYTHON_SDK: "Python SDK"}
_COLOURS = ("#0969da", "#afb8c1", "#afb8c1")


def draw(results: dict[str, Costs], path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "a2a-aio", "font.size": 10}):
        figure = Figure(figsize=(9, 5.2), layout="constrained")
        figure.suptitle(
            "Server cost, lower is better: a2a-aio on synced SQLite, the SDKs in memory"
        )
        for axes, (name, race) in zip(figure.subplots(3, 3).flat, CHARTED.items(), strict=True):
            costs = [median(results[name][Case(server, race.workload)]) for server in _BARS]
            bars = axes.barh(list(_BARS.values()), costs, color=_COLOURS)
            axes.bar_label(bars, [f"{cost:.{int(cost < 20)}f}" for cost in costs], padding=3)
            axes.set_title(f"{name} ({race.workload.unit})", loc="left", fontweight="bold", size=10)
            axes.set(xlim=(0, max(costs) * 1.2), xticks=[])
            axes.invert_yaxis()
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        figure.savefig(path, metadata={"Date": None})
