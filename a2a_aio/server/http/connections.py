"""Reads requests' bodies within the limits, and frees callers when a shutdown begins.

aiohttp stops reading its connections at shutdown, and leaves them open through the whole grace
period. A request sent on one would wait that long for no answer, and an upload that was under way
would hold up the shutdown for a minute.
"""

import asyncio
from time import monotonic

from aiohttp import StreamReader, hdrs, web
from aiohttp.http_exceptions import HttpProcessingError

from ..._util.timeouts import PeerTimeout
from ...engine.budget import Reservation
from ...engine.limits import Limits, Overloaded
from ...protocol.errors import HttpRefusal, InvalidRequestError, ParseError
from ...stores.base import LARGE_BYTES

# An upload that brings less than this in `upload_stall_seconds` has stalled.
_PROGRESS_BYTES = 4096
# While uploads take more than a quarter of the usual limit on open files, those that have brought
# nothing for a moment are ended, the longest first.
_CROWD = 256
_SECONDS_IN_A_CROWD = 1.0


class Connections:
    """Owns what is known of one agent's open connections, and of the uploads on them."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # By the task that serves each one, which aiohttp ends as soon as it is idle at shutdown.
        self._transports: dict[asyncio.Task[None], asyncio.Transport] = {}
        # Those that wait for their callers, and since when, the longest first.
        self._uploads: dict[StreamReader, float] = {}
        # What unfinished uploads have brought without a share of the memory budget.
        self._unreserved_bytes = 0
        self._thinning: asyncio.TimerHandle | None = None
        self.is_draining = False

    def note(self, request: web.Request) -> None:
        task = request.task
        if task not in self._transports and (transport := request.transport):
            self._transports[task] = transport
            task.add_done_callback(self._close)

    def _close(self, task: asyncio.Task[None]) -> None:
        self._transports.pop(task).close()

    async def read_body(self, request: web.Request, memory: Reservation) -> bytes:
        """Not `request.read()`, whose limit belongs to the host app."""
        content = request.content
        if content.at_eof():
            # Empty, or a middleware has read it.
            return await request.read()
        if content.is_eof() and not content.exception():
            # It came whole, as nearly all do. `check_body` has yet to see its size.
            return content.read_nowait()
        if (request.content_length or 0) > self._limits.max_body_bytes:
            raise self._limits.body_too_large()
        try:
            body = await self._upload(request, memory)
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
            raise ParseError("the body is cut short, or not in its Content-Encoding") from error
        except TimeoutError:
            # Otherwise aiohttp would go on waiting for the rest.
            content.feed_eof()
            request.protocol.close()
            message = "the request's body stopped coming (upload_stall_seconds)"
            raise HttpRefusal(408, message, code=InvalidRequestError.code) from None
        finally:
            self._uploads.pop(content, None)
        if self.is_draining:
            content.feed_eof()
            raise Overloaded("the server is shutting down")
        if memory.held:
            await memory.give_way()
        return body

    async def _upload(self, request: web.Request, memory: Reservation) -> bytes:
        """Until unfinished uploads hold much, none takes a share, so a slow one blocks no other."""
        content, limits = request.content, self._limits
        chunks: list[bytes] = []
        size = unreserved = 0
        try:
            while not (content.at_eof() or self.is_draining):
                is_crowded = self._unreserved_bytes > limits.max_bytes_in_flight / 2
                if is_crowded and size > LARGE_BYTES and not memory.held:
                    is_known = hdrs.CONTENT_ENCODING not in request.headers
                    await memory.reserve(
                        (is_known and request.content_length) or limits.max_body_bytes
                    )
                    continue
                chunks.append(chunk := await self._read_some(content))
                size += len(chunk)
                if size > limits.max_body_bytes:
                    raise limits.body_too_large()
                if not memory.held:
                    unreserved += len(chunk)
                    self._unreserved_bytes += len(chunk)
            await memory.reserve(size)
        finally:
            self._unreserved_bytes -= unreserved
        return b"".join(chunks)

    async def _read_some(self, content: StreamReader) -> bytes:
        """Enough to count as progress. Raises `TimeoutError` if that does not come."""
        self._uploads[content], some = monotonic(), b""
        if self._thinning is None:
            self._thin_out()
        async with PeerTimeout(self._limits.upload_stall_seconds):
            while len(some) < _PROGRESS_BYTES and not content.at_eof():
                some += await content.readany()
        self._uploads.pop(content, None)
        return some

    def _thin_out(self) -> None:
        uploads, long_ago = self._uploads, monotonic() - _SECONDS_IN_A_CROWD
        while len(uploads) > _CROWD and uploads[oldest := next(iter(uploads))] < long_ago:
            del uploads[oldest]
            oldest.set_exception(TimeoutError())
        self._thinning = None
        if len(uploads) > _CROWD:
            # New uploads also call this, but none can arrive once the open files have run out.
            loop = asyncio.get_running_loop()
            self._thinning = loop.call_later(_SECONDS_IN_A_CROWD / 4, self._thin_out)

    def drain(self) -> None:
        self.is_draining = True
        for content in self._uploads:
            content.feed_eof()
