"""Writes a reader's events to a gRPC call."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any

from ...engine.broadcast import Dispatcher, Reader
from ...engine.limits import Limits
from ...protocol.protobuf.events import messages_in
from ...protocol.sizes import SLOWEST_BYTES_A_SECOND
from ..puller import Puller


class StreamWriter(Puller):
    """The broadcast writes through it directly, as it does to a socket, and no task is woken.

    gRPC takes one write at a time, as a coroutine. Here that is run by hand: it is begun for one
    event, and finished at the next, by when it is nearly always over.

    Writes are begun after the dispatcher's flush, when every task has encoded its events. That
    costs a fifth less than encoding and writing for one task after another.
    """

    def __init__(
        self,
        context: Any,
        reader: Reader,
        dispatcher: Dispatcher,
        interval: float | None,
        limits: Limits,
        has_empty_beats: bool,
    ) -> None:
        super().__init__(reader, interval, limits, has_empty_beats=has_empty_beats)
        self._context = context
        self._after_flush = dispatcher.after_flush
        self._messages: deque[bytes | ValueError] = deque()
        self._message = b""
        # The write that is under way, and what it waits for.
        self._write: Coroutine[Any, None, None] | None = None
        self._awaited: asyncio.Future[None] | None = None
        # While the dispatcher or that write has yet to call back, `stir` leaves the work to them.
        self._has_callback = False
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Returns at the stream's end. Raises if a write fails or an event cannot be carried."""
        try:
            self.stir()
            await self._ended
        finally:
            if self._awaited:
                self._awaited.add_done_callback(self._finish_last_write)

    def _finish_last_write(self, _: object) -> None:
        """gRPC frees a write only as its coroutine ends. No one is left to hear of a failure."""
        if self._write:
            with suppress(Exception, asyncio.CancelledError):
                self._step(self._write)

    def stir(self) -> None:
        if self._has_callback or self._ended.done():
            return
        try:
            if self._finish_write() and self._take_next():
                self._has_callback = True
                self._after_flush(self._begin_write)
        except Exception as error:
            self._ended.set_exception(error)

    def _finish_write(self) -> bool:
        """False if it is still under way, and will stir this writer when it is over."""
        while self._write and self._awaited:
            if not self._awaited.done():
                self._has_callback = True
                self._awaited.add_done_callback(self._resume)
                return False
            self._step(self._write)
        return True

    def _resume(self, _: object) -> None:
        self._has_callback = False
        self.stir()

    def _take_next(self) -> bool:
        """False if there is no next event."""
        if not self._messages or self.problem:
            if (frames := self.take()) is None:
                if self.has_ended:
                    self._ended.set_result(None)
                return False
            # An empty heartbeat is an empty message.
            self._messages.extend(messages_in(frames) or [frames])
        if isinstance(message := self._messages.popleft(), ValueError):
            raise message
        self._message = message
        self.taken = monotonic() + len(self._message) / SLOWEST_BYTES_A_SECOND
        return True

    def _begin_write(self) -> None:
        message, self._message, self._has_callback = self._message, b"", False
        if self._ended.done():
            return
        try:
            self._step(self._context.write(message))
        except Exception as error:
            self._ended.set_exception(error)
        if self._messages or self._reader.lag_bytes or self.has_ended:
            self.stir()

    def _step(self, write: Coroutine[Any, None, None]) -> None:
        self._write = None
        try:
            self._awaited, self._write = write.send(None), write
        except StopIteration:
            self._awaited = None
