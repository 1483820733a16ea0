"""One HTTP/1.1 connection that carries ready-made requests, one at a time.

A general client spends more on a call than a fast server does, and a server that is kept waiting
batches less and so looks dearer than it is.
"""

import asyncio
from collections.abc import Callable
from typing import Self, cast

import httptools
from yarl import URL

from ..protocol.errors import TransportError
from ..protocol.sse import SSEParser
from .request import Request

OnEvents = Callable[[list[bytes]], None]


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.reusable = True
        self._loop = asyncio.get_running_loop()
        self._response: asyncio.Future[bytes] | None = None
        self._on_events: OnEvents | None = None
        self._on_comment: Callable[[], None] | None = None
        self._sse: SSEParser | None = None
        self._status = 0
        self._ends_at_close = True
        self._complete = False
        self._pieces: list[bytes] = []
        # The parser calls this for every HTTP chunk, so it runs no Python code.
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)

    @classmethod
    async def open(cls, url: URL) -> Self:
        assert url.raw_host and url.port
        try:
            _, connection = await asyncio.get_running_loop().create_connection(
                cls, url.raw_host, url.port, ssl=url.scheme == "https" or None
            )
        except OSError as error:
            raise TransportError(f"cannot connect to {url.origin()}: {error}") from error
        return connection

    def exchange(
        self,
        request: Request,
        on_events: OnEvents | None = None,
        on_comment: Callable[[], None] | None = None,
    ) -> asyncio.Future[bytes]:
        """The response's body. An event stream goes to `on_events` instead, as it arrives."""
        self._response = self._loop.create_future()
        self._on_events, self._on_comment, self._sse = on_events, on_comment, None
        self._status, self._ends_at_close, self._complete = 0, True, False
        self._pieces.clear()
        if self._transport.is_closing():
            self._fail(TransportError("the server closed the connection before the request"))
        else:
            self._transport.write(request.data)
        return self._response

    def close(self) -> None:
        if self._response:
            self._response.cancel()
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
            if self._sse and self._on_events and self._status == 200:
                text = b"".join(self._pieces)
                self._pieces.clear()
                if events := self._sse.feed(text):
                    self._on_events(events)
                elif self._on_comment and text.startswith(b":") and text.endswith(b"\n"):
                    self._on_comment()
        except httptools.HttpParserError as error:
            self._fail(TransportError(f"the answer is not valid HTTP: {error}"))
        except Exception as error:
            self._fail(error)
        if self._complete:
            self._finish()

    def connection_lost(self, exc: Exception | None) -> None:
        self.reusable = False
        if self._status and self._ends_at_close and exc is None:
            self._finish()
        else:
            self._fail(TransportError("the connection closed before the answer was complete"))

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._ends_at_close = False
        elif name == b"content-type" and value.lower().startswith(b"text/event-stream"):
            self._sse = SSEParser()

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        self.reusable = self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._complete = self._status >= 200

    def _finish(self) -> None:
        body = b"".join(self._pieces)
        if self._status != 200:
            self._fail(TransportError(f"HTTP {self._status}: {body[:200]!r}", status=self._status))
        elif self._response and not self._response.done():
            self._response.set_result(body)

    def _fail(self, error: Exception) -> None:
        self.reusable = False
        if self._response and not self._response.done():
            self._response.set_exception(error)
        self._transport.abort()
