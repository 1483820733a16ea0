"""Copies a store that is in use. `cp` would miss whatever is still in its WAL."""

import errno
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from .files import DatabaseFiles


def back_up(source: Path, target: Path, files: DatabaseFiles) -> None:
    """The copy takes its name only once it is whole, and never that of another file."""
    # A -wal left over from an older file of that name would be applied to the copy.
    if any(os.path.lexists(f"{target}{suffix}") for suffix in ("", "-wal")):
        raise FileExistsError(errno.EEXIST, "it exists already")
    with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as folder:
        (draft := Path(folder, "copy.db")).touch(0o600)
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(draft)) as copy:
            # In one step, which is one moment of the store and keeps no writer waiting.
            files.read(live.backup, copy)
            copy.execute("PRAGMA journal_mode = DELETE").fetchall()
        draft.rename(target)
