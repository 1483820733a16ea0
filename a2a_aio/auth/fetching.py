"""Small JSON calls to an auth service, a key server or a token endpoint."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from ..protocol.errors import ParseError, TransportError, UsageError
from ..protocol.reading import parse
from .loopback import is_loopback_host

T = TypeVar("T")

TIMEOUT_SECONDS = 5
_MAX_BYTES = 2**20


def http_url(text: str, name: str) -> URL:
    try:
        url = URL(str(text).strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise UsageError(f"`{name}` must be an http or https URL")
    return url


def secure_url(text: str, name: str) -> URL:
    """Whoever can change this URL's answers can let anyone in."""
    url = http_url(text, name)
    if url.scheme != "https" and not is_loopback_host(url.host):
        raise UsageError(f"`{name}` must be https, unless it is on loopback")
    return url


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)
    )


async def fetch_json(
    session: aiohttp.ClientSession, method: str, url: URL, **options: Any
) -> tuple[int, dict[str, Any]]:
    """The status and the JSON object, which is empty if there is none. Follows no redirect."""
    place = url.with_user(None).with_query(None)
    body = b""
    try:
        async with session.request(method, url, allow_redirects=False, **options) as response:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MAX_BYTES:
                    raise TransportError(f"{place} answered with more than {_MAX_BYTES} bytes")
    except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
        # Not chained: aiohttp's errors carry the request's headers.
        raise TransportError(f"no answer from {place} ({type(error).__name__})") from None
    try:
        json = parse(body)
    except ParseError:
        json = None
    return response.status, json if isinstance(json, dict) else {}


class SingleFlight(Generic[T]):
    """Runs a job once for all who ask while it runs. One that gives up stops it for no one."""

    def __init__(self, job: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._job = job
        self._task: asyncio.Task[T] | None = None
        self._waiting = 0

    @property
    def is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    def start(self) -> asyncio.Task[T]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._job())
            # Everyone may have left by the time that it fails.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._task

    async def result(self) -> T:
        self._waiting += 1
        try:
            return await asyncio.shield(self.start())
        finally:
            self._waiting -= 1

    async def stop(self) -> None:
        """Unless someone waits for it: a validator that one user closes may have others."""
        if not self._waiting and (task := self._task) and task.cancel():
            self._task = None
            await asyncio.wait([task])
