"""A streamed HTTP response as an `EventSource`."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain

from aiohttp import ClientResponse

from ...auth.fetching import NETWORK_ERRORS
from ...protocol.chunks import ChunkReader
from ...protocol.errors import A2AError, InvalidAgentResponseError
from ...protocol.identity import SERVER_HEADER, our_server_in_header
from ...protocol.sse import SSE
from .base import Arrival, Call, EventSource
from .bodies import MAX_RESPONSE_BYTES, cut, describe, read_body, read_some
from .responses import Form, read_event, read_only_event

# How long the end of a body may trail its closing event, for the connection to be used again.
_LINGER_SECONDS = 0.05


async def open_events(response: ClientResponse, form: Form, call: Call) -> EventSource:
    """Returns once the first event has come: it may be a refusal, to raise as any call's."""
    if response.content_type.endswith(("/json", "+json")) or response.status >= 300:
        return EventSource(await read_only_event(response, form, call))
    source = _SSESource(response, form)
    try:
        if response.content_type != SSE:
            raise InvalidAgentResponseError(f"{describe(response)} where {SSE} was expected")
        while source.is_open and not source.ready:
            received = await read_some(response)
            arrived = filter(None, source.decode(received) if received else source.finish())
            if first := next(arrived, None):
                source.ready = chain([first], arrived)
            call.allow_silence()
    except BaseException:
        source.close()
        raise
    return source


class _SSESource(EventSource):
    __slots__ = ("_response",)

    failures = NETWORK_ERRORS

    def __init__(self, response: ClientResponse, form: Form) -> None:
        super().__init__()
        self.is_open, self.receive = True, response.content.readany
        if mark := response.headers.get(SERVER_HEADER):
            self.server = our_server_in_header(mark)
        self._response = response
        self.decode = ChunkReader(partial(read_event, form), MAX_RESPONSE_BYTES).feed

    def finish(self) -> Iterable[Arrival | None]:
        self.close()
        # Some servers leave out the last blank line. Half an event is only a cut.
        with suppress(InvalidAgentResponseError):
            return list(self.decode(b"\n\n"))
        return ()

    def explain(self, failure: Exception) -> A2AError:
        return cut(self._response, failure)

    def abort(self, error: A2AError) -> None:
        if not self._response.content.is_eof():
            self._response.content.set_exception(error)

    async def linger(self) -> None:
        if self.is_open and not self._response.content.is_eof():
            with suppress(TimeoutError, A2AError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    await read_body(self._response)

    def close(self) -> None:
        self.is_open = False
        self._response.release()
