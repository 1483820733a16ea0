"""One remote agent: found on first use, and called in the version that it turns out to speak."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

from ..protocol.card import AgentCard
from ..protocol.errors import (
    InvalidRequestError,
    MethodNotFoundError,
    TransportError,
    VersionNotSupportedError,
)
from ..protocol.jsonrpc import METHODS
from ..protocol.operations import Operation
from ..protocol.wire import Wire
from . import jsonrpc
from .discovery import (
    Endpoint,
    FoundCard,
    NoCardError,
    endpoints_at,
    endpoints_of,
    find_card,
    under,
)
from .http import Headers, Http

# How servers refuse a version that they do not speak. Each means that nothing ran.
_WRONG_VERSION = (MethodNotFoundError, VersionNotSupportedError, InvalidRequestError)


class Remote:
    def __init__(self, http: Http, version: Wire | None, rpc_path: str | None) -> None:
        self.http = http
        http.login.get_card = partial(self.card, None)
        self._version = version
        self._found: FoundCard | None = None
        self._no_card: NoCardError | None = None
        self._finding = asyncio.Lock()
        self._endpoints = endpoints_at(under(http.url, rpc_path), version) if rpc_path else []

    async def card(self, headers: Headers | None, *, refresh: bool = False) -> AgentCard:
        self._found = found = (not refresh and self._found) or await find_card(self.http, headers)
        return found.card

    async def may_stream(self, headers: Headers | None) -> bool:
        """With no card to say, the only way to know is to try."""
        await self._discover(headers)
        return self._found is None or bool(self._found.card.capabilities.streaming)

    async def _discover(self, headers: Headers | None) -> list[Endpoint]:
        if not self._endpoints:
            async with self._finding:
                self._endpoints = self._endpoints or await self._find_endpoints(headers)
        return self._endpoints

    async def _find_endpoints(self, headers: Headers | None) -> list[Endpoint]:
        try:
            await self.card(headers)
        except NoCardError as error:
            self._no_card = error
            return endpoints_at(self.http.url, self._version)
        assert self._found is not None
        self._no_card = None
        return endpoints_of(self._found, self.http, self._version)

    async def call(self, operation: Operation, params: Any, headers: Headers | None) -> Any:
        endpoints = self._endpoints or await self._discover(headers)
        try:
            return await jsonrpc.call(self.http, endpoints[0], operation, params, headers)
        except _WRONG_VERSION as error:
            if len(endpoints) == 1:
                raise
            refusal = error
        except TransportError as error:
            if self._no_card and error.status in (401, 403, 404, 405):
                # The URL was only a guess, and the card may be there next time.
                self._endpoints = []
                raise TransportError(f"{error}; {self._no_card}", status=error.status) from error
            raise
        try:
            result = await jsonrpc.call(self.http, endpoints[1], operation, params, headers)
        except _WRONG_VERSION:
            raise refusal from None
        self._endpoints = endpoints[::-1]
        return result

    async def call_raw(self, method: str, params: Any, headers: Headers | None) -> dict[str, Any]:
        endpoints = await self._discover(headers)
        wire = METHODS[method][1] if method in METHODS else endpoints[0].wire
        endpoint = next((item for item in endpoints if item.wire is wire), None)
        endpoint = endpoint or Endpoint(endpoints[0].url, wire)
        return await jsonrpc.call_raw(self.http, endpoint, method, params, headers)
