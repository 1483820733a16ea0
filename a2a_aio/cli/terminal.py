"""Standard input and output. Text from elsewhere cannot move the cursor or command a terminal."""

import io
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import msgspec

from ..protocol.errors import A2AError, UsageError

# Controls but for tab and newline; line and paragraph separators; bidi overrides and isolates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def _escaped(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def prepare_output() -> None:
    """A stream that is closed (`2>&-`) takes anything, and so does one with a narrow encoding."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115
        stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, stream)


def _write(text: str, file: TextIO) -> None:
    file.write(_UNSAFE.sub(_escaped, text.replace("\r", "")))
    file.flush()


def one_line(text: str) -> str:
    return " ".join(text.split())


def note(text: str) -> None:
    """One line on stderr."""
    _write(one_line(text) + "\n", sys.stderr)


def say(text: str) -> None:
    """A line on stdout."""
    _write(text + "\n", sys.stdout)


def say_json(value: Any, indent: int = -1) -> None:
    """Escaped as JSON escapes, so that it reads back the same. One line, without `indent`."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    # Another encoding may lack a character, and `\xe9` is not JSON.
    unsafe = _UNSAFE if sys.stdout.encoding.lower() == "utf-8" else re.compile(r"[^\n -~]")
    say(unsafe.sub(lambda match: json.dumps(match[0])[1:-1], text))


def describe(error: Exception) -> str:
    """An error as a sentence. Ours and the system's speak for themselves."""
    kind = "" if isinstance(error, A2AError | OSError) else f"{type(error).__name__}: "
    return one_line(f"{kind}{error}")


class Answer:
    """Text on stdout, which is left ending in a newline."""

    def __init__(self) -> None:
        self._is_mid_line = False

    def write(self, text: str) -> None:
        if text:
            _write(text, sys.stdout)
            self._is_mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._is_mid_line:
            self.write("\n")


@contextmanager
def text_stdin() -> Iterator[TextIO]:
    """Stdin as UTF-8, with no BOM and with any kind of line end read as a newline."""
    if not isinstance(sys.stdin, io.TextIOWrapper):
        raise UsageError("stdin is closed")
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    try:
        yield sys.stdin
    except UnicodeDecodeError as error:
        raise UsageError(f"stdin is not UTF-8 text: {error}") from error


def read_stdin() -> str:
    with text_stdin() as stdin:
        return stdin.read()
