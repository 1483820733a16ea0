"""Writes a reader's events to a socket as server-sent events."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from aiohttp import HttpVersion11, web
from aiohttp.abc import AbstractStreamWriter
from aiohttp_sse import EventSourceResponse
from multidict import CIMultiDict

from ...engine.broadcast import Reader, Superseded
from ...engine.budget import Reservation
from ...engine.limits import Limits
from ...protocol.errors import A2AError
from ..heartbeat import beat_event
from .agent import HttpAgent
from .socket_response import SocketResponse

_NEWLINE = ord("\n")


class EventStream(EventSourceResponse):
    """aiohttp-sse's response without its ping task: the app's heartbeat serves every stream."""

    _writer: AbstractStreamWriter | None = None

    def __init__(self, headers: CIMultiDict[str]) -> None:
        """All streams share these names and values. Their own would take 0.8 KiB each."""
        super().__init__()
        self.headers.clear()
        self.headers.extend(headers)

    @property
    def body_length(self) -> int:
        """For the access log. aiohttp's own count stays at 0 unless the response ends cleanly."""
        return self._writer.output_size if self._writer else 0

    def enable_compression(self, *args: object, **kwargs: object) -> None:
        """A host app may ask this of every response. A compressor would hold events back."""

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        if not self.prepared:
            self._writer = request.writer
            # HTTP/1.0 has no chunks, so only closing the connection can end a stream.
            if request.version < HttpVersion11:
                self.force_close()
        return await web.StreamResponse.prepare(self, request)


class SSEWriter(SocketResponse):
    """While the socket keeps up, the broadcast writes to it directly and no task is woken."""

    __slots__ = (
        "_closing",
        "_idle",
        "_is_chunked",
        "_opened",
        "_opening",
        "_reader",
        "_writer",
    )

    def __init__(
        self,
        request: web.Request,
        reader: Reader,
        envelope: bytes,
        interval: float | None,
        limits: Limits,
    ) -> None:
        super().__init__(request, interval, limits)
        self._writer = request.writer
        self._is_chunked = request.version >= HttpVersion11
        self._reader = reader
        # An envelope is an object that is open up to the place of the event.
        self._opening = b"data: " + envelope
        self._closing = b"}\n\n" if envelope else b"\n\n"
        self._opened = monotonic()
        self._idle: asyncio.Future[None] | None = None

    async def run(
        self,
        request: web.Request,
        agent: HttpAgent,
        error_frame: Callable[[A2AError], bytes],
        memory: Reservation,
    ) -> EventStream:
        """`memory` is released once the socket has taken the opening events."""
        reader, response = self._reader, EventStream(agent.stream_headers)
        agent.heartbeat.add(self)
        try:
            writer = await response.prepare(request)
            assert writer is not None
            self._limit_unacknowledged_time()
            self._write_next()
            while self._protocol.transport:
                if self._protocol.writing_paused:
                    await writer.drain()
                elif memory.held:
                    memory.release()
                elif self._write_next():
                    self._backlog = 0
                elif not reader.has_ended:
                    self._idle = asyncio.get_running_loop().create_future()
                    reader.wake = self._deliver
                    await self._idle
                elif isinstance(reader.error, Superseded):
                    self.cut()
                    break
                else:
                    error = reader.error
                    await response.write_eof(error_frame(error) if error else b"")
                    break
        except ConnectionError:
            pass
        finally:
            agent.heartbeat.responses.discard(self)
            memory.release()
            reader.close()
        return response

    def _limit_unacknowledged_time(self) -> None:
        """The kernel's buffers hide a dead peer from us for as long as they have room."""
        transport = self._protocol.transport
        if transport and hasattr(socket, "TCP_USER_TIMEOUT"):
            milliseconds = int(min(self._limits.reader_stall_seconds * 1000, 2**31 - 1))
            # A Unix socket has no such option.
            with suppress(OSError):
                transport.get_extra_info("socket").setsockopt(
                    socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds
                )

    def _write(self, opening: bytes, lines: bytes, closing: bytes) -> None:
        """A frame for each line. Not aiohttp's `write`: a broadcast cannot await a coroutine."""
        transport = self._protocol.transport
        if transport is None or transport.is_closing():
            self.cut()
            return
        if _NEWLINE in lines:
            lines = lines.replace(b"\n", closing + opening)
        if self._is_chunked:
            size = len(opening) + len(lines) + len(closing)
            frames = b"%x\r\n%b%b%b\r\n" % (size, opening, lines, closing)
        else:
            frames = opening + lines + closing
        transport.write(frames)
        self._writer.output_size += len(frames)
        self.due = monotonic() + self.interval

    def _write_next(self) -> bool:
        if lines := self._reader.take():
            self._write(self._opening, lines, self._closing)
        return lines is not None

    def _deliver(self) -> None:
        reader = self._reader
        if lines := reader.take():
            self._write(self._opening, lines, self._closing)
        if self._protocol.writing_paused or reader.has_ended:
            self._resume()

    def _resume(self) -> None:
        self._reader.wake, self._backlog = None, 0
        if self._idle and not self._idle.done():
            self._idle.set_result(None)

    def cut(self) -> None:
        super().cut()
        self._resume()

    def beat(self) -> None:
        if self._reader.wake:
            if event := beat_event(self._reader, monotonic() - self._opened):
                self._write(self._opening, event, self._closing)
            else:
                self._write(b": ", b"heartbeat", b"\n\n")
            if self._protocol.writing_paused:
                self._resume()

    def check(self, now: float) -> None:
        if self._protocol.transport is None:
            self._resume()
        elif not self._reader.wake:
            super().check(now)
            if self._backlog + self._reader.lag_bytes > self._limits.max_reader_lag_bytes:
                self.cut()
