"""Serve a handler, an A2AServer or an aiohttp application."""

import argparse
import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web
from yarl import URL

from .._util.exiting import begin_exit
from .._util.open_files import OpenFileAlarm, raise_open_file_limit
from .._util.supervisor import Supervisor, declare_supervisor
from .._util.urls import is_unspecified_host
from ..protocol.errors import UsageError
from . import auth_flags, logs
from .application import prepare
from .values import duration, up_to
from .workers import Worker, supervise

# This needs the extra `reload`.
lazy from .reload import keep_fresh

# aiohttp's 128 drops connections in a burst. The kernel lowers this to its own limit.
BACKLOG = 4096
MAX_WORKERS = 256

# It is given the address, once callers are served there.
Announce = Callable[[URL], None]


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError("a port, in the flag or in $PORT, is from 0 to 65535")
    return int(text)


def _grace_seconds(text: str) -> float:
    return 0.0 if text == "0" else up_to(86_400, float)(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        metavar="module:handler",
        help="imported from the working directory (default: a demo agent)",
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument(
        "--port",
        type=_port,
        default=os.environ.get("PORT", "").strip() or "8000",
        help="default: $PORT, or 8000; 0 for a free one",
    )
    parser.add_argument(
        "--workers",
        type=up_to(MAX_WORKERS),
        default=1,
        metavar="N",
        help="processes to run; default: 1",
    )
    parser.add_argument("--reload", action="store_true", help="restart when a Python file changes")
    parser.add_argument("--ui", action="store_true", help="serve a page to try the agent, at /ui")
    parser.add_argument("--store", metavar="URL", help="default: $A2A_STORE, or ./a2a-tasks.db")
    parser.add_argument(
        "--retention",
        type=duration,
        metavar="AGE",
        help="delete tasks that finished this long ago, such as 30d; default: keep them",
    )
    parser.add_argument(
        "--concurrency",
        type=up_to(10**9, int),
        metavar="N",
        help="tasks that each process runs at once; the rest wait in the store",
    )
    parser.add_argument("--public", action="store_true", help="serve anyone, with no token")
    parser.add_argument("--name", help="the agent's name, in its card")
    parser.add_argument("--namespace", help="keeps its tasks in the store; default: its name")
    parser.add_argument("--url", help="the address to publish in the card")
    parser.add_argument(
        "--cors",
        action="append",
        metavar="ORIGIN",
        help="an origin whose pages may call; repeatable",
    )
    parser.add_argument(
        "--grace",
        type=_grace_seconds,
        metavar="SECONDS",
        help="how long running tasks get at a shutdown; default: 8",
    )
    add = parser.add_argument_group("gRPC").add_argument
    add("--grpc-port", type=_port, metavar="PORT", help="serve gRPC too, at --host")
    add("--grpc-address", metavar="HOST:PORT", help="the address to publish in the card")
    add("--grpc-certificate", type=Path, metavar="FILE", help="for TLS, as PEM")
    add("--grpc-key", type=Path, metavar="FILE", help="the certificate's private key")
    logs.add_flags(parser)
    auth_flags.add_flags(parser, auth_flags.SERVING)


def run(args: argparse.Namespace) -> Coroutine[Any, Any, None]:
    if args.grpc_port and args.grpc_port == args.port:
        raise UsageError("--grpc-port must differ from --port")
    raise_open_file_limit()
    if args.log_format == "json":
        # For a parent of workers, which imports no module.
        logs.configure(args)
    announce = partial(_announce, has_page=args.ui)
    if args.workers == 1 and not args.reload:
        return serve_alone(prepare(args), args.host, args.port, announce)
    if os.name != "posix":
        raise UsageError("--workers and --reload need Linux or macOS")
    if (worker := Worker.current()) is None:
        if args.grpc_port:
            _check_is_free(args.host, args.grpc_port)
        serve = _serve_reloading if args.reload else _serve_by_workers
        return serve(args.workers, args.host, args.port, announce)
    if args.workers > 1:
        declare_supervisor(Supervisor(os.getppid(), args.workers))
    with worker.starting():
        app = prepare(args)
    return _serve_as_worker(app, worker)


def _check_is_free(host: str, port: int) -> None:
    """Workers share their gRPC port, and would as readily share it with another agent's."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UsageError(f"cannot listen for gRPC on {host}:{port}: {error.strerror}") from error


def _stop_signal() -> asyncio.Event:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # Windows has no such handlers; Ctrl-C cancels the main coroutine there.
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


async def _bind(host: str, port: int) -> list[socket.socket]:
    """A socket for each address of `host`. They refuse callers until they are served."""
    loop = asyncio.get_running_loop()
    try:
        server = await loop.create_server(asyncio.Protocol, host, port, start_serving=False)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    except UnicodeError as error:
        raise UsageError(f"{host!r} is not a host's name or address") from error
    async with server:
        return [socket.fromfd(bound.fileno(), bound.family, bound.type) for bound in server.sockets]


def _address_of(listeners: list[socket.socket]) -> URL:
    host, port = listeners[0].getsockname()[:2]
    return URL.build(scheme="http", host=host, port=port)


def _announce(address: URL, has_page: bool) -> None:
    logs.announce(f"Listening on {address}")
    if has_page:
        # A browser cannot open 0.0.0.0, and an agent with no `auth` would refuse that name.
        local = address.with_host("localhost") if is_unspecified_host(address.host) else address
        logs.announce(f"The page is at {local / 'ui'}")


@asynccontextmanager
async def _serving(app: web.Application, listeners: list[socket.socket]) -> AsyncIterator[None]:
    runner, alarm = web.AppRunner(app, access_log=None), OpenFileAlarm()
    loop = asyncio.get_running_loop()

    def accept() -> asyncio.Protocol:
        # A burst of callers can take the last file, and leave again, between two timed checks.
        alarm.check()
        assert runner.server is not None
        return runner.server()

    async def check_each_second() -> None:
        # Once handlers hold the last file, no caller gets as far as `accept`.
        while True:
            await asyncio.sleep(1)
            alarm.check()

    async with AsyncExitStack() as stack:
        stack.push(lambda kind, *_: begin_exit(has_failed=kind is not None))
        stack.push_async_callback(runner.cleanup)
        await runner.setup()
        for listener in listeners:
            server = await loop.create_server(accept, sock=listener, backlog=BACKLOG)
            stack.callback(server.close)
        stack.callback(asyncio.create_task(check_each_second()).cancel)
        yield


async def serve_alone(app: web.Application, host: str, port: int, announce: Announce) -> None:
    stopping, listeners = _stop_signal(), await _bind(host, port)
    async with _serving(app, listeners):
        announce(_address_of(listeners))
        await stopping.wait()


async def _serve_by_workers(count: int, host: str, port: int, announce: Announce) -> None:
    stopping, listeners = _stop_signal(), await _bind(host, port)
    await supervise(count, listeners, stopping, partial(announce, _address_of(listeners)))


async def _serve_reloading(count: int, host: str, port: int, announce: Announce) -> None:
    async def serve(outdated: asyncio.Event) -> None:
        nonlocal port
        listeners = await _bind(host, port)
        # A free port, once picked, is kept.
        port = listeners[0].getsockname()[1]
        await supervise(count, listeners, outdated, partial(announce, _address_of(listeners)))

    await keep_fresh(serve, _stop_signal())


async def _serve_as_worker(app: web.Application, worker: Worker) -> None:
    stopping = _stop_signal()
    async with AsyncExitStack() as stack:
        with worker.starting():
            await stack.enter_async_context(_serving(app, worker.listeners))
        worker.report_ready()
        await stopping.wait()
