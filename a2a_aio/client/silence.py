"""How long an agent may be silent before it is taken to be frozen."""

from time import monotonic

# For a call that an agent answers at once, such as a get or a cancel.
ANSWER_SECONDS = 30.0

# Three heartbeats, and a margin for the third to arrive.
_MISSED_HEARTBEATS = 3.5
# A busy machine delays a beat by about this much, however often they are due.
_SHORTEST_SECONDS = 1.0
_SHORTEST_INTERVAL_SECONDS = 0.01


def silence_allowed(heartbeat_seconds: float | None) -> float | None:
    """An agent that sends no heartbeats may be silent for as long as it likes."""
    return heartbeat_seconds and max(_MISSED_HEARTBEATS * heartbeat_seconds, _SHORTEST_SECONDS)


class HeartbeatRhythm:
    """Learns an interval that the agent has not stated, from two like gaps in a row."""

    __slots__ = ("_gap", "_last", "seconds")

    def __init__(self) -> None:
        self.seconds: float | None = None
        self._last = self._gap = 0.0

    def note_opening(self) -> None:
        self._last, self._gap = monotonic(), 0.0

    def note_heartbeat(self) -> None:
        now = monotonic()
        gap, before, self._last = now - self._last, self._gap, now
        if gap > _SHORTEST_INTERVAL_SECONDS and before / 2 < gap < before * 2:
            self.seconds = max(gap, before)
        self._gap = gap
