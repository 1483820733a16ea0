"""A stream's events as protobuf, in the form in which a task's readers share them."""

from collections.abc import Sequence
from struct import Struct

from google.protobuf.message import EncodeError
from msgspec.structs import astuple

from ..model import Event, Task, TaskArtifactUpdateEvent, wrap
from ..wire import V1, TextWriter, Wire
from .codec import message_of, write
from .schema import message_type

EVENT = message_type("StreamResponse")

# Before each message: whether it is the reason why an event cannot be written, and its length.
_HEADER = Struct(">?I")


def _framed(event: Event) -> bytes:
    """Never raises, since the handler and the readers on other bindings must go on."""
    try:
        is_problem, body = False, write(wrap(event), EVENT)
    except (TypeError, ValueError, RecursionError, EncodeError) as error:
        is_problem, body = True, str(error).encode(errors="replace")
    return _HEADER.pack(is_problem, len(body)) + body


def messages_in(frames: bytes) -> list[bytes | ValueError]:
    """An error stands for each event that protobuf cannot carry."""
    messages: list[bytes | ValueError] = []
    end = 0
    while end < len(frames):
        is_problem, size = _HEADER.unpack_from(frames, end)
        end += _HEADER.size + size
        body = frames[end - size : end]
        messages.append(ValueError(body.decode()) if is_problem else body)
    return messages


class _ProtobufWire(Wire, frozen=True, eq=False):
    """A message may hold any byte, so each follows its length where JSON has a line of its own."""

    separator = b""

    def encode_events(self, events: list[Event], closed: Task | None = None) -> bytes:
        return b"".join(map(_framed, events))

    def split_last(self, encoded: bytes) -> tuple[bytes, bytes]:
        start = end = 0
        while end < len(encoded):
            start, end = end, end + _HEADER.size + _HEADER.unpack_from(encoded, end)[1]
        return encoded[:start], encoded[start:]

    def text_writer(self, model: TaskArtifactUpdateEvent) -> TextWriter:
        message = message_of(wrap(model), EVENT)
        part, serialize = message.artifact_update.artifact.parts[0], message.SerializeToString

        def write_texts(texts: Sequence[str]) -> bytes:
            frames = []
            for text in texts:
                part.text = text
                body = serialize()
                frames.append(_HEADER.pack(False, len(body)) + body)
            return b"".join(frames)

        return write_texts


PROTOBUF = _ProtobufWire(*astuple(V1))
