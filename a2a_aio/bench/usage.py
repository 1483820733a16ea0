"""The CPU time and memory of a server on this machine, with its child processes."""

import os
import sys
import time
from contextlib import suppress

import psutil

from ..protocol.errors import UsageError


def cpu_seconds(pid: int) -> float:
    """User and system time, over all threads."""
    if sys.platform == "linux":
        # What clock_getcpuclockid(3) returns. It counts nanoseconds, where /proc counts 10 ms.
        return time.clock_gettime(~pid << 3 | 2)
    return sum(psutil.Process(pid).cpu_times()[:2])


class Usage:
    """What the server has used since this was made, as of the latest `sample`."""

    def __init__(self, pid: int) -> None:
        self._cpu: dict[int, float] = {}
        self.memory_peak = 0
        try:
            self._root = psutil.Process(pid)
            self._root.memory_info()
        except (psutil.Error, OverflowError) as error:
            raise UsageError(f"cannot measure process {pid}: {error}") from error
        self.sample()
        self.memory_before = self.memory_peak
        self._cpu_before = sum(self._cpu.values())

    @property
    def cpu_seconds(self) -> float:
        return sum(self._cpu.values()) - self._cpu_before

    def sample(self) -> None:
        memory = 0
        # A process that has ended keeps its last reading.
        with suppress(psutil.Error):
            for process in (self._root, *self._root.children(recursive=True)):
                with suppress(psutil.Error, OSError):
                    # The server may be what started this command.
                    if os.getpid() not in (process.pid, process.ppid()):
                        self._cpu[process.pid] = cpu_seconds(process.pid)
                        memory += process.memory_info().rss
        self.memory_peak = max(self.memory_peak, memory)
