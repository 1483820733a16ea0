"""An answer that counts against the memory in flight until its caller has taken it."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from ...engine.budget import Reservation
from .agent import HttpAgent
from .socket_response import SocketResponse


@contextmanager
def sending(request: web.Request, agent: HttpAgent, memory: Reservation) -> Iterator[None]:
    """Goes around the writing of an answer, which is cut if its caller stops taking it."""
    watched = SocketResponse(request, None, agent.handler.limits)
    agent.heartbeat.add(watched)
    try:
        yield
    finally:
        agent.heartbeat.responses.discard(watched)
        memory.release()


class LargeResponse(web.Response):
    """It is written after the app's middlewares have had it, like any other."""

    def __init__(
        self,
        body: bytes,
        media_type: str,
        request: web.Request,
        agent: HttpAgent,
        memory: Reservation,
    ) -> None:
        super().__init__(body=body, content_type=media_type)
        self._sending = sending(request, agent, memory)
        # A middleware may answer with a response of its own.
        weakref.finalize(self, memory.release)

    async def write_eof(self, data: bytes = b"") -> None:
        if self.body is not None:
            with self._sending:
                await super().write_eof(data)
            # aiohttp keeps a response for as long as its connection is idle.
            self.body = None
