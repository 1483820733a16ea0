"""Writes text from elsewhere so that it cannot move the cursor or command a terminal."""

from __future__ import annotations

import sys
from typing import TextIO

from ..protocol.errors import UsageError

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0))
_ESCAPES = {code: f"\\x{code:02x}" for code in _CONTROLS if chr(code) not in "\t\n"}
_ESCAPES[ord("\r")] = ""
_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in _CONTROLS}


def _write(text: str, file: TextIO) -> None:
    safe = text.translate(_ESCAPES).encode(file.encoding, "backslashreplace")
    file.write(safe.decode(file.encoding))
    file.flush()


def note(text: str) -> None:
    """One line on stderr."""
    _write(" ".join(text.split()) + "\n", sys.stderr)


class Answer:
    """Text on stdout, which is left ending in a newline."""

    def __init__(self) -> None:
        self._is_mid_line = False

    def write(self, text: str) -> None:
        if text:
            _write(text, sys.stdout)
            self._is_mid_line = not text.endswith("\n")

    def write_json(self, compact: str) -> None:
        """As a line that is still JSON, which has no `\\x` escapes."""
        self.write(compact.translate(_JSON_ESCAPES) + "\n")

    def end_line(self) -> None:
        if self._is_mid_line:
            self.write("\n")


def read_stdin() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"stdin is not UTF-8 text: {error}") from error
