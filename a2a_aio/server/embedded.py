"""JSON-RPC as dicts in and out, for a route of the user's own."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Mapping
from time import monotonic
from typing import Any

import msgspec
from aiohttp import hdrs, web

from ..engine.feed import Reader
from ..engine.limits import Limits
from ..protocol.caller import Caller
from ..protocol.errors import InternalError, ParseError
from ..protocol.sse import SSE
from ..protocol.wire import encode
from .heartbeat import Pulse, beat_event
from .rpc import RpcExchange
from .service import Service

Body = Mapping[str, Any] | bytes
Payload = dict[str, Any]

_decode = msgspec.json.Decoder(Payload).decode


def _read(exchange: RpcExchange, body: Body, accept: str) -> None:
    try:
        json = body if isinstance(body, bytes) else encode(body)
    except (TypeError, ValueError, RecursionError) as error:
        raise ParseError(f"the body is not valid JSON: {error}") from error
    exchange.read(json, accept)


def wants_stream(service: Service, body: Body, request: web.Request | None) -> bool:
    exchange = RpcExchange(service, request)
    try:
        _read(exchange, body, "" if request is None else request.headers.get(hdrs.ACCEPT, ""))
    except Exception:
        return False
    return exchange.streams


async def handle_rpc(
    service: Service, body: Body, request: web.Request | None, caller: Caller | None
) -> Payload:
    service.check_running()
    caller = await service.gate.admit_embedded(request, caller)
    exchange = RpcExchange(service, request)
    try:
        _read(exchange, body, "")
        return _decode(await exchange.answer(caller))
    except Exception as error:
        return _decode(exchange.describe(error))


async def stream_rpc_events(
    service: Service,
    body: Body,
    request: web.Request | None,
    caller: Caller | None,
    interval: float | None,
) -> AsyncGenerator[Payload, None]:
    service.check_running()
    caller = await service.gate.admit_embedded(request, caller)
    exchange = RpcExchange(service, request)
    try:
        _read(exchange, body, SSE)
        answer = await (exchange.open(caller) if exchange.streams else exchange.answer(caller))
    except Exception as error:
        answer = exchange.describe(error)
    if not isinstance(answer, Reader):
        yield _decode(answer)
        return
    puller = _Puller(answer, request, interval, service.limits)
    envelope = exchange.envelope()
    service.heartbeat.add(puller)
    try:
        while lines := await puller.next():
            for line in lines.split(b"\n"):
                puller.taken = monotonic()
                yield _decode(b"%b%b}" % (envelope, line))
        if problem := puller.problem or answer.error:
            yield _decode(exchange.describe(problem))
    finally:
        service.heartbeat.pulses.discard(puller)
        answer.close()


class _Puller(Pulse):
    """A reader whose consumer asks for events, where a socket has them written to it."""

    def __init__(
        self, reader: Reader, request: web.Request | None, interval: float | None, limits: Limits
    ) -> None:
        super().__init__(interval)
        self.problem: InternalError | None = None
        self.taken = self._opened = monotonic()
        self._reader = reader
        self._request = request
        self._limits = limits
        self._beat: bytes | None = None
        self._stirred = asyncio.Event()
        reader.wake = self._stirred.set

    async def next(self) -> bytes | None:
        while not self.problem:
            lines, self._beat = self._reader.take() or self._beat, None
            if lines:
                self.due = monotonic() + self.interval
            if lines or self._reader.has_ended:
                return lines
            self._stirred.clear()
            await self._stirred.wait()
        return None

    def beat(self) -> None:
        self._beat = beat_event(self._reader, monotonic() - self._opened)
        self._stirred.set()

    def check(self, now: float) -> None:
        lag, limits = self._reader.lag_bytes, self._limits
        if not lag:
            self.taken = now
        is_gone = self._request is not None and self._request.transport is None
        is_stuck = now - self.taken > limits.reader_stall_seconds
        if is_gone or is_stuck or lag > limits.max_reader_lag_bytes:
            self.cut()

    def cut(self) -> None:
        self.problem = InternalError("the stream's reader fell behind; subscribe again")
        self._reader.close()
        self._stirred.set()
