"""JSON-RPC as dicts in and out, for a route of the user's own."""

from collections.abc import AsyncGenerator, Mapping
from json import dumps
from time import monotonic
from typing import Any

import msgspec
from aiohttp import hdrs, web
from multidict import CIMultiDict

from ...auth.caller import Caller
from ...engine.broadcast import Reader
from ...protocol.card import IDEMPOTENCY
from ...protocol.errors import ParseError, UsageError
from ...protocol.sse import SSE
from ...protocol.wire import encode
from ..capabilities import Headers
from ..puller import Puller
from .agent import HttpAgent
from .rpc import RpcExchange

Body = Mapping[str, Any] | bytes
Payload = dict[str, Any]

_decode = msgspec.json.Decoder(Payload).decode


def _encode(body: Mapping[str, Any]) -> bytes:
    try:
        return encode(body)
    except UnicodeEncodeError:
        # The host's parser kept half of a surrogate pair. Escaped again, it reads as U+FFFD.
        return dumps(body).encode()


def _read(exchange: RpcExchange, body: Body, accept: str) -> None:
    try:
        json = body if isinstance(body, bytes) else _encode(body)
    except (TypeError, ValueError, RecursionError) as error:
        raise ParseError(f"the body is not valid JSON: {error}") from error
    exchange.read(json, accept)


def _headers_of(request: web.Request | None, headers: Mapping[str, str] | None) -> Headers:
    if headers is None:
        return CIMultiDict() if request is None else request.headers
    if request is not None:
        raise UsageError("`request` has headers of its own, so pass `request=` or `headers=`")
    pairs = list(headers.items())
    if not all(isinstance(text, str) for pair in pairs for text in pair):
        raise UsageError("the names and values in `headers` must be strings")
    return CIMultiDict(pairs)


async def _admit(
    agent: HttpAgent,
    request: web.Request | None,
    headers: Mapping[str, str] | None,
    caller: Caller | None,
) -> tuple[RpcExchange, Caller]:
    agent.handler.check_running()
    if agent.cards.host_passes_keys and request is None and headers is None:
        raise UsageError(
            f"`extensions` declares {IDEMPOTENCY}, whose key comes in a header, "
            "so pass `request=` or `headers=`"
        )
    exchange = RpcExchange(agent, request, _headers_of(request, headers))
    given = None if headers is None else exchange.headers
    try:
        exchange.caller = caller = await agent.gate.admit_embedded(request, caller, given)
    except web.HTTPException as refusal:
        exchange.note_failure(refusal)
        raise
    return exchange, caller


def wants_stream(
    agent: HttpAgent, body: Body, request: web.Request | None, headers: Mapping[str, str] | None
) -> bool:
    exchange = RpcExchange(agent, request, _headers_of(request, headers))
    try:
        _read(exchange, body, exchange.headers.get(hdrs.ACCEPT, ""))
    except Exception:
        return False
    return exchange.streams


async def handle_rpc(
    agent: HttpAgent,
    body: Body,
    request: web.Request | None,
    headers: Mapping[str, str] | None,
    caller: Caller | None,
) -> Payload:
    exchange, caller = await _admit(agent, request, headers, caller)
    try:
        _read(exchange, body, "")
        return _decode(await exchange.answer(caller))
    except Exception as error:
        exchange.note_failure(error)
        return _decode(exchange.describe(error))
    finally:
        exchange.memory.release()


async def stream_rpc_events(
    agent: HttpAgent,
    body: Body,
    request: web.Request | None,
    headers: Mapping[str, str] | None,
    caller: Caller | None,
    interval: float | None,
) -> AsyncGenerator[Payload]:
    exchange, caller = await _admit(agent, request, headers, caller)
    try:
        _read(exchange, body, SSE)
        answer = await (exchange.open(caller) if exchange.streams else exchange.answer(caller))
    except Exception as error:
        exchange.note_failure(error)
        answer = exchange.describe(error)
    finally:
        exchange.memory.release()
    if not isinstance(answer, Reader):
        yield _decode(answer)
        return
    puller = Puller(
        answer,
        interval,
        agent.handler.limits,
        is_gone=lambda: request is not None and request.transport is None,
    )
    envelope = exchange.envelope()
    agent.heartbeat.add(puller)
    try:
        while lines := await puller.next():
            for line in lines.split(b"\n"):
                puller.taken = monotonic()
                yield _decode(b"%b%b}" % (envelope, line))
        if problem := puller.problem or answer.error:
            yield _decode(exchange.describe(problem))
    finally:
        agent.heartbeat.responses.discard(puller)
        answer.close()
