"""Keeps a slow blocking call's connection alive with whitespace, which JSON ignores."""

import asyncio
from contextlib import suppress

from aiohttp import HttpVersion11, web

from ..heartbeat import OpenResponse


class Padding(OpenResponse):
    __slots__ = ("_request", "_response", "_writing")

    def __init__(self, request: web.Request, interval: float | None) -> None:
        super().__init__(interval)
        self._request = request
        self._response: web.StreamResponse | None = None
        self._writing: asyncio.Task[None] | None = None

    @property
    def has_begun(self) -> bool:
        """Once it has, the status is 200 whatever follows."""
        return self._writing is not None

    def beat(self) -> None:
        if self._request.transport and (self._writing is None or self._writing.done()):
            self._writing = asyncio.create_task(self._pad())

    async def _pad(self) -> None:
        with suppress(ConnectionError):
            if self._response is None:
                self._response = web.StreamResponse(
                    headers={
                        "Content-Type": "application/json",
                        "Cache-Control": "no-cache, no-transform",
                        "X-Accel-Buffering": "no",
                    }
                )
                if self._request.version < HttpVersion11:
                    self._response.force_close()
                await self._response.prepare(self._request)
            await self._response.write(b" ")

    async def finish(self, body: bytes) -> web.StreamResponse:
        assert self._writing is not None
        await self._writing
        assert self._response is not None
        with suppress(ConnectionError):
            await self._response.write_eof(body)
        return self._response
