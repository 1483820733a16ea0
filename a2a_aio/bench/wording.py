"""Figures as words, the same in the terminal and on the page."""

from .results import Run, Timing

TIMING_COLUMNS = ("Count", "p50", "p90", "p99", "p99.9", "Max")


def printable(text: str) -> str:
    """Text from elsewhere on one line, with nothing that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 else "0"


def timing_cells(timing: Timing) -> list[str]:
    values = (timing.p50, timing.p90, timing.p99, timing.p99_9, timing.max)
    return [f"{timing.count:,}", *map(number, values)]


def figures(run: Run) -> dict[str, str | None]:
    """None for what does not apply to this run."""

    def amount(value: float | None, unit: str = "", scale: float = 1) -> str | None:
        return None if value is None else f"{number(value / scale)} {unit}".strip()

    def server(field: str, unit: str, scale: float = 1) -> str | None:
        return amount(getattr(run.server, field), unit, scale) if run.server else None

    return {
        "Completed": amount(run.completed),
        "Of those, paused": amount(run.paused or None),
        "Held open": amount(run.held or None),
        "Failed": amount(run.failed),
        "Chunks": amount(run.chunks),
        "Heartbeats": amount(run.heartbeats or None),
        "Most open at once": amount(run.peak_open),
        "Time": amount(run.seconds, "s"),
        "Completed a second": amount(run.completed_per_second),
        "Chunks a second": amount(run.chunks_per_second or None),
        "Server CPU an operation": server("cpu_us_per_operation", "µs"),
        "Server CPU a chunk": server("cpu_us_per_chunk", "µs"),
        "Server memory at its peak": server("memory_peak_bytes", "MiB", 2**20),
        "Server memory an operation": server("memory_bytes_per_operation", "KiB", 1024),
        "Server memory an open request": server("memory_bytes_per_open_request", "KiB", 1024),
        "Generator CPU": f"{run.generator.cpu_share:.0%} of a core",
    }


def warning(run: Run) -> str | None:
    if reason := run.generator.bottleneck:
        return (
            f"The generator was a bottleneck: {reason}. The server may be faster than this; "
            "try more --processes, less load, or another machine."
        )
    return None
