"""The limit on a process's open files, of which each connection takes one."""

import errno
import logging
import os
import sys
from contextlib import suppress
from math import inf
from time import monotonic

logger = logging.getLogger("a2a_aio.server")

# Enough for any load that one machine's ports allow, and within what macOS takes.
_OPEN_FILES = (1_048_576, 61_440, 24_576, 10_240)
_SECONDS_BETWEEN_WARNINGS = 60


def raise_open_file_limit() -> int | None:
    """The limit that now holds, here and in children. None where there is none."""
    if sys.platform == "win32":
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return None
    for wanted in _OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if allowed > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
                return allowed
    return soft


class OpenFileAlarm:
    """Says when no file is left, since uvloop then hangs up on new callers and reports nothing."""

    def __init__(self) -> None:
        self._quiet_until = -inf

    def check(self) -> None:
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE) and monotonic() >= self._quiet_until:
                self._quiet_until = monotonic() + _SECONDS_BETWEEN_WARNINGS
                logger.error(
                    "Process %d has reached the limit on open files, so new callers are dropped; "
                    "raise it with `ulimit -n` or systemd's LimitNOFILE, or add workers",
                    os.getpid(),
                )
