"""A stream whose consumer asks for events, where a socket has them written to it."""

import asyncio
from collections.abc import Callable
from time import monotonic

from ..engine.broadcast import Reader
from ..engine.limits import Limits
from ..protocol.errors import InternalError
from .heartbeat import OpenResponse, beat_event


class Puller(OpenResponse):
    """The consumer sets `taken` as it passes each event on, to show that it is not stuck.

    A paused task has no heartbeat event. With `has_empty_beats`, empty bytes stand for one.
    """

    def __init__(
        self,
        reader: Reader,
        interval: float | None,
        limits: Limits,
        *,
        is_gone: Callable[[], bool] = lambda: False,
        has_empty_beats: bool = False,
    ) -> None:
        super().__init__(interval)
        self.problem: InternalError | None = None
        self.taken = self._opened = monotonic()
        self._reader = reader
        self._limits = limits
        self._is_gone = is_gone
        self._has_empty_beats = has_empty_beats
        self._beat: bytes | None = None
        self._stirred = asyncio.Event()
        reader.wake = self.stir

    def stir(self) -> None:
        """Called whenever there may be more to take."""
        self._stirred.set()

    @property
    def has_ended(self) -> bool:
        """Whether nothing follows what `take` still has."""
        return self.problem is not None or self._reader.has_ended

    def take(self) -> bytes | None:
        """The next events as the reader's wire encodes them, or None if there are none yet."""
        events = None if self.problem else self._reader.take()
        if events is None and not self.has_ended:
            events = self._beat
        self._beat = None
        if events is not None:
            self.due = monotonic() + self.interval
        return events

    async def next(self) -> bytes | None:
        """Waits for the next events. None at the end."""
        while (events := self.take()) is None and not self.has_ended:
            self._stirred.clear()
            await self._stirred.wait()
        return events

    def beat(self) -> None:
        event = beat_event(self._reader, monotonic() - self._opened)
        self._beat = event or (b"" if self._has_empty_beats else None)
        self.stir()

    def check(self, now: float) -> None:
        lag, limits = self._reader.lag_bytes, self._limits
        if not lag:
            self.taken = max(now, self.taken)
        is_stuck = now - self.taken > limits.reader_stall_seconds
        if self._is_gone() or is_stuck or lag > limits.max_reader_lag_bytes:
            self.cut()

    def cut(self) -> None:
        self.problem = InternalError("the stream's reader fell behind; subscribe again")
        self._reader.close()
        self.stir()
