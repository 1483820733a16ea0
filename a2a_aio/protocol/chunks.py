"""Runs of chunks that differ only in their text, written and read with no event built for each.

Within such a run, the package passes a chunk around as a bare `str`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from .model import Event, TaskArtifactUpdateEvent
from .wire import Wire, json_lines

# A quote inside a JSON string is escaped, so this finds nothing in an id or in the text itself.
_TEXT_VALUE = re.compile(rb'"text" *: *("(?:[^"\\]++|\\.)*+")')
_decode_text = msgspec.json.Decoder(str).decode


def appended_text(event: Event | None) -> str | None:
    """The text of an update that does nothing but add it to an artifact."""
    if type(event) is TaskArtifactUpdateEvent and event.append:
        parts = event.artifact.parts
        if len(parts) == 1 and not parts[0].metadata:
            return parts[0].text
    return None


def with_text(chunk: TaskArtifactUpdateEvent, text: str) -> TaskArtifactUpdateEvent:
    artifact = chunk.artifact
    return replace(chunk, artifact=replace(artifact, parts=[replace(artifact.parts[0], text=text)]))


def _around_text(json: bytes) -> tuple[bytes, bytes] | None:
    found = _TEXT_VALUE.search(json)
    return (json[: found.start(1)], json[found.end(1) :]) if found else None


class ChunkWriter:
    """Writes chunks like `first`, one to a line."""

    __slots__ = ("_after", "_before")

    def __init__(self, wire: Wire, first: TaskArtifactUpdateEvent) -> None:
        around = _around_text(wire.lines([first]))
        assert around is not None
        self._before, self._after = around

    def lines(self, texts: Iterable[str]) -> bytes:
        before, after = self._before, self._after
        return before + json_lines(texts).replace(b"\n", b"%b\n%b" % (after, before)) + after


class ChunkReader:
    """Reads one stream's events with `read`, of any server and version, and spots the runs.

    Two chunks whose JSON differs only in one string, and whose texts differ, prove that this
    string is the text. From then on it is all that needs reading.
    """

    __slots__ = ("_after", "_before", "_is_in_run", "_last_text", "_read")

    def __init__(self, read: Callable[[bytes], Event | None]) -> None:
        self._read = read
        # Of the last chunk that was read in full.
        self._before = self._after = b""
        self._last_text = ""
        self._is_in_run = False

    def read(self, json: bytes) -> Event | str | None:
        """A `str` is the text of a chunk that is otherwise the same as the last event."""
        before, after = self._before, self._after
        if self._is_in_run and json.startswith(before) and json.endswith(after):
            try:
                if text := _decode_text(json[len(before) : -len(after)]):
                    return text
            except ValueError:
                pass
        self._is_in_run = False
        event = self._read(json)
        if (sample := appended_text(event)) and (around := _around_text(json)):
            self._is_in_run = around == (before, after) and sample != self._last_text
            (self._before, self._after), self._last_text = around, sample
        return event
