"""The text of server-sent events (WHATWG HTML, section 9.2)."""

from codecs import BOM_UTF8

from .errors import InvalidAgentResponseError

SSE = "text/event-stream"

# `in` finds a number in bytes several times faster than it finds one byte.
_CR, _LF = b"\r\n"


def escape_line_ends(json: bytes) -> bytes:
    """Escapes the characters that JSON allows in a string but some SSE readers split lines at."""
    if json.isascii():
        return json
    json = json.replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029")
    return json.replace(b"\xc2\x85", rb"\u0085")


class SSEParser:
    """Takes a stream's bytes, split anywhere, and gives the data of each complete event."""

    __slots__ = (
        "_after_cr",
        "_head",
        "_max_event_bytes",
        "_pending",
        "_pending_bytes",
        "is_between_events",
    )

    def __init__(self, max_event_bytes: int = 256 * 2**20) -> None:
        self._max_event_bytes = max_event_bytes
        self._pending: list[bytes] = []
        self._pending_bytes = 0
        self._after_cr = self.is_between_events = False
        # The first bytes, until it is clear whether they are a byte order mark.
        self._head: bytes | None = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._head is not None:
            chunk = self._head + chunk
            if BOM_UTF8.startswith(chunk):
                self._head = chunk
                return []
            chunk, self._head = chunk.removeprefix(BOM_UTF8), None
        if chunk and (self._after_cr or _CR in chunk):
            whole = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            chunk = whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if pending := self._pending:
            ends_event = b"\n\n" in chunk or (chunk[:1] == b"\n" == pending[-1][-1:])
            if not ends_event:
                self._hold(chunk)
                return []
            chunk = b"".join((*pending, chunk))
            self._pending, self._pending_bytes = [], 0
        blocks = chunk.split(b"\n\n")
        self.is_between_events = not self._after_cr
        if rest := blocks.pop():
            self._hold(rest)
        events = []
        for block in blocks:
            if block[:6] == b"data: " and _LF not in block:
                events.append(block[6:])
            elif data := _data_lines(block):
                events.append(b"\n".join(data))
        return events

    def _hold(self, piece: bytes) -> None:
        if piece:
            self.is_between_events = False
            self._pending.append(piece)
            self._pending_bytes += len(piece)
            if self._pending_bytes > self._max_event_bytes:
                raise InvalidAgentResponseError(
                    f"a stream's event is larger than the limit of {self._max_event_bytes} bytes"
                )


def _data_lines(block: bytes) -> list[bytes]:
    fields = (line.partition(b":") for line in block.split(b"\n"))
    return [value.removeprefix(b" ") for name, _, value in fields if name == b"data"]
