"""Reads what a server answered, and checks it."""

from collections.abc import Callable
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import msgspec

from ..client.transports.responses import error_in
from ..protocol.card import GRPC, JSONRPC
from ..protocol.chunks import ChunkReader, TextDelta
from ..protocol.errors import A2AError, ProtocolError
from ..protocol.fold import TaskFold
from ..protocol.lifecycle import TaskState
from ..protocol.model import Event, Message, StreamResponse, Task, TaskArtifactUpdateEvent
from ..protocol.operations import STREAM, Operation
from ..protocol.reading import read

# These need the extra `grpc`.
lazy from ..protocol.protobuf import codec, schema

Answer = Task | Message


class WrongAnswer(A2AError):
    """The server answered, but not with what was expected."""


class Refusal(WrongAnswer):
    """The server answered with an error of the protocol."""

    def __init__(self, error: ProtocolError) -> None:
        super().__init__(f"expected a result, got error {error.code}: {error.message[:300]}")
        self.code = error.code


class _Response(msgspec.Struct, gc=False):
    result: msgspec.Raw = msgspec.Raw()
    error: Any = None


_decode_response = msgspec.json.Decoder(_Response).decode


def _result_of(body: bytes) -> msgspec.Raw:
    response = _decode_response(body)
    if not response.result or response.error is not None:
        if error := error_in({"error": response.error}):
            raise Refusal(error)
        raise WrongAnswer(f"expected a result, got {body[:300]!r}")
    return response.result


def read_event(body: bytes, operation: Operation, binding: str) -> Event:
    try:
        if binding == GRPC:
            result = _protobuf_reader(operation)(body)
        else:
            json = _result_of(body) if binding == JSONRPC else body
            result = read(json, operation.result, is_answer=True)
    except (ValueError, RecursionError, ProtocolError) as error:
        raise WrongAnswer(f"cannot read {body[:300]!r}: {error}") from error
    event: Event = result.event if isinstance(result, StreamResponse) else result
    return event


@cache
def _protobuf_reader(operation: Operation) -> Callable[[bytes], Any]:
    return partial(codec.read, kind=schema.METHODS[operation].response, is_answer=True)


def stream_reader(binding: str) -> Callable[[bytes], Event | TextDelta | None]:
    read_one = partial(read_event, operation=STREAM, binding=binding)
    return read_one if binding == GRPC else ChunkReader(read_one).read


def as_answer(event: Event) -> Answer:
    if not isinstance(event, Answer):
        raise WrongAnswer(f"expected a task or a message, got a {type(event).__name__}")
    return event


class Transcript:
    """What one stream has delivered. `chunks` counts its artifact updates."""

    def __init__(self, binding: str) -> None:
        self.chunks = 0
        self._read = stream_reader(binding)
        self._add_text: Callable[[str], None]
        self._fold: TaskFold | None = None
        self._reply: Message | None = None

    def take(self, events: list[bytes]) -> None:
        for event in filter(None, map(self._read, events)):
            if isinstance(event, TextDelta):
                self._add_text(event.text)
                self.chunks += 1
            elif self._fold:
                self._fold.apply(event)
                if type(event) is TaskArtifactUpdateEvent:
                    self._add_text = self._fold.text_adder(event.artifact.artifact_id)
                    self.chunks += 1
            elif isinstance(first := as_answer(event), Task):
                self._fold = TaskFold(first)
            else:
                self._reply = first

    def answer(self) -> Answer:
        if self._fold:
            return self._fold.snapshot()
        if self._reply:
            return self._reply
        raise WrongAnswer("the stream had no events")


def expect_task(answer: Answer) -> Task:
    if not isinstance(answer, Task):
        raise WrongAnswer(f"expected a task, got the message {answer.text[:80]!r}")
    return answer


def expect_completed(answer: Answer, text: str) -> Task:
    """Raises `WrongAnswer` unless this is a completed task whose output is exactly `text`."""
    task = expect_task(answer)
    if task.state is not TaskState.COMPLETED:
        raise WrongAnswer(f"the task is {task.state.label}, not completed: {task.status.text!r}")
    if (output := task.output_text) != text:
        at = next(n for n, (got, due) in enumerate(zip_longest(output, text)) if got != due)
        raise WrongAnswer(
            f"at character {at}, expected {text[at : at + 40]!r} and got {output[at : at + 40]!r}"
        )
    return task
