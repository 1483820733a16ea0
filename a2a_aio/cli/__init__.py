"""The `a2a-aio` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

from ..protocol.errors import A2AError
from . import bench, keys, send, serve, token
from .terminal import note

COMMANDS = {"serve": serve, "send": send, "bench": bench, "keys": keys, "token": token}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="a2a-aio", description="Serve and call A2A agents.")
    parser.add_argument("--version", action="version", version=version("a2a-aio"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop
    return uvloop.new_event_loop


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        # Made before the loop runs, so that a module which `serve` imports may run its own.
        work = COMMANDS[args.command].run(args)
        with asyncio.Runner(loop_factory=_loop_factory()) as runner:
            runner.run(work)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python's last flush must not complain of it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (A2AError, OSError) as error:
        note(f"a2a-aio: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
