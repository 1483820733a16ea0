"""Put load on any A2A agent, and report its throughput, latency and errors."""

import argparse
import os
from pathlib import Path

import msgspec

from .._util.extras import extra
from .._util.urls import shown
from ..client.deadline import Deadline
from ..client.endpoints import pins_for
from ..protocol.errors import A2AError, DeadlineError, UsageError
from ..protocol.model import NULL
from . import calling
from .files import data_part
from .terminal import note
from .values import not_empty, up_to
lazy from .._util.open_files import raise_open_file_limit
lazy from ..bench.locate import locate
lazy from ..bench.plan import Address, Mode, Plan
lazy from ..bench.results import Report

MAX_SIZE = 1_000_000
MAX_SECONDS = 86_400
MAX_PROCESSES = 256
DEFAULT_STREAMS = 10
DEFAULT_DURATION = 10.0
# What a process has open besides its connections.
_OTHER_FILES = 32


def sizes(text: str) -> list[float]:
    return [*map(up_to(MAX_SIZE), text.split(","))]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    size, seconds = up_to(MAX_SIZE), up_to(MAX_SECONDS, float)
    parser.add_argument("url", nargs="?", metavar="URL", help="the base, card or endpoint URL")

    modes = parser.add_argument_group(f"mode (default: --streams {DEFAULT_STREAMS})")
    add = modes.add_mutually_exclusive_group().add_argument
    add("--streams", type=size, metavar="N", help="open N streams at once, and read each out")
    add("--concurrency", type=size, metavar="N", help="keep N requests going")
    add("--rate", type=up_to(MAX_SIZE, float), metavar="N", help="start N requests a second")
    add("--sweep", type=sizes, metavar="N,N,...", help="hold each concurrency in turn")
    add("--idle", type=size, metavar="N", help="hold N streams open on long tasks")

    add = parser.add_argument_group("load").add_argument
    add("--message", metavar="TEXT", help="default: Hello, or none with --data")
    add("--data", metavar="JSON", action="append", default=[], help="send JSON, or @FILE")
    add("--skill", type=not_empty, metavar="ID", help="the skill to use, from the agent's card")
    add("--duration", type=seconds, metavar="SECONDS", help=f"default: {DEFAULT_DURATION:g}")
    add("--timeout", type=seconds, default=120.0, metavar="SECONDS", help="a request's; 120")
    add("--blocking", action="store_true", help="make blocking sends in place of streams")
    add("--processes", type=up_to(MAX_PROCESSES), default=1, metavar="N", help="default: 1")
    add("--pid", type=up_to(2**31), help="measure this process's CPU and memory, and its children")

    add = parser.add_argument_group("report").add_argument
    add("--json", type=Path, metavar="FILE", help="write every figure")
    add("--html", type=Path, metavar="FILE", help="write one page, with plots")
    add("--label", metavar="NAME", help="this run's name; default: the agent's")
    add(
        "--compare",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="put earlier --json files on the page too; with no URL, only those",
    )
    calling.add_agent_flags(parser)


def _check(args: argparse.Namespace) -> None:
    """Whatever can be refused is refused before any load is made."""
    if not (args.url or args.compare):
        raise UsageError("give the agent's URL, or reports to --compare")
    if args.compare and not args.html:
        raise UsageError("--compare needs --html, the page to compare on")
    if args.json and not args.url:
        raise UsageError("--json needs a URL to measure")
    if args.idle and args.blocking:
        raise UsageError("--idle holds streams, so it cannot be --blocking")
    if args.duration and not (args.concurrency or args.rate or args.sweep or args.idle):
        raise UsageError("--duration needs --concurrency, --rate, --sweep or --idle")
    try:
        f"{args.message}{args.label}{args.skill}".encode()
    except UnicodeEncodeError as error:
        raise UsageError("--message, --skill and --label must be UTF-8 text") from error
    taken = {path.resolve() for path in args.compare}
    for path in filter(None, (args.json, args.html)):
        is_placed = path.parent.is_dir() and not path.is_dir()
        if not (is_placed and os.access(path if path.exists() else path.parent, os.W_OK)):
            raise UsageError(f"cannot write {path}")
        if path.resolve() in taken:
            raise UsageError(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())


def _plans(args: argparse.Namespace) -> list[Plan]:
    modes: tuple[Mode, ...] = ("streams", "concurrency", "rate", "idle")
    steps: list[tuple[Mode, float]] = [("concurrency", size) for size in args.sweep or ()]
    steps += [(mode, size) for mode in modes if (size := getattr(args, mode))]
    data = [None if part.data is NULL else part.data for part in map(data_part, args.data)]
    message = args.message if args.message is not None else "" if data else "Hello"
    rest = message, args.duration or DEFAULT_DURATION, args.timeout, args.blocking, args.skill, data
    return [Plan(mode, size, *rest) for mode, size in steps or [("streams", DEFAULT_STREAMS)]]


def _allow_connections(plans: list[Plan], processes: int) -> None:
    most = max((plan.size for plan in plans if plan.mode != "rate"), default=0)
    needed = int(most / processes) + _OTHER_FILES
    if (limit := raise_open_file_limit()) and needed > limit:
        raise UsageError(
            f"each process needs {needed:,} open files and may have {limit:,}; "
            "use more --processes, or raise the hard limit (ulimit -Hn)"
        )


async def _find(args: argparse.Namespace) -> tuple[Address, str]:
    pins = pins_for(args.a2a_version, args.binding, args.tenant)
    http = calling.http(args)
    try:
        address, card = await Deadline(args.timeout).bound(locate(http, pins, dict(args.header)))
    except DeadlineError as error:
        raise A2AError(f"no answer from {shown(http.url)} in {args.timeout:g} s") from error
    finally:
        await http.close()
    if card and not (card.capabilities.streaming or args.blocking):
        note("The agent's card says that it does not stream; --blocking measures its sends.")
    return address, args.label or (card and card.name[:100]) or "Agent"


async def run(args: argparse.Namespace) -> None:
    _check(args)
    with extra("bench"):
        from ..bench.results import read_report
        from ..bench.session import measure, new_report
        from ..bench.usage import Usage

        if args.html:
            from ..bench.page import write_page

    reports: list[Report] = [*map(read_report, args.compare)]
    if not args.url:
        args.html.write_text(write_page(reports), "utf-8")
        return
    plans = _plans(args)
    _allow_connections(plans, args.processes)
    if args.pid:
        Usage(args.pid)
    address, label = await _find(args)
    report = new_report(address, label)
    try:
        await measure(report, address, plans, processes=args.processes, pid=args.pid)
    finally:
        try:
            if report.runs and args.json:
                args.json.write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
        finally:
            if report.runs and args.html:
                args.html.write_text(write_page([*reports, report]), "utf-8")
    if report.failed:
        made = sum(run.completed + run.failed + run.held for run in report.runs)
        raise A2AError(f"{report.failed:,} of {made:,} requests failed")
