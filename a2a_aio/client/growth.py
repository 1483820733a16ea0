"""Compares two versions of an artifact by what they hold, however that was cut into parts."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from ..protocol.model import Artifact, Part, TaskArtifactUpdateEvent


def _contents(parts: list[Part]) -> list[Any]:
    """Each run of text as one string. A server may store a part without its name or metadata."""
    contents: list[Any] = []
    for is_text, run in groupby(parts, lambda part: part.text is not None):
        if not is_text:
            contents += [(part.raw, part.url, part.data) for part in run]
        elif text := "".join([part.text or "" for part in run]):
            contents.append(text)
    return contents


def _begins_with(whole: list[Any], start: list[Any]) -> bool:
    if not start or len(start) > len(whole):
        return not start
    last, same_place = start[-1], whole[len(start) - 1]
    if type(last) is str and type(same_place) is str:
        return same_place.startswith(last) and whole[: len(start) - 1] == start[:-1]
    return whole[: len(start)] == start


def _size(part: Part) -> int:
    return 1 if part.text is None else len(part.text)


def growth(known: Artifact, latest: Artifact) -> list[Part] | None:
    """The parts that turn `known` into `latest` when appended, or None if no parts do."""
    if not _begins_with(_contents(latest.parts), _contents(known.parts)):
        return None
    to_skip, rest = sum(map(_size, known.parts)), []
    for part in latest.parts:
        if to_skip < _size(part):
            rest.append(replace(part, text=(part.text or "")[to_skip:]) if to_skip else part)
        to_skip = max(to_skip - _size(part), 0)
    return rest


def may_repeat_end(known: Artifact, chunk: Artifact, chunks: int) -> bool:
    """Whether `chunk` is found among about the last so many chunks of `known`."""
    had, first = _contents(known.parts), next(iter(_contents(chunk.parts)), None)
    if type(first) is str:
        return any(type(it) is str and first in it[-chunks * len(first) :] for it in had[-chunks:])
    return first in had[-chunks * len(chunk.parts) :]


def part_by_part(update: TaskArtifactUpdateEvent) -> Iterator[TaskArtifactUpdateEvent]:
    """Updates with the same effect, each with one part, as a stream mostly has them."""
    parts = update.artifact.parts
    if len(parts) < 2:
        yield update
        return
    for position, part in enumerate(parts):
        yield replace(
            update,
            artifact=replace(update.artifact, parts=[part]),
            append=update.append or position > 0,
            last_chunk=update.last_chunk and position == len(parts) - 1,
        )
