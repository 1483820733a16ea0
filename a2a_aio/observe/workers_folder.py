"""The temporary folder in which the workers of one supervisor keep their metrics.

Each process that uses the folder holds a shared lock on it, which the kernel drops however the
process ends. So whoever can lock it exclusively knows that it is unused, and may remove it.
"""

import atexit
import fcntl
import os
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from .._util.supervisor import Supervisor
from ..protocol.errors import UsageError


class WorkersFolder:
    """Is made when it is first entered, and removed when the server ends."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.path = _path_of(supervisor.pid)
        self._supervisor = supervisor
        self._descriptor: int | None = None
        atexit.register(self._leave)
        os.register_at_fork(after_in_child=self._close)

    def enter(self) -> None:
        while self._descriptor is None:
            _remove_abandoned()
            self.path.mkdir(mode=0o700, exist_ok=True)
            # The last worker to leave may remove the folder at any point before it is locked.
            with suppress(FileNotFoundError):
                descriptor = _open_own(self.path)
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                if self.path.exists() and os.path.samestat(os.fstat(descriptor), self.path.stat()):
                    self._descriptor = descriptor
                else:
                    os.close(descriptor)

    def _close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _leave(self) -> None:
        self._close()
        # The parent of `serve` removes the folder itself, so counts outlast all of its workers.
        if self._supervisor.is_gunicorn or os.getppid() != self._supervisor.pid:
            remove_if_unused(self._supervisor.pid)


def remove_if_unused(supervisor_pid: int) -> None:
    with suppress(OSError, UsageError):
        descriptor = _open_own(path := _path_of(supervisor_pid))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path)
        finally:
            os.close(descriptor)


def _remove_abandoned() -> None:
    """Clears up after servers whose processes were all killed at once."""
    for path in Path(tempfile.gettempdir()).glob(f"{_prefix()}*"):
        if (pid := path.name.removeprefix(_prefix())).isdecimal() and not _is_running(int(pid)):
            remove_if_unused(int(pid))


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True


def _prefix() -> str:
    # Containers that share a temporary folder have the same process ids, but not the same name.
    return f"a2a-aio-metrics-{socket.gethostname()}-{os.geteuid()}-"


def _path_of(supervisor_pid: int) -> Path:
    return Path(tempfile.gettempdir(), f"{_prefix()}{supervisor_pid}")


def _open_own(path: Path) -> int:
    """The name can be guessed, so a link or another user's folder is never used."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if os.fstat(descriptor).st_uid != os.geteuid():
        os.close(descriptor)
        raise UsageError(f"{path} belongs to another user; set TMPDIR to a folder of your own")
    return descriptor
