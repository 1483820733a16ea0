"""A step's result or failure as JSON, and back as what its function says that it returns."""

import collections.abc
import inspect
import typing
from annotationlib import Format, get_annotations
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Raw

from .._util.annotations import unaliased
from ..protocol.data import data_type
from ..protocol.errors import ProtocolError, UsageError
from ..protocol.lifecycle import TaskState
from ..protocol.model import Message, Model, StreamResponse, Task, wrap
from ..protocol.reading import read
from ..protocol.wire import encode
from ..stores.checkpoints import Checkpoint
from .durable import StepError
from .endings import ENDINGS

# What writing or reading a result may raise.
_CODEC_ERRORS = (TypeError, ValueError, RecursionError, OverflowError, ProtocolError)
_LONGEST_REASON = 2000

_STREAMS = (
    collections.abc.AsyncIterator,
    collections.abc.AsyncIterable,
    collections.abc.AsyncGenerator,
)
_AWAITED = (collections.abc.Awaitable, collections.abc.Coroutine)


class Unstorable(Exception):
    pass


class ResultCodec(msgspec.Struct, frozen=True):
    """For a step that streams, this is the codec of each item."""

    write: Callable[[Any], bytes]
    read: Callable[[Any], Any]
    # Whether a `str` reads back as itself, and so need not go through JSON.
    keeps_text: bool = False

    def stored_form(self, result: Any) -> tuple[bytes, Any]:
        """The JSON, and what it reads back as. The first run gets that too, so none can differ."""
        try:
            if hasattr(result, "__aiter__"):
                raise TypeError("to stream, give ctx.step an async generator function itself")
            json = self.write(result)
            return json, self.read(json)
        except _CODEC_ERRORS as error:
            raise Unstorable(f"its result cannot be stored: {error}") from error

    def read_back(self, step: str, json: Raw) -> Any:
        try:
            return self.read(json)
        except _CODEC_ERRORS as error:
            reason = f"its stored result is not what it now returns: {error}"
            raise StepError(step, reason) from error


def reason_for(error: Exception) -> str:
    text = str(error) if isinstance(error, Unstorable) else f"{type(error).__name__}: {error}"
    return text.removesuffix(": ")[:_LONGEST_REASON].encode(errors="replace").decode()


def raise_failure_of(checkpoint: Checkpoint) -> None:
    if (failure := checkpoint.failure) and failure.state:
        said = [] if bytes(failure.message) == b"null" else [read(failure.message, Message)]
        raise ENDINGS[TaskState(failure.state)](*said)
    if failure:
        raise StepError(checkpoint.name, failure.text)


# By a function's code and the text of its annotation, so that no closure is kept alive.
_resolved: dict[tuple[Any, str], Any] = {}
# The return types of functions with a parameter whose type only a type checker can read.
# Python would evaluate their annotations anew for each step.
_partly_annotated: WeakKeyDictionary[FunctionType, Any] = WeakKeyDictionary()


def function_behind(step: Any) -> FunctionType | None:
    """The function that says what `step` gives, under any partial, method, wrapper or object."""
    while type(step) is not FunctionType or "__wrapped__" in step.__dict__:
        if isinstance(step, partial):
            step = step.func
        elif isinstance(step, MethodType):
            step = step.__func__
        elif wrapped := getattr(step, "__wrapped__", None):
            step = wrapped
        elif not isinstance(step, type) and isinstance(type(step).__call__, FunctionType):
            step = type(step).__call__
        else:
            return None
    return step


def streams(function: FunctionType | None) -> bool:
    return function is not None and bool(function.__code__.co_flags & inspect.CO_ASYNC_GENERATOR)


def codec_for(name: str, function: FunctionType | None) -> ResultCodec:
    """Raises `UsageError` before the step runs, if its result could never be read back."""
    if function is None:
        return _codec(Any)
    try:
        return _codec(_return_type(function))
    except (NameError, AttributeError, SyntaxError, TypeError, UsageError) as error:
        cause = error.__cause__ or error
        annotation = get_annotations(function, format=Format.STRING).get("return")
        raise UsageError(
            f"the step {name!r} returns {annotation}, which cannot be read back from JSON: {cause}"
        ) from error


def _return_type(function: FunctionType) -> Any:
    if function in _partly_annotated:
        return _partly_annotated[function]
    try:
        annotation = function.__annotations__.get("return", Any)
    except Exception:
        # Reading them runs the user's expressions, and those for parameters may raise anything.
        annotation = get_annotations(function, format=Format.FORWARDREF).get("return", Any)
        return _partly_annotated.setdefault(function, _resolve(annotation, function))
    if type(annotation) is not str:
        return annotation
    key = function.__code__, annotation
    if key not in _resolved:
        _resolved[key] = _resolve(annotation, function)
    return _resolved[key]


def _resolve(annotation: Any, function: FunctionType) -> Any:
    nearby = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            nearby[name] = cell.cell_contents
    # Only this one annotation, since a parameter's may name what is not imported.
    holder = SimpleNamespace(__annotations__={"return": annotation})
    return typing.get_type_hints(holder, function.__globals__, nearby, True)["return"]


@lru_cache(maxsize=1024)
def _codec(kind: Any) -> ResultCodec:
    kind = unaliased(kind)
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in _STREAMS:
        return _codec(arguments[0] if arguments else Any)
    if origin in _AWAITED:
        return _codec(arguments[-1] if arguments else Any)
    if kind == Task | Message:
        # What a client's `send` returns. msgspec cannot tell the two apart by itself.
        return ResultCodec(_write_answer, lambda json: read(json, StreamResponse).event)
    if isinstance(kind, type) and issubclass(kind, Model):
        return ResultCodec(encode, partial(read, kind=kind))
    reader = data_type(kind, is_stored=True)
    return ResultCodec(reader.encode, reader.decode, kind in (str, Any))


def _write_answer(answer: Any) -> bytes:
    if not isinstance(answer, Task | Message):
        raise TypeError(f"expected a Task or a Message, got a {type(answer).__name__}")
    return encode(wrap(answer))
