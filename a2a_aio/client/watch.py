"""The timers on a stream's connection: its deadline, and how long the agent may be silent."""

import asyncio
from math import inf

from .._util.clock import Clock
from .._util.countdown import Countdown
from ..protocol.chunks import TextDelta
from ..protocol.errors import A2AError
from ..protocol.identity import OurServer
from ..protocol.model import Message, TaskArtifactUpdateEvent
from .answers import is_heartbeat
from .deadline import Deadline
from .reconciler import REPLYING, Reconciler
from .silence import HeartbeatRhythm, silence_allowed
from .transports.base import Arrival, EventSource, SilenceError

# A stream should end after its one message (3.1.2). Some send more, and a few stay open.
_NEXT_MESSAGE_SECONDS = 3.0
# Not infinity, which says that the stream is not waiting.
_NO_LIMIT = 1e12


class NoMoreMessages(A2AError):
    """Ends a stream that stays open after a reply which looks whole."""


class ConnectionWatch:
    """Aborts a connection when its time is up. One stream's connections share one, in turn.

    The stream sets `silence` to what is `allowed` before each wait for the agent, and to infinity
    after it, so that a slow reader is not taken for a silent agent.
    """

    __slots__ = (
        "_alarm",
        "_clock",
        "_next_message",
        "_rhythm",
        "_source",
        "_stated",
        "allowed",
        "silence",
    )

    _source: EventSource

    def __init__(self, clock: Clock) -> None:
        self.silence, self.allowed = Countdown(), _NO_LIMIT
        self._clock = clock
        self._rhythm = HeartbeatRhythm()
        self._stated: float | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._next_message: Countdown | None = None

    def silence_seconds(self, server: OurServer | None) -> float | None:
        self._stated = server.heartbeat_seconds if server else None
        return silence_allowed(self._stated or self._rhythm.seconds)

    def begin(self, source: EventSource, server: OurServer | None, deadline: Deadline) -> None:
        self._source, self._alarm = source, deadline.alarm(source.abort)
        self._rhythm.note_opening()
        self._allow(self.silence_seconds(server))

    def _allow(self, seconds: float | None) -> None:
        source, self.allowed = self._source, seconds or _NO_LIMIT
        if seconds:
            self.silence.start(inf, lambda: source.abort(SilenceError.after(seconds)))

    def note(self, arrival: Arrival | None, reconciler: Reconciler) -> None:
        """Comes before the reconciler takes it. None is a ping."""
        if self._stated or isinstance(arrival, TaskArtifactUpdateEvent | TextDelta):
            return
        if isinstance(arrival, Message):
            if self._next_message is None:
                self._next_message = Countdown()
                self._wait_for_next_message(reconciler)
        elif arrival is None or is_heartbeat(arrival):
            self._rhythm.note_heartbeat()
            self._allow(silence_allowed(self._rhythm.seconds))

    def _wait_for_next_message(self, reconciler: Reconciler) -> None:
        def give_up() -> None:
            if reconciler.state is not REPLYING or reconciler.expects_more_messages:
                return
            if self.silence.seconds_left == inf:
                self._wait_for_next_message(reconciler)
            else:
                self._source.abort(NoMoreMessages())

        if self._next_message:
            self._next_message.start(self._clock.real(_NEXT_MESSAGE_SECONDS), give_up)

    def end(self) -> None:
        self.silence.stop()
        if self._alarm:
            self._alarm.cancel()
        if self._next_message:
            self._next_message.stop()
        self._alarm = self._next_message = None
