"""Locks that belong to one open file, and so outlast the closing of any other.

SQLite's own locks on Unix belong to the process, which loses them all when it closes any
descriptor of the same file. Each of these ends when its file is closed or its process dies.
"""

import errno
import os
import struct
import sys

if sys.platform == "win32":
    import msvcrt

    # Windows refuses reads of locked bytes, so this one lies far past the end of the file.
    _EXCLUSIVE_BYTE = 2**40

    def hold_shared(descriptor: int, start: int, length: int) -> None:
        """SQLite's locks on Windows belong to the open file already."""

    def try_exclusive(descriptor: int) -> bool:
        os.lseek(descriptor, _EXCLUSIVE_BYTE, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def release_exclusive(descriptor: int) -> None:
        os.lseek(descriptor, _EXCLUSIVE_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    def read_at(descriptor: int, length: int, offset: int) -> bytes:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)

else:
    import fcntl

    # Python names this only if it was built with recent headers.
    _F_OFD_SETLK = {"linux": 37, "darwin": 90}.get(sys.platform)

    def hold_shared(descriptor: int, start: int, length: int) -> None:
        """Keeps POSIX write locks, this process's too, off these bytes, where the system can."""
        if _F_OFD_SETLK is None:
            return
        if sys.platform == "darwin":
            request = struct.pack("qqihh", start, length, 0, fcntl.F_RDLCK, os.SEEK_SET)
        else:
            request = struct.pack("hhqqi0q", fcntl.F_RDLCK, os.SEEK_SET, start, length, 0)
        try:
            fcntl.fcntl(descriptor, _F_OFD_SETLK, request)
        except OSError as error:
            # This is how a kernel that lacks such locks answers.
            if error.errno != errno.EINVAL:
                raise

    def try_exclusive(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release_exclusive(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    read_at = os.pread
