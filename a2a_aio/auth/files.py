"""Reads the files that users name in their settings."""

import os
from pathlib import Path

from ..protocol.errors import UsageError


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror}") from error
