"""Streams for Google ADK, which never joins the chunks of an artifact.

It takes an answer only from an update that has the whole artifact and is marked `lastChunk`.
Callers that do join chunks would read such an update as the text twice, so no one else gets it.
"""

from ..protocol.model import Event, Role, Task, TaskArtifactUpdateEvent
from ..protocol.wire import Wire
from .broadcast import Broadcast, Reader

_USER_INPUT_MARK = "is_user_input"


def reader_type(broadcast: Broadcast) -> type[Reader]:
    """It looks at the whole history, since ADK does not mark its answers to questions."""
    for message in broadcast.task.history:
        for part in message.parts:
            if part.metadata and _USER_INPUT_MARK in part.metadata and message.role is Role.USER:
                broadcast.sent_whole = broadcast.sent_whole or set()
                return _WholeArtifactReader
    return Reader


class _WholeArtifactReader(Reader):
    """Gives each artifact that came in chunks again, whole, just before the closing status."""

    __slots__ = ("_closed",)

    def __init__(self, wire: Wire, opening: list[Event], closed: Task | None = None) -> None:
        super().__init__(wire, opening, closed)
        self._closed = closed

    def take(self) -> bytes | None:
        events, broadcast = super().take(), self.broadcast
        task = broadcast.end if broadcast else self._closed
        if not (events and isinstance(task, Task)) or self.lag_bytes:
            return events
        whole: list[Event] = [
            TaskArtifactUpdateEvent(
                task_id=task.id, context_id=task.context_id, artifact=artifact, last_chunk=True
            )
            for artifact in task.output
            if not (broadcast and artifact.artifact_id in (broadcast.sent_whole or ()))
        ]
        if not whole:
            return events
        earlier, closing = self.wire.split_last(events)
        pieces = earlier, self.wire.encode_events(whole), closing
        return self.wire.separator.join(filter(None, pieces))
