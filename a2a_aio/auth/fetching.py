"""Small JSON calls to an auth service, a key server or a token endpoint."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import aiohttp
from aiohttp import hdrs
from aiohttp.http import SERVER_SOFTWARE, HttpProcessingError
from yarl import URL

from .._util.urls import shown
from ..protocol.errors import ParseError, TransportError
from ..protocol.reading import parse
from .proxies import proxy_for

NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
TIMEOUT_SECONDS = 5
_MAX_BYTES = 2**20
_PROXY_ERRORS = (aiohttp.ClientProxyConnectionError, aiohttp.ClientHttpProxyError)

# Not an argument, since it must pass through `validate`, which users' own validators define.
_lent: ContextVar[aiohttp.ClientSession | None] = ContextVar("a2a_aio.session", default=None)


@contextmanager
def lending(session: aiohttp.ClientSession | None) -> Iterator[None]:
    """Fetches that start in this block use a client's session, for its proxy and TLS settings."""
    before = _lent.set(session)
    try:
        yield
    finally:
        _lent.reset(before)


def lent_session() -> aiohttp.ClientSession | None:
    session = _lent.get()
    # A Unix socket's connector would take every call to the agent, whatever its URL.
    if session and isinstance(session.connector, aiohttp.TCPConnector) and not session.closed:
        return session
    return None


def new_session(url: URL) -> aiohttp.ClientSession:
    """For calls to this URL alone."""
    proxy = proxy_for(url)
    return aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), proxy=proxy)


@asynccontextmanager
async def session_for(url: URL) -> AsyncIterator[aiohttp.ClientSession]:
    if lent := lent_session():
        yield lent
    else:
        async with new_session(url) as session:
            yield session


async def _send_with_only(
    headers: Mapping[str, str], request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A lent session's headers, cookies and login are meant for the agent, so they are dropped."""
    kept: list[str] = [hdrs.CONTENT_LENGTH]
    if request.proxy and not request.is_ssl():
        kept.append(hdrs.PROXY_AUTHORIZATION)
    sent: dict[str, str] = {
        hdrs.HOST: request.url.host_port_subcomponent or "",
        hdrs.USER_AGENT: SERVER_SOFTWARE,
        hdrs.ACCEPT: "*/*",
        **{name: request.headers[name] for name in kept if name in request.headers},
        **headers,
    }
    request.headers.clear()
    request.headers.update(sent)
    return await send(request)


async def fetch_json(
    session: aiohttp.ClientSession,
    url: URL,
    data: bytes | None = None,
    headers: Mapping[str, str] | None = None,
) -> tuple[int, dict[str, Any]]:
    """The status and the JSON object, which is empty if there is none. Follows no redirect.

    With `data` it is a POST, and without it a GET.
    """
    place = shown(url)
    body = b""
    sent = dict(headers or {})
    try:
        if url.user or url.password:
            login = aiohttp.encode_basic_auth(url.user or "", url.password or "")
            sent.setdefault(hdrs.AUTHORIZATION, login)
        async with session.request(
            hdrs.METH_GET if data is None else hdrs.METH_POST,
            url.with_user(None),
            data=data,
            allow_redirects=False,
            raise_for_status=False,
            timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS),
            middlewares=[partial(_send_with_only, sent)],
        ) as response:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MAX_BYTES:
                    raise TransportError(f"{place} answered with more than {_MAX_BYTES} bytes")
    except (*NETWORK_ERRORS, ValueError) as error:
        way = " through the proxy" if isinstance(error, _PROXY_ERRORS) else ""
        # Not chained: aiohttp's errors carry the request's headers.
        raise TransportError(f"no answer from {place}{way} ({type(error).__name__})") from None
    try:
        json = parse(body)
    except ParseError:
        json = None
    return response.status, json if isinstance(json, dict) else {}
