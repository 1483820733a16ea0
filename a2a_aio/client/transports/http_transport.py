"""What the two bindings over HTTP share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any, ClassVar

from aiohttp import ClientResponse

from .base import Call, Endpoint
from .http import Http, extensions_in
from .responses import Form, read_result
from .sse import open_events


class HttpTransport(ABC):
    form: ClassVar[Form]

    def __init__(self, http: Http) -> None:
        self._http = http

    @abstractmethod
    def request(self, endpoint: Endpoint, call: Call) -> Awaitable[ClientResponse]: ...

    async def call(self, endpoint: Endpoint, call: Call) -> Any:
        response = await self.request(endpoint, call)
        if self._http.extension_headers:
            call.active_extensions = extensions_in(lambda name: response.headers.getall(name, ()))
        if call.operation.streams:
            return await open_events(response, self.form, call)
        return await read_result(response, self.form, call)
