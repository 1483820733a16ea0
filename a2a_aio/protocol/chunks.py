"""Runs of chunks that differ only in their text, written and read with no event built for each.

The server holds such a run as `TextChunks`, and a reader gives each chunk as a `TextDelta`.
"""

from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from .model import Artifact, Event, Part, TaskArtifactUpdateEvent
from .sse import SSEParser
from .wire import around_text

_FRAME = b"data: %b\n\n"
_decode_text = msgspec.json.Decoder(str).decode


class TextChunks(msgspec.Struct, gc=False):
    """Chunks of plain text that follow each other, and that are all appended to one artifact."""

    artifact_id: str
    texts: list[str]

    def joined(self) -> TaskArtifactUpdateEvent:
        """As one update, which lacks its task's ids."""
        artifact = Artifact(artifact_id=self.artifact_id, parts=[Part("".join(self.texts))])
        return TaskArtifactUpdateEvent(artifact=artifact, append=True)


class TextDelta(msgspec.Struct, gc=False):
    """A chunk that is `model` with another text. All the chunks of a run share one model."""

    model: TaskArtifactUpdateEvent
    text: str

    def update(self) -> TaskArtifactUpdateEvent:
        return with_text(self.model, self.text)


def appended_text(update: TaskArtifactUpdateEvent) -> str | None:
    """The text of an update that does nothing but add it to an artifact."""
    parts = update.artifact.parts
    return parts[0].text if update.append and len(parts) == 1 and not parts[0].metadata else None


def _only_text(event: Event | None) -> str | None:
    """Chunks with metadata make no run, since they would all share one dict."""
    if type(event) is TaskArtifactUpdateEvent and not (event.metadata or event.artifact.metadata):
        return appended_text(event)
    return None


def with_text(chunk: TaskArtifactUpdateEvent, text: str) -> TaskArtifactUpdateEvent:
    artifact = chunk.artifact
    return replace(chunk, artifact=replace(artifact, parts=[replace(artifact.parts[0], text=text)]))


class ChunkReader:
    """Reads one stream's events with `read`, of any server and version, and spots the runs.

    Two chunks whose JSON differs only in one string, and whose texts differ, prove that this
    string is the text. From then on it is all that needs reading.
    """

    __slots__ = ("_after", "_before", "_last_text", "_model", "_parser", "_read")

    def __init__(
        self, read: Callable[[bytes], Event | None], max_event_bytes: int = 256 * 2**20
    ) -> None:
        self._read = read
        self._parser = SSEParser(max_event_bytes)
        # The last chunk that was read in full, as a server-sent event, on each side of its text.
        self._before = self._after = b""
        self._last_text = ""
        # That chunk, if it has proved a run.
        self._model: TaskArtifactUpdateEvent | None = None

    def feed(self, data: bytes) -> Iterable[Event | TextDelta | None]:
        """Takes the stream's bytes. It is lazy, so an error waits for the events before it.

        None stands for what servers put between events, such as a ping.
        """
        # Paced chunks come one at a time, and need no parser to tell them apart.
        if self._parser.is_between_events and (delta := self._as_delta(data)) is not None:
            return (delta,)
        if events := self._parser.feed(data):
            return map(self.read, events)
        # A line that begins with a colon is a comment.
        return (None,) if data.startswith(b":") else ()

    def _as_delta(self, frame: bytes) -> TextDelta | None:
        before, after = self._before, self._after
        if self._model is not None and frame.startswith(before) and frame.endswith(after):
            try:
                return TextDelta(self._model, _decode_text(frame[len(before) : -len(after)]))
            except ValueError:
                pass
        return None

    def read(self, json: bytes) -> Event | TextDelta | None:
        """Takes the data of one event."""
        if (delta := self._as_delta(_FRAME % json)) is not None:
            return delta
        event, self._model = self._read(json), None
        if (sample := _only_text(event)) and (around := around_text(_FRAME % json)):
            if around == (self._before, self._after) and sample != self._last_text:
                assert type(event) is TaskArtifactUpdateEvent
                self._model = event
            (self._before, self._after), self._last_text = around, sample
        return event
