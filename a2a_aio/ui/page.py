"""The page's routes: its files, and the calls that its script makes."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from importlib.resources import files
from typing import Any

import msgspec
from aiohttp import web

from ..protocol.errors import A2AError, HttpRefusal
from ..protocol.reading import without_lone_surrogates
from .agent import Agent, token_of
from .calls import CALLS, Call, Lines
from .updates import error_update
from .visitors import check_same_origin

MAX_BODY_BYTES = 32 * 2**20
MAX_BYTES_IN_FLIGHT = 128 * 2**20
MAX_OPEN_CALLS = 64
UPLOAD_SECONDS = 120.0
# Only a write shows that a visitor has left, so a silent response gets an empty line this often.
KEEPALIVE_SECONDS = 5.0

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# nginx would otherwise hold a stream's lines back.
_LINES_HEADERS = _HEADERS | {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}


def _line(value: Any) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def _refusal(error: A2AError) -> web.Response:
    status = error.http_status if isinstance(error, HttpRefusal) else 502
    return web.Response(status=status, body=_line(error_update(error)), headers=_LINES_HEADERS)


async def _file(body: bytes, media_type: str, request: web.Request) -> web.Response:
    return web.Response(body=body, content_type=media_type, charset="utf-8", headers=_HEADERS)


async def _add_slash(request: web.Request) -> web.Response:
    """All addresses are relative, so that the page works under a proxy's prefix."""
    raise web.HTTPFound(f"{request.url.name}/")


async def _read(request: web.Request, size: int, kind: type[Call]) -> Call:
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            body = await request.content.readexactly(size)
    except TimeoutError, EOFError, ConnectionError, web.RequestPayloadError:
        raise HttpRefusal(408, "the request's body stopped coming") from None
    try:
        return msgspec.json.decode(without_lone_surrogates(body), type=kind)
    except (ValueError, RecursionError) as error:
        raise HttpRefusal(400, f"the request cannot be read: {error}") from None


async def _write(lines: Lines, response: web.StreamResponse) -> None:
    with suppress(ConnectionError):
        async with aclosing(lines):
            try:
                async for line in lines:
                    await response.write(_line(line))
            except A2AError as error:
                await response.write(_line(error_update(error)))


class Page:
    """Owns the calls that are open for one agent's page. Each answers in lines of JSON."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._writers: set[asyncio.Task[None]] = set()
        self._open_calls = 0
        self._bytes_in_flight = 0

    def setup(self, app: web.Application, path: str) -> None:
        for file in files(__package__).joinpath("static").iterdir():
            if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
                name = "" if file.name == "index.html" else file.name
                app.router.add_get(f"{path}/{name}", partial(_file, file.read_bytes(), media_type))
        if path:
            app.router.add_get(path, _add_slash)
        app.router.add_post(f"{path}/api/card", self._card)
        for name, kind in CALLS.items():
            app.router.add_post(f"{path}/api/{name}", partial(self._call, kind))
        app.on_shutdown.append(self._hang_up)

    async def _hang_up(self, app: web.Application) -> None:
        """A client would wait minutes for its agent to come back, and the shutdown with it."""
        for writer in self._writers:
            writer.cancel()

    def _check(self, request: web.Request) -> None:
        check_same_origin(request)
        self._agent.check_visitor(request)

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        if size > MAX_BODY_BYTES:
            raise HttpRefusal(413, f"the page sends at most {MAX_BODY_BYTES // 2**20} MiB at once")
        if self._open_calls >= MAX_OPEN_CALLS or self._bytes_in_flight + size > MAX_BYTES_IN_FLIGHT:
            raise HttpRefusal(503, "the page has too many calls open; try again in a moment")
        self._open_calls += 1
        self._bytes_in_flight += size
        try:
            yield
        finally:
            self._open_calls -= 1
            self._bytes_in_flight -= size

    async def _card(self, request: web.Request) -> web.Response:
        try:
            self._check(request)
            with self._room_for(0):
                card = await self._agent.card(request)
        except A2AError as error:
            return _refusal(error)
        return web.Response(body=_line(card), headers=_LINES_HEADERS)

    async def _call(self, kind: type[Call], request: web.Request) -> web.StreamResponse:
        try:
            self._check(request)
            if (size := request.content_length) is None:
                raise HttpRefusal(411, "the request needs a body, with its Content-Length")
            with self._room_for(size):
                async with self._agent.client_for(request) as client:
                    call = await _read(request, size, kind)
                    return await self._stream(request, call.run(client, token_of(request)))
        except A2AError as error:
            return _refusal(error)

    async def _stream(self, request: web.Request, lines: Lines) -> web.StreamResponse:
        """A visitor who leaves ends the call, and leaves its task running."""
        response = web.StreamResponse(headers=_LINES_HEADERS)
        with suppress(ConnectionError):
            await response.prepare(request)
            self._writers.add(writer := asyncio.create_task(_write(lines, response)))
            try:
                while not (await asyncio.wait([writer], timeout=KEEPALIVE_SECONDS))[0]:
                    await response.write(b"\n")
            finally:
                self._writers.discard(writer)
                writer.cancel()
                await asyncio.wait([writer])
            if not writer.cancelled():
                writer.result()
        return response
