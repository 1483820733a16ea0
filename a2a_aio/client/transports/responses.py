"""Reads a response of either binding as a result, an event or an error."""

from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import ClientResponse

from ...protocol.coercion import as_count
from ...protocol.errors import (
    ERRORS_BY_CODE,
    InternalError,
    InvalidAgentResponseError,
    InvalidParamsError,
    ParseError,
    ProtocolError,
    error_for,
)
from ...protocol.model import Event, StreamResponse
from ...protocol.operations import DELETE_PUSH, EXTENDED_CARD, STREAM, Operation
from ...protocol.reading import convert, parse_answer
from ...protocol.spelling import respelt
from ...protocol.tolerance import is_event
from .base import Call
from .bodies import describe, read_body, refusal

JSON = "application/json"
# Refusals of the request as HTTP. Their status says more than any A2A error in the body.
_HTTP_REFUSALS = (401, 403, 408, 413, 429, 502, 503, 504)

_CODES_BY_NAME = {kind.reason: code for code, kind in ERRORS_BY_CODE.items()} | {
    "INVALID_ARGUMENT": InvalidParamsError.code,
    "INTERNAL": InternalError.code,
}


class Form(msgspec.Struct, frozen=True):
    """How a binding wraps its results."""

    # Strict and quick. The next two take what these decode.
    decoders: dict[Operation, Callable[[bytes], Any]]
    result_of: Callable[[Any], Any]
    event_of: Callable[[Any], Event]
    # For all that the decoders refuse: takes parsed JSON, and raises the error that it states.
    result_in: Callable[[dict[str, Any]], Any]


def _details(error: dict[str, Any]) -> list[Any]:
    details = error.get("details")
    return details if isinstance(details, list) else []


def _a2a_code(error: Any) -> int | None:
    """JSON-RPC gives the code itself. A google.rpc.Status has an HTTP code, and names the error."""
    if not isinstance(error, dict):
        return None
    code = error.get("code")
    if str(code).startswith("-"):
        return as_count(code) or ProtocolError.code
    reasons = [item.get("reason") for item in _details(error) if isinstance(item, dict)]
    codes = (_CODES_BY_NAME.get(str(name)) for name in (*reasons, error.get("status")))
    return next(filter(None, codes), None)


def error_in(reply: Any) -> ProtocolError | None:
    error = reply.get("error") if isinstance(reply, dict) else None
    if not error:
        return None
    if not isinstance(error, dict):
        return ProtocolError(str(error))
    error = {name.lower(): value for name, value in error.items()}
    if not any(error.values()):
        # A serializer's zero value.
        return None
    code = _a2a_code(error) or error.get("code")
    return error_for(
        code if isinstance(code, int) else ProtocolError.code,
        str(error.get("message") or f"the agent answered with error {code}"),
        error.get("data", error.get("details")),
    )


def enveloped_result(reply: dict[str, Any]) -> Any:
    reply = respelt(reply)
    if error := error_in(reply):
        raise error
    if "result" not in reply:
        raise InvalidAgentResponseError("the agent's answer has neither `result` nor `error`")
    return reply["result"]


def _converted(json: Any, kind: type[Any]) -> Any:
    try:
        return convert(json, kind, is_answer=True)
    except (InvalidParamsError, RecursionError) as error:
        raise InvalidAgentResponseError(f"the agent's answer cannot be read: {error}") from error


def reply_in(response: ClientResponse, body: bytes) -> dict[str, Any]:
    """The JSON object in a body. Anything else is an error that says what came."""
    try:
        reply = parse_answer(body)
    except ParseError as error:
        if response.status < 300:
            raise InvalidAgentResponseError(f"{describe(response)}: {error}") from error
        reply = None
    if response.status >= 300:
        stated = reply.get("error") if isinstance(reply, dict) else None
        if response.status in _HTTP_REFUSALS or _a2a_code(stated) is None:
            detail = error_in(reply) or (reply.get("detail") if isinstance(reply, dict) else None)
            summary = f"{describe(response)}: {detail}" if detail else describe(response)
            raise refusal(response, summary)
    if not isinstance(reply, dict):
        raise InvalidAgentResponseError(f"{describe(response)}, which is not a JSON object")
    return reply


async def read_result(response: ClientResponse, form: Form, call: Call) -> Any:
    """Of an operation that does not stream. A card comes as JSON, for its signature's sake."""
    operation, body = call.operation, await read_body(response, call)
    if operation is DELETE_PUSH:
        # Success comes as no body, {}, a null result or none.
        if (body.strip() or response.status >= 300) and (
            error := error_in(reply_in(response, body))
        ):
            raise error
        return None
    if operation is EXTENDED_CARD:
        return form.result_in(reply_in(response, body))
    if response.status == 200:
        try:
            return form.result_of(form.decoders[operation](body))
        except ValueError, RecursionError:
            pass
    return _converted(form.result_in(reply_in(response, body)), operation.result)


def read_event(form: Form, data: bytes) -> Event | None:
    try:
        return form.event_of(form.decoders[STREAM](data))
    except ValueError, RecursionError:
        return _read_unusual_event(data)


def _read_unusual_event(data: bytes) -> Event | None:
    """None for what servers put between events, such as `[DONE]` or a ping with data."""
    if not data.lstrip().startswith(b"{"):
        return None
    try:
        reply = respelt(parse_answer(data))
    except ParseError as error:
        raise InvalidAgentResponseError(f"a stream's event cannot be read: {error}") from error
    if "jsonrpc" in reply or "result" in reply:
        return _event_in(enveloped_result(reply))
    if is_event(reply):
        return _event_in(reply)
    if stated := error_in(reply):
        raise stated
    return None


def _event_in(result: Any) -> Event:
    event: Event = _converted(result, StreamResponse).event
    return event


async def read_only_event(response: ClientResponse, form: Form, call: Call) -> Event:
    """Of a stream that was answered with plain JSON."""
    return _event_in(form.result_in(reply_in(response, await read_body(response, call))))
