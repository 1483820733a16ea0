"""Measures each server's CPU time and memory per operation, and says which goals are met."""

import argparse
import gc
import signal
import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path

import uvloop
from rich.console import Console

from a2a_aio._util.open_files import raise_open_file_limit

from .chart import draw
from .goals import CHARTED, GOALS
from .report import tables
from .rounds import Costs, Rounds
from .servers import ENGINES, ROOT, SERVERS, BenchmarkError, Server

# The crowd's sockets, with room to spare. The servers inherit the limit.
OPEN_FILES = 12_000
CHOICES = SERVERS | ENGINES


def _names(known: Collection[str], text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in known:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
    return names


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for option, known in (("--servers", CHOICES), ("--workloads", GOALS)):
        parser.add_argument(
            option,
            type=partial(_names, known),
            default=list(known),
            metavar="NAME,...",
            help=f"any of {', '.join(known)} (default: all)",
        )
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument(
        "--chart",
        type=Path,
        default=ROOT / "docs" / "speed.svg",
        help="where a run of the main races on every server draws them (default: docs/speed.svg)",
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def _allow_open_files() -> None:
    if (limit := raise_open_file_limit() or OPEN_FILES) < OPEN_FILES:
        raise BenchmarkError(f"{OPEN_FILES} open files are needed, and the limit is {limit}")


async def _run(names: list[str], servers: list[Server], count: int, chart: Path) -> None:
    chosen = {name: cases for name in names if (cases := GOALS[name].cases(servers))}
    if not chosen:
        raise BenchmarkError(f"{', '.join(names)} runs only on the server named ours")
    _allow_open_files()
    for server in {case.server for cases in chosen.values() for case in cases}:
        if server.install:
            server.install()
    results: dict[str, Costs] = {}
    try:
        with Rounds(count) as rounds:
            for name, cases in chosen.items():
                results[name] = await rounds.measure(name, cases)
    finally:
        # A late failure keeps the figures before it, and a narrow terminal never cuts one short.
        console = Console(width=160, highlight=False)
        for table in tables(results, servers):
            console.print("", table)
    print(f"Costs and ratios are medians over the rounds ({count}). Every answer was checked.")
    if set(SERVERS.values()) <= set(servers) and CHARTED.keys() <= results.keys():
        draw(results, chart)
        print(f"The chart is in {chart}")


def main() -> None:
    options = _options()
    # Where this process's own time is the cost, collections must not walk all that it imported.
    gc.freeze()
    # Being told to stop cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        uvloop.run(
            _run(
                options.workloads,
                [CHOICES[n] for n in options.servers],
                options.rounds,
                options.chart,
            )
        )
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
