"""What the two bindings over HTTP share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any, ClassVar

from aiohttp import ClientResponse

from .base import Call, Endpoint
from .http import Http, extensions_in
from .responses import Form, read_result
from .sse import open_events

# An agent can say nothing until it has the whole request.
_SLOWEST_BYTES_A_SECOND = 100_000


class HttpTransport(ABC):
    form: ClassVar[Form]

    def __init__(self, http: Http) -> None:
        self._http = http

    @abstractmethod
    def request(self, endpoint: Endpoint, call: Call) -> Awaitable[ClientResponse]: ...

    @staticmethod
    def _allow_for_upload(call: Call, body: bytes) -> None:
        if len(body) > _SLOWEST_BYTES_A_SECOND:
            call.allow_silence(len(body) / _SLOWEST_BYTES_A_SECOND)

    async def call(self, endpoint: Endpoint, call: Call) -> Any:
        response = await self.request(endpoint, call)
        if self._http.extension_headers:
            call.active_extensions = extensions_in(response)
        if call.operation.streams:
            return await open_events(response, self.form, call)
        return await read_result(response, self.form, call)
