"""Reads a response's body, and says what is wrong with one that is refused or cut."""

import time
from email.utils import parsedate_to_datetime

import aiohttp

from ..._util.urls import shown
from ...auth.fetching import NETWORK_ERRORS
from ...protocol.errors import InvalidAgentResponseError, TransportError
from .base import Call

MAX_RESPONSE_BYTES = 256 * 2**20


def describe(response: aiohttp.ClientResponse) -> str:
    return f"{shown(response.url)} answered HTTP {response.status} ({response.content_type})"


def refusal(response: aiohttp.ClientResponse, summary: str) -> TransportError:
    return refusal_with(response.status, summary, response.headers.get("Retry-After", ""))


def refusal_with(status: int, summary: str, retry_after: str) -> TransportError:
    """A proxy's 503 may follow a request that got through; one that says when to retry does not."""
    wait = _retry_after(retry_after.strip())
    did_nothing = status == 429 or (status == 503 and wait is not None)
    return TransportError(summary, status=status, retry_after=wait, did_nothing=did_nothing)


def _retry_after(text: str) -> float | None:
    try:
        if text.replace(".", "", 1).isdecimal():
            return float(text)
        return max(0, parsedate_to_datetime(text).timestamp() - time.time())
    except ValueError, OverflowError:
        return None


def cause_of(error: BaseException) -> str:
    # The text of a response error holds the whole URL, query and all.
    text = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return text or type(error).__name__


def cut(response: aiohttp.ClientResponse, error: Exception) -> TransportError:
    return TransportError(f"the connection to {shown(response.url)} was cut: {cause_of(error)}")


async def read_some(response: aiohttp.ClientResponse) -> bytes:
    """The next bytes of a body; none at its end."""
    try:
        return await response.content.readany()
    except NETWORK_ERRORS as error:
        raise cut(response, error) from error


async def read_body(
    response: aiohttp.ClientResponse, call: Call | None = None, limit: int = MAX_RESPONSE_BYTES
) -> bytes:
    """The whole body. The connection is given up however this ends."""
    content, size = response.content, 0
    chunks: list[bytes] = []
    try:
        # Most bodies have come whole with their headers.
        if content.is_eof() and content.total_bytes <= limit and not content.exception():
            chunks.append(content.read_nowait())
            if content.at_eof():
                return chunks[0]
        while chunk := await read_some(response):
            chunks.append(chunk)
            size += len(chunk)
            if size > limit:
                raise InvalidAgentResponseError(
                    f"{describe(response)} with more than the limit of {limit} bytes"
                )
            if content.at_eof():
                break
            if call:
                call.allow_silence()
                # Our server keeps a slow answer alive with whitespace.
                call.has_heard_heartbeat |= chunk.isspace()
    finally:
        if not response.closed:
            response.release()
    return b"".join(chunks)
