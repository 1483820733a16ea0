"""What a stream yields."""

from __future__ import annotations

from ..protocol.chunks import with_text
from ..protocol.lifecycle import TaskState
from ..protocol.model import Event, TaskArtifactUpdateEvent


class StreamEvent:
    """`text` is new answer text, `progress` a working update's, `event` what the agent sent."""

    __slots__ = ("_chunk_text", "_event", "progress", "state", "text")

    def __init__(
        self,
        event: Event,
        state: TaskState,
        text: str = "",
        progress: str = "",
        chunk_text: str = "",
    ) -> None:
        self.state = state
        self.text = text
        self.progress = progress
        # With a `chunk_text`, this is an earlier chunk of the same run.
        self._event = event
        self._chunk_text = chunk_text

    @property
    def event(self) -> Event:
        if self._chunk_text and isinstance(self._event, TaskArtifactUpdateEvent):
            return with_text(self._event, self._chunk_text)
        return self._event

    def __repr__(self) -> str:
        return (
            f"StreamEvent(event={self.event!r}, state={self.state!r}, text={self.text!r}, "
            f"progress={self.progress!r})"
        )
