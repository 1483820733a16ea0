"""`serve --workers`: a parent that holds the port, and workers that accept from it.

A worker is the same command run afresh, since a fork would copy the threads and connections of
whatever the agent imports. It has a line to its parent, on which it says whether it has started,
and which closes when the parent dies.
"""

import asyncio
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from ..protocol.errors import UsageError
from .terminal import describe, note

# It needs POSIX, and `serve` imports this module on Windows too.
lazy from ..observe.workers_folder import remove_if_unused

# The descriptors that a worker inherits: its line, then the listening sockets.
_DESCRIPTORS = "A2A_WORKER_DESCRIPTORS"
_READY = b"\n"
# So that a worker which starts well and soon dies cannot keep a core busy.
_SHORTEST_LIFE_SECONDS = 1.0
# How long a worker whose parent has died may take to stop.
_ORPHAN_SECONDS = 30.0


class StartError(UsageError):
    """A worker ended before it was ready."""


class Worker:
    """This process, as one of several."""

    def __init__(self, descriptors: str) -> None:
        self._line, *self.listeners = (socket.socket(fileno=int(fd)) for fd in descriptors.split())
        for inherited in (self._line, *self.listeners):
            inherited.set_inheritable(False)
        # A thread, since a handler may be blocking the event loop.
        threading.Thread(target=self._end_with_parent, daemon=True).start()

    @classmethod
    def current(cls) -> Worker | None:
        descriptors = os.environ.pop(_DESCRIPTORS, None)
        return cls(descriptors) if descriptors else None

    def _end_with_parent(self) -> None:
        with suppress(OSError):
            self._line.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_ORPHAN_SECONDS)
        os._exit(1)

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Leaves an error to the parent, which prints it once for all workers."""
        try:
            yield
        except Exception as error:
            reason = describe(error)[:4000]
            self._line.sendall(f"{reason}\n".encode(errors="backslashreplace"))
            raise SystemExit(1) from error

    def report_ready(self) -> None:
        self._line.sendall(_READY)


async def supervise(
    count: int, listeners: list[socket.socket], stopping: asyncio.Event, on_up: Callable[[], None]
) -> None:
    """Keeps `count` workers running until `stopping` is set, or one of them cannot start."""
    starting, shares = set(range(count)), _share_out(listeners, count)

    async def keep(place: int) -> None:
        def on_ready() -> None:
            if starting == {place}:
                on_up()
            starting.discard(place)

        while not stopping.is_set():
            began = time.monotonic()
            await _run_worker(shares[place], stopping, on_ready)
            await asyncio.sleep(max(0, began + _SHORTEST_LIFE_SECONDS - time.monotonic()))

    keepers = [asyncio.create_task(keep(place)) for place in range(count)]
    stop = asyncio.create_task(stopping.wait())
    await asyncio.wait([stop, *keepers], return_when=asyncio.FIRST_COMPLETED)
    stopping.set()
    for keeper in keepers:
        keeper.cancel()
    # While any process holds the port, new callers would wait there and not be refused.
    for listener in chain(listeners, *shares):
        listener.close()
    outcomes = await asyncio.gather(*keepers, return_exceptions=True)
    remove_if_unused(os.getpid())
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


def _share_out(listeners: list[socket.socket], count: int) -> list[list[socket.socket]]:
    """Each worker's sockets. From a shared one, a single worker may take a whole burst of callers.

    Only Linux deals callers out among the sockets of one port.
    """
    if sys.platform != "linux":
        return [listeners] * count
    return [
        [
            socket.create_server(it.getsockname(), family=it.family, reuse_port=True)
            for it in listeners
        ]
        for _ in range(count)
    ]


async def _run_worker(
    listeners: list[socket.socket], stopping: asyncio.Event, on_ready: Callable[[], None]
) -> None:
    """One worker's life. Cancelling this stops the worker, and waits for it."""
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=ours)
    descriptors = [shared.fileno() for shared in (theirs, *listeners)]
    with theirs:
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *sys.orig_argv[1:],
            env=os.environ | {_DESCRIPTORS: " ".join(map(str, descriptors))},
            pass_fds=descriptors,
            # Ctrl-C is for the parent alone: it would break off a worker's imports.
            start_new_session=True,
        )
    try:
        if (report := await reader.readline()) != _READY:
            reason = report.decode() or f"it {_ending(await process.wait())}"
            raise StartError(f"a worker cannot start: {reason}")
        on_ready()
        ending = _ending(await process.wait())
        if not stopping.is_set():
            note(f"Worker {process.pid} {ending}; starting another")
    except StartError:
        # It has nothing to finish, and may be kept alive by a thread of its own.
        with suppress(ProcessLookupError):
            process.kill()
        raise
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
        writer.close()


def _ending(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
