"""Serve a handler, an A2AServer or an aiohttp application."""

from __future__ import annotations

import argparse
import asyncio
import importlib
import logging
import os
import signal
import sys
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from functools import reduce
from typing import Any

from aiohttp import web
from yarl import URL

from .. import A2AServer, Public, create_app
from ..protocol.errors import UsageError
from . import auth_flags
from .demo import demo
from .terminal import note

# aiohttp's 128 drops connections in a burst. The kernel lowers this to its own limit.
BACKLOG = 4096


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError("a port is a number from 0 to 65535")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        metavar="module:handler",
        help="imported from the working directory (default: a demo agent)",
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=_port, default=8000, help="default: 8000; 0 for a free one")
    parser.add_argument("--store", metavar="URL", help="default: $A2A_STORE, or ./a2a-tasks.db")
    parser.add_argument("--public", action="store_true", help="serve anyone, with no token")
    parser.add_argument("--name", help="the agent's name, in its card and in the store")
    parser.add_argument("--url", help="the address to publish in the card")
    auth_flags.add_flags(parser, auth_flags.SERVING)


def run(args: argparse.Namespace) -> Coroutine[Any, Any, None]:
    app = _application(_load(args.target) if args.target else demo, args)
    # After the import, so that the module's own logging set-up stands.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    return _serve(app, args.host, args.port)


def _load(target: str) -> Any:
    path, _, attribute = target.partition(":")
    if not (path and attribute):
        raise UsageError(f"name what to serve as module:handler, such as mine:cook, not {target!r}")
    name = path.removesuffix(".py").removeprefix("./").replace("/", ".")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(name)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise UsageError(f"cannot import {name}: {type(error).__name__}: {error}{where}") from error
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        raise UsageError(str(error)) from error


def _application(target: Any, args: argparse.Namespace) -> web.Application:
    options = {name: value for name in ("name", "store", "url") if (value := getattr(args, name))}
    if not isinstance(target, web.Application | A2AServer):
        options |= auth_flags.server_options(args)
        if args.public and "auth" in options:
            raise UsageError("--public lets anyone in, so it cannot go with a key for tokens")
        if args.public:
            options["auth"] = Public()
        return create_app(target, **options)
    if given := [name for name in (*options, "public", *auth_flags.SERVING) if getattr(args, name)]:
        flag = auth_flags.flag(given[0])
        raise UsageError(f"{flag} is for a handler; {args.target} has its options in code")
    if isinstance(target, web.Application):
        return target
    app = web.Application()
    target.setup(app)
    return app


async def _serve(app: web.Application, host: str, port: int) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # Windows has no such handlers; Ctrl-C cancels this coroutine there.
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    runner = web.AppRunner(app, access_log=None)
    try:
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, backlog=BACKLOG).start()
        except OSError as error:
            raise UsageError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        bound_host, bound_port = runner.addresses[0][:2]
        note(f"Listening on {URL.build(scheme='http', host=bound_host, port=bound_port)}")
        await stopping.wait()
    finally:
        await runner.cleanup()
