"""What a stream yields."""

import msgspec

from ..protocol.chunks import TextDelta
from ..protocol.lifecycle import TaskState
from ..protocol.model import Event


class StreamEvent(msgspec.Struct, eq=False, gc=False):
    """`text` is new answer text, `progress` a working update's, `event` what the agent sent.

    `rewrites` says that text which was shown has been withdrawn: show `stream.text` in its place.
    """

    _arrival: Event | TextDelta
    state: TaskState
    text: str = ""
    progress: str = ""
    rewrites: bool = False

    @property
    def event(self) -> Event:
        arrival = self._arrival
        return arrival.update() if isinstance(arrival, TextDelta) else arrival

    def __repr__(self) -> str:
        return (
            f"StreamEvent(event={self.event!r}, state={self.state!r}, text={self.text!r}, "
            f"progress={self.progress!r}, rewrites={self.rewrites!r})"
        )
