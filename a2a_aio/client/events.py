"""The events of one streamed response."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from aiohttp import ClientResponse

from ..protocol.chunks import ChunkReader
from ..protocol.errors import A2AError, InvalidAgentResponseError
from ..protocol.model import Event
from ..protocol.sse import SSEParser
from .http import MAX_RESPONSE_BYTES, describe, read_body, read_some
from .responses import SSE, Form, read_event, read_only_event

# How long the end of a body may trail its closing event, for the connection to be used again.
_LINGER_SECONDS = 0.05


class Events:
    """Take what is `ready`. Then, while there is a `response`, `decode` what `receive` gives.

    The caller awaits `receive` itself, since every coroutine in between costs each chunk a resume.
    """

    __slots__ = ("_parser", "_reader", "ready", "receive", "response")

    receive: Callable[[], Awaitable[bytes]]
    _parser: SSEParser
    _reader: ChunkReader

    def __init__(self, only: Event | None = None) -> None:
        self.ready: Iterator[Event | str] | None = iter([only]) if only else None
        self.response: ClientResponse | None = None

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
                arrived = events.decode(await read_some(response))
                if first := next(arrived, None):
                    events.ready = chain([first], arrived)
        except BaseException:
            events.close()
            raise
        return events

    def decode(self, chunk: bytes) -> Iterator[Event | str]:
        """Lazy, so that an error waits its turn behind the events that came before it."""
        if chunk:
            return filter(None, map(self._reader.read, self._parser.feed(chunk)))
        self.close()
        # Some servers leave out the last blank line. Half an event is only a cut.
        with suppress(InvalidAgentResponseError):
            return iter(list(self.decode(b"\n\n")))
        return iter(())

    async def linger(self) -> None:
        if self.response and not self.response.content.is_eof():
            with suppress(TimeoutError, A2AError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    await read_body(self.response)

    def close(self) -> None:
        if self.response:
            self.response.release()
            self.response = None
