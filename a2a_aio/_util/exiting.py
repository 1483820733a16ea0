"""Lets a process exit although a handler would not stop.

This is the one module that uses private parts of asyncio, threading and atexit. Python waits at
exit for every task and every executor's thread, and has no public way to be excused from either.
"""

import asyncio
import atexit
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Collection
from functools import cache
from typing import Any

logger = logging.getLogger("a2a_aio.server")

_EXIT_SECONDS = 3.0
# As asyncio and uvloop name the threads of a loop's default executor.
_EXECUTOR_THREADS = ("asyncio_", "uvloop_")

_is_exiting = threading.Event()
# A host program's own status cannot be known, so an exit that is forced on it counts as a failure.
_has_succeeded = threading.Event()
_abandoned: list[asyncio.Task[Any]] = []
# The ids of the tasks whose handlers a shutdown cancelled. One of them may have left a thread.
_interrupted: deque[str] = deque(maxlen=20)


def leave_behind(handlers: Collection[asyncio.Task[Any]], interrupted: Collection[str]) -> None:
    """Takes the handlers that are still running at shutdown, and the ids of all that it stopped."""
    for task in handlers:
        # Runners cancel each task that they can see, and wait for it without a limit.
        asyncio._unregister_task(task)
    _abandoned.extend(handlers)
    _interrupted.extend(interrupted)
    if handlers or interrupted:
        _start_guard()


def begin_exit(has_failed: bool) -> None:
    """For a program that knows that it is exiting, before its runner waits for any thread."""
    if not has_failed:
        _has_succeeded.set()
    _start_guard()
    _is_exiting.set()


@cache
def _start_guard() -> None:
    threading.Thread(target=_guard, args=(_abandoned,), name="a2a-exit", daemon=True).start()
    # Unlike `atexit`, this comes before Python waits for the threads.
    threading._register_atexit(_is_exiting.set)  # type: ignore[attr-defined]


def _guard(abandoned: object) -> None:
    """Forces the exit if an executor's thread holds it up.

    It takes `abandoned` only to keep those handlers from being freed at exit, which would throw
    `GeneratorExit` into each. Python never frees what a daemon thread holds.
    """
    _is_exiting.wait()
    while True:
        time.sleep(_EXIT_SECONDS)
        frames = sys._current_frames()
        busy = [it.ident for it in threading.enumerate() if it.name.startswith(_EXECUTOR_THREADS)]
        if stuck := [frames[ident] for ident in busy if ident in frames]:
            logger.error(
                "Exiting without the threads that are still busy at %s. The tasks that were "
                "running at shutdown: %s",
                ", ".join(f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in stuck),
                ", ".join(_interrupted) or "none",
            )
            atexit._run_exitfuncs()
            sys.stdout.flush()
            os._exit(0 if _has_succeeded.is_set() else 1)
