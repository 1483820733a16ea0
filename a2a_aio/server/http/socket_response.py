"""An open response on one of aiohttp's sockets."""

from aiohttp import web

from ...engine.limits import Limits
from ..heartbeat import OpenResponse


class SocketResponse(OpenResponse):
    """One that is written to a socket, and that is cut if its caller stops taking it."""

    __slots__ = ("_backlog", "_limits", "_progressed", "_protocol")

    def __init__(self, request: web.Request, interval: float | None, limits: Limits) -> None:
        super().__init__(interval)
        self._protocol = request.protocol
        self._limits = limits
        # What the socket had not taken when it was last looked at, and when that last changed.
        self._backlog = 0
        self._progressed = 0.0

    def check(self, now: float) -> None:
        if transport := self._protocol.transport:
            backlog = transport.get_write_buffer_size()
            if backlog != self._backlog or not backlog:
                self._backlog, self._progressed = backlog, now
            if now - self._progressed > self._limits.reader_stall_seconds:
                self.cut()

    def cut(self) -> None:
        """A response that is cut reads as cut; one that ends would read as complete."""
        if transport := self._protocol.transport:
            transport.abort()
        self._protocol.force_close()
