"""The `a2a-aio` command. Each subcommand is a module with `add_arguments` and `run`.

Only the module of the subcommand that runs is imported, so that each starts quickly.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn
lazy from importlib.metadata import version

from .terminal import describe, note, prepare_output
lazy from .loop import run_to_end

COMMANDS = {
    "serve": "Serve a handler, an A2AServer or an aiohttp application.",
    "send": "Send a message to an agent and print its answer as it streams.",
    "chat": "Hold a conversation with an agent.",
    "ui": "Open a page in the browser on which to try an agent.",
    "card": "Show an agent's card, and what is wrong with it.",
    "tasks": "List, get, watch or cancel an agent's tasks.",
    "admin": "Look into a store's tasks across callers, and cancel, signal, erase or back them up.",
    "bench": "Put load on any A2A agent, and report its throughput, latency and errors.",
    "keys": "Make a key pair for signing and checking tokens.",
    "token": "Mint a token, or show what one says.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"{self.prog}: {message}; see {self.prog} --help")
        raise SystemExit(2)


def _overview(argv: Sequence[str]) -> None:
    """Answers a command line that does not start with a subcommand."""
    parser = _Parser(prog="a2a-aio", description="Serve and call A2A agents.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    if not parser.parse_args(argv).version:
        parser.error(f"name a command ({', '.join(COMMANDS)})")
    print(version("a2a-aio"))


def _run(name: str, argv: Sequence[str]) -> None:
    command = import_module(f".{name}", __name__)
    parser = _Parser(prog=f"a2a-aio {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    # Made before the loop runs, so that a module which `serve` imports may run its own.
    if work := command.run(parser.parse_intermixed_args(argv)):
        run_to_end(work)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    prepare_output()
    try:
        if argv and argv[0] in COMMANDS:
            _run(argv[0], argv[1:])
        else:
            _overview(argv)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python's last flush must not complain of it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        note(f"a2a-aio: {describe(error)}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
