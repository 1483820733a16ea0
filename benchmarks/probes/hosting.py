"""How a Python probe runs: on the socket that the benchmark hands it, and never for longer."""

import os
import socket
import sys
import threading

import uvloop
from aiohttp import web

BACKLOG = 4096
RPC_PATH = "/a2a"


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def take_listener() -> socket.socket:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    return socket.socket(fileno=int(sys.argv[-1]))


def take_port() -> int:
    """For gRPC, which cannot serve a socket that it has not opened itself."""
    with take_listener() as listener:
        return listener.getsockname()[1]


def serve_aiohttp(app: web.Application) -> None:
    web.run_app(
        app,
        sock=take_listener(),
        backlog=BACKLOG,
        access_log=None,
        print=None,
        loop=uvloop.new_event_loop(),
    )
