"""Notices when a durable handler has nothing to do but wait, and lets its task go meanwhile."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

import msgspec

from .._util.clock import Clock
from ..protocol.model import Message
from ..stores.checkpoints import Checkpoint

# A handler gets this long to begin another step, before it is taken to be only waiting.
_SETTLE_SECONDS = 0.01
# A wait that ends sooner than this is not worth a rerun.
_SHORT_SECONDS = 1.0


class Wait(msgspec.Struct, eq=False):
    opening: Checkpoint
    # For an `ask`.
    question: Message | None = None
    # Whether it can end in this run. A step that a shutdown has kept from starting cannot.
    may_end: bool = True


class Waits:
    """Owns the waits of one run, and counts its steps in flight. Only `Steps` calls it.

    `on_idle` is called when there are waits and no step in flight, and decides what comes next.
    """

    __slots__ = ("_clock", "_futures", "_on_idle", "_settling", "_streams", "in_flight")

    def __init__(self, clock: Clock, on_idle: Callable[[list[Wait]], None]) -> None:
        self.in_flight = 0
        self._clock = clock
        self._on_idle = on_idle
        self._futures: dict[Wait, asyncio.Future[None]] = {}
        # How many streaming steps each asyncio task is reading. They stand still while it waits.
        self._streams: dict[object, int] = {}
        self._settling: asyncio.TimerHandle | None = None

    def begin_stream(self) -> object:
        reader = asyncio.current_task()
        self._streams[reader] = self._streams.get(reader, 0) + 1
        self.in_flight += 1
        return reader

    def end_stream(self, reader: object) -> None:
        if others := self._streams.pop(reader) - 1:
            self._streams[reader] = others
        self.end_step()

    def end_step(self) -> None:
        self.in_flight -= 1
        if self._futures:
            self.reconsider()

    async def until_over(self, wait: Wait) -> None:
        """Returns when the wait is due, or `wake` has been called for it."""
        loop = asyncio.get_running_loop()
        self._futures[wait] = future = loop.create_future()
        timer, due = None, wait.opening.due
        if due and wait.may_end:
            timer = loop.call_later((due - self._clock.now()) / 1e6, _finish, future)
        standing_still = self._streams.get(asyncio.current_task(), 0)
        self.in_flight -= standing_still
        self.reconsider()
        try:
            await future
        finally:
            self.in_flight += standing_still
            del self._futures[wait]
            if timer:
                timer.cancel()
            if self._futures:
                self.reconsider()

    def wake(self, kind: str, name: str) -> None:
        for wait, future in self._futures.items():
            if wait.may_end and (wait.opening.kind, wait.opening.name) == (kind, name):
                _finish(future)

    def reconsider(self) -> None:
        if self._settling:
            self._settling.cancel()
        loop = asyncio.get_running_loop()
        self._settling = loop.call_later(_SETTLE_SECONDS, self._look)

    def _look(self) -> None:
        self._settling = None
        is_still = not any(future.done() for future in self._futures.values())
        if self._futures and is_still and self.in_flight <= 0:
            self._on_idle(list(self._futures))

    def is_short(self, due: int) -> bool:
        return bool(due) and due - self._clock.now() < _SHORT_SECONDS * 1e6

    def close(self) -> None:
        """The handler has ended. Any wait that is left is in a task that it did not await."""
        if self._settling:
            self._settling.cancel()
        for future in self._futures.values():
            future.cancel()


def _finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
