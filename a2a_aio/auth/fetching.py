"""Small JSON calls to an auth service, a key server or a token endpoint."""

from __future__ import annotations

from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from ..protocol.errors import ParseError, TransportError
from ..protocol.reading import parse
from .urls import shown

NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
TIMEOUT_SECONDS = 5
_MAX_BYTES = 2**20


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)
    )


async def fetch_json(
    session: aiohttp.ClientSession, method: str, url: URL, **options: Any
) -> tuple[int, dict[str, Any]]:
    """The status and the JSON object, which is empty if there is none. Follows no redirect."""
    place = shown(url)
    body = b""
    try:
        async with session.request(method, url, allow_redirects=False, **options) as response:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MAX_BYTES:
                    raise TransportError(f"{place} answered with more than {_MAX_BYTES} bytes")
    except (*NETWORK_ERRORS, ValueError) as error:
        # Not chained: aiohttp's errors carry the request's headers.
        raise TransportError(f"no answer from {place} ({type(error).__name__})") from None
    try:
        json = parse(body)
    except ParseError:
        json = None
    return response.status, json if isinstance(json, dict) else {}
