"""Whether this process is one of several workers, under `serve --workers` or gunicorn."""

import inspect
import os
import sys
from typing import NamedTuple


class Supervisor(NamedTuple):
    """The process that starts the workers, and replaces those that die."""

    pid: int
    worker_count: int
    is_gunicorn: bool = False


_declared: Supervisor | None = None


def declare_supervisor(supervisor: Supervisor) -> None:
    """For a worker of `serve`, before it imports the agent."""
    global _declared
    _declared = supervisor


def current_supervisor() -> Supervisor | None:
    """Ask it on the main thread, while the app is imported or started."""
    return _declared or _gunicorn()


def _gunicorn() -> Supervisor | None:
    """gunicorn tells an app nothing of its workers, but its arbiter is among the app's callers.

    The arbiter imports the app under `--preload`, and each worker is a fork of one of its calls.
    """
    if (module := sys.modules.get("gunicorn.arbiter")) is None:
        return None
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is vars(module):
            arbiter = frame.f_locals.get("self")
            if isinstance(arbiter, module.Arbiter):
                # It notes its process id only after it has preloaded the app.
                pid = getattr(arbiter, "pid", None) or os.getpid()
                return Supervisor(pid, arbiter.num_workers, is_gunicorn=True)
    return None
