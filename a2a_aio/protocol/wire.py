"""The two protocol versions, as ways to write the one data model."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import msgspec

from . import v03
from .data import dump_for_sending
from .errors import VersionNotSupportedError
from .model import Event, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent, wrap
from .operations import Operation
from .sse import escape_line_ends

VERSION_HEADER = "A2A-Version"
# In 1.0, and in 0.3.
EXTENSIONS_HEADERS = ("A2A-Extensions", "X-A2A-Extensions")
IDEMPOTENCY_HEADER = "Idempotency-Key"
PUSH_TOKEN_HEADER = "X-A2A-Notification-Token"

# A quote inside a JSON string is escaped, so this finds nothing in an id or in the text itself.
_TEXT_VALUE = re.compile(rb'"text" *: *("(?:[^"\\]++|\\.)*+")')

# Encodes chunks that differ only in these texts.
type TextWriter = Callable[[Sequence[str]], bytes]

_encoder = msgspec.json.Encoder(enc_hook=dump_for_sending)
encode = _encoder.encode


_encode_sorted = msgspec.json.Encoder(enc_hook=dump_for_sending, order="sorted").encode


def fingerprint(message: Message) -> str:
    """Leaves out the message's id, which many clients make afresh for each try."""
    said = (message.parts, message.task_id or "", message.context_id or "", message.metadata or {})
    json = _encode_sorted((*said, message.reference_task_ids))
    return hashlib.blake2b(json, digest_size=16).hexdigest()


def json_lines(values: Iterable[Any]) -> bytes:
    return escape_line_ends(_encoder.encode_lines(values)[:-1])


def around_text(json: bytes) -> tuple[bytes, bytes] | None:
    """A chunk's JSON on each side of its text."""
    found = _TEXT_VALUE.search(json)
    return (json[: found.start(1)], json[found.end(1) :]) if found else None


class Wire(msgspec.Struct, frozen=True, eq=False):
    """Each function turns a protocol object into what `encode` takes."""

    # Between encoded events.
    separator: ClassVar[bytes] = b"\n"

    version: str
    method: Callable[[Operation], str]
    write: Callable[[Any], Any]
    event: Callable[[Event], Any]
    closing: Callable[[TaskStatusUpdateEvent, Task], Any]

    def encode_events(self, events: list[Event], closed: Task | None = None) -> bytes:
        """Events as JSON, one to a line. `closed` is the task, if the last one ends its turn."""
        written = list(map(self.event, events))
        if closed and isinstance(last := events[-1], TaskStatusUpdateEvent):
            written[-1] = self.closing(last, closed)
        return json_lines(written)

    def split_last(self, encoded: bytes) -> tuple[bytes, bytes]:
        """The events before the last, and the last."""
        earlier, _, last = encoded.rpartition(b"\n")
        return earlier, last

    def text_writer(self, model: TaskArtifactUpdateEvent) -> TextWriter:
        """Writes chunks that are `model` with other texts, with no event built for each."""
        around = around_text(self.encode_events([model]))
        assert around is not None
        before, after = around

        def write_texts(texts: Sequence[str]) -> bytes:
            if len(texts) == 1:
                return before + escape_line_ends(encode(texts[0])) + after
            return before + json_lines(texts).replace(b"\n", b"%b\n%b" % (after, before)) + after

        return write_texts


V1 = Wire("1.0", lambda op: op.name, lambda value: value, wrap, lambda event, _: wrap(event))
V03 = Wire("0.3", lambda op: op.name_03, v03.write, v03.write, v03.closing)
WIRES = {wire.version: wire for wire in (V1, V03)}


def minor_version(version: str) -> str:
    """`1.0.1` as `1.0`: patch numbers play no part in choosing a version."""
    major, _, rest = version.strip().partition(".")
    return f"{major}.{rest.partition('.')[0] or '0'}"


def wire_for(version: str, served: Mapping[str, Wire] = WIRES) -> Wire:
    wire = served.get(version) or served.get(minor_version(version))
    if wire is None:
        raise VersionNotSupportedError(
            f"A2A version {version[:40]!r} is not supported; use {' or '.join(served)}"
        )
    return wire
