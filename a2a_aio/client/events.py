"""The events of one streamed response."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain

from aiohttp import ClientResponse

from ..protocol.chunks import ChunkReader, text_between
from ..protocol.errors import A2AError, InvalidAgentResponseError
from ..protocol.model import Event
from ..protocol.sse import SSE, SSEParser
from .bodies import MAX_RESPONSE_BYTES, describe, read_body, read_some
from .responses import Form, read_event, read_only_event

# How long the end of a body may trail its closing event, for the connection to be used again.
_LINGER_SECONDS = 0.05

# None stands for what servers put between events.
Arrivals = Iterable[Event | str | None]


class Events:
    """Take what is `ready`. Then, while there is a `response`, `decode` what `receive` gives.

    The caller awaits `receive` itself, since every coroutine in between costs each chunk a resume.
    """

    __slots__ = (
        "_after",
        "_before",
        "_parser",
        "_reader",
        "is_late",
        "ready",
        "receive",
        "response",
    )

    receive: Callable[[], Awaitable[bytes]]
    _parser: SSEParser
    _reader: ChunkReader

    def __init__(self, only: Event | None = None) -> None:
        self.ready: Arrivals | None = [only] if only else None
        self.response: ClientResponse | None = None
        self.is_late = False
        # Paced chunks come one to a read, so a run is matched against whole reads, framing and all.
        self._before = self._after = b""

    @classmethod
    async def open(cls, response: ClientResponse, form: Form) -> Events:
        """Returns once the first event has come: it may be a refusal, to raise as any call's."""
        if response.content_type.endswith(("/json", "+json")) or response.status >= 300:
            return cls(await read_only_event(response, form))
        events = cls()
        events.response, events.receive = response, response.content.readany
        events._parser = SSEParser(MAX_RESPONSE_BYTES)
        events._reader = ChunkReader(partial(read_event, form))
        try:
            if response.content_type != SSE:
                raise InvalidAgentResponseError(f"{describe(response)} where {SSE} was expected")
            while events.response and not events.ready:
                arrived = filter(None, events.decode(await read_some(response)))
                if first := next(arrived, None):
                    events.ready = chain([first], arrived)
        except BaseException:
            events.close()
            raise
        return events

    def decode(self, chunk: bytes) -> Arrivals:
        if self._before and (text := text_between(chunk, self._before, self._after)):
            return (text,)
        if chunk:
            return self._parse(chunk)
        self.close()
        # Some servers leave out the last blank line. Half an event is only a cut.
        with suppress(InvalidAgentResponseError):
            return list(self._parse(b"\n\n"))
        return ()

    def _parse(self, chunk: bytes) -> Arrivals:
        """Lazy, so that an error waits its turn behind the events that came before it."""
        parser, self._before = self._parser, b""
        began_between = parser.is_between_events
        frames = parser.feed(chunk)
        yield from map(self._reader.read, frames)
        if (run := self._reader.run) and len(frames) == 1:
            head, frame, tail = chunk.partition(frames[0])
            if frame and began_between and parser.is_between_events:
                self._before, self._after = head + run[0], run[1] + tail

    def time_out(self) -> None:
        """Makes `receive` fail, unless the response has ended and only waits to be read."""
        if self.response and not self.response.content.is_eof():
            self.is_late = True
            self.response.close()

    async def linger(self) -> None:
        if self.response and not self.response.content.is_eof():
            with suppress(TimeoutError, A2AError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    await read_body(self.response)

    def close(self) -> None:
        if self.response:
            self.response.release()
            self.response = None
