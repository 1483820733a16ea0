"""Guards the three files of an open SQLite database: itself, its WAL, and the WAL's index (-shm).

Any code in the process that reads one of them, such as a handler that searches its folder, drops
SQLite's locks on it (sqlite.org/howtocorrupt.html, 2.2). Each of those locks has a stand-in here:

- The locks that say "in use" are held a second time. Without them, another process would empty
  the index as it opens the database, and delete the WAL as it closes it.
- Writers take turns under a lock of our own. A checkpoint runs inside a commit, and so inside its
  turn. That also rules out the WAL-reset bug of SQLite before 3.51.3, which needs one connection
  to write while another checkpoints (sqlite.org/wal.html, "The WAL-Reset Bug").
- A read is repeated if a checkpoint overtook it, which its lock would have prevented.

The offsets are those of sqlite.org/walformat.html and sqlite.org/fileformat2.html.
"""

import mmap
import os
import sqlite3
import struct
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from .file_locks import hold_shared, read_at, release_exclusive, try_exclusive

# Each is a start and a length.
_DATABASE_IN_USE = (2**30 + 2, 510)
_INDEX_IN_USE = (128, 1)
# Each is a length and an offset.
_DATABASE_HEADER = (100, 0)
_WAL_SALT = (8, 16)
# The index's mxFrame (the last committed frame), aSalt (which changes when the WAL starts over),
# nBackfill and nBackfillAttempted (the frames that checkpoints have copied, and set out to copy).
_PROGRESS = struct.Struct("=16xI12x8s56xI28xI")


class Loss(NamedTuple):
    """How the files on disk have parted from the ones that are open."""

    description: str
    # False if a checkpoint could write over a file that someone else has put there.
    may_checkpoint: bool


class _File(NamedTuple):
    path: str
    descriptor: int
    opened: os.stat_result

    def on_disk(self) -> os.stat_result | None:
        try:
            return os.stat(self.path)
        except FileNotFoundError, NotADirectoryError:
            return None


class DatabaseFiles:
    """One store's own descriptors, opened once its connections have the database in WAL mode."""

    def __init__(self, path: Path) -> None:
        # The state of the database file, and the checkpoint that left it so.
        self._checkpointed: tuple[object, object] = (None, None)
        with ExitStack() as stack:
            # SQLite puts the other two beside the target of a link.
            files = [_open(stack, f"{path.resolve()}{end}") for end in ("", "-wal", "-shm")]
            self._database, self._wal, index = self._files = files
            hold_shared(self._database.descriptor, *_DATABASE_IN_USE)
            hold_shared(index.descriptor, *_INDEX_IN_USE)
            self._index = stack.enter_context(
                mmap.mmap(index.descriptor, _PROGRESS.size, access=mmap.ACCESS_READ)
            )
            self._resources = stack.pop_all()
        _OPEN.add(self)

    def close(self) -> None:
        """Until this is called, no connection that closes will checkpoint or delete the WAL."""
        _OPEN.discard(self)
        self._resources.close()

    def try_turn(self) -> bool:
        # The WAL is the one file that SQLite never locks.
        return try_exclusive(self._wal.descriptor)

    def end_turn(self) -> None:
        release_exclusive(self._wal.descriptor)

    def read[T](self, query: Callable[..., T], *arguments: Any) -> T:
        """Runs a query again if the pages that it was reading may have been written over."""
        while True:
            before = self._index[:]
            try:
                answer = query(*arguments)
            except sqlite3.DatabaseError:
                if not self._was_overtaken(before):
                    raise
            else:
                if before == self._index[:] or not self._was_overtaken(before):
                    return answer

    def _was_overtaken(self, index_before: bytes) -> bool:
        frames, salt, _, attempted = _PROGRESS.unpack(index_before)
        _, salt_now, _, attempted_now = _PROGRESS.unpack_from(self._index)
        return bool(salt_now != salt or attempted_now > max(frames, attempted))

    def find_loss(self) -> Loss | None:
        """Whether a process that opened the path now would miss what has been committed here."""
        progress = _PROGRESS.unpack_from(self._index)
        found = [file.on_disk() for file in self._files]
        missing: list[_File] = []
        replaced: list[_File] = []
        for file, status in zip(self._files, found, strict=True):
            if status is None:
                missing.append(file)
            elif not os.path.samestat(status, file.opened):
                # Any program that opens the database makes an empty WAL for one that is missing.
                is_blank = file is self._wal and not status.st_size
                (missing if is_blank else replaced).append(file)
        if missing or replaced:
            description = f"{(missing + replaced)[0].path} was deleted, moved or replaced"
            # Under another WAL or index, the database may have another writer.
            return Loss(description, all(file is self._database for file in replaced))
        assert found[0] is not None
        if overwritten := self._find_overwritten(progress, found[0].st_size):
            return Loss(f"{overwritten.path} was written over", may_checkpoint=False)
        return None

    def _find_overwritten(self, progress: tuple[Any, ...], size: int) -> _File | None:
        """`cp` keeps the identity of the file that it replaces, so only the content can tell."""
        wal_salt = read_at(self._wal.descriptor, *_WAL_SALT)
        state = size, read_at(self._database.descriptor, *_DATABASE_HEADER)
        if progress != _PROGRESS.unpack_from(self._index):
            # Another program is writing, so these readings are not of one moment.
            return None
        frames, salt, copied, attempted = progress
        if frames and wal_salt != salt:
            return self._wal
        # Only a checkpoint changes the database file, and none is under way if these agree.
        if copied == attempted:
            last_state, last_checkpoint = self._checkpointed
            if last_checkpoint == (salt, copied) and last_state != state:
                return self._database
            self._checkpointed = state, (salt, copied)
        return None


def _open(stack: ExitStack, path: str) -> _File:
    descriptor = stack.enter_context(open(path, "rb", buffering=0)).fileno()  # noqa: SIM115
    return _File(path, descriptor, os.fstat(descriptor))


_OPEN: set[DatabaseFiles] = set()


def _close_in_child() -> None:
    """A forked child shares the locks, and would hold a killed parent's turn for ever."""
    for files in list(_OPEN):
        files.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_in_child)
