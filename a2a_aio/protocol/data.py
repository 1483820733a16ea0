"""Users' own types as JSON and back: Structs, dataclasses, pydantic models and plain values.

pydantic is optional. It is imported only for a type of its own, by which time it is loaded anyway.
"""

import dataclasses
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Literal

import msgspec
from msgspec import ValidationError, inspect

from .errors import UsageError

Schema = dict[str, Any]
Direction = Literal["validation", "serialization"]

_PYDANTIC_MODULES = ("pydantic", "annotated_types")
_MODELS, _CONSTRAINTS, _MSGSPEC = "models", "constraints", "msgspec"
_MASK = "*" * 10
_DEFINITIONS = "$defs"
# Of the many that one wrong list can cause.
_PROBLEMS_NAMED = 5


def is_pydantic_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__")


def is_record_type(kind: Any) -> bool:
    """Whether it is a class with named fields."""
    if not isinstance(kind, type):
        return False
    return (
        issubclass(kind, msgspec.Struct)
        or dataclasses.is_dataclass(kind)
        or is_pydantic_model(kind)
    )


def _libraries_in(kind: Any, found: set[str], seen: set[int]) -> set[str]:
    """Which of `_MODELS`, `_CONSTRAINTS` and `_MSGSPEC` an annotation uses, at any depth."""
    if id(kind) in seen:
        return found
    seen.add(id(kind))
    inner = list(typing.get_args(kind))
    if not isinstance(kind, type):
        if type(kind).__module__.startswith(_PYDANTIC_MODULES):
            found.add(_CONSTRAINTS)
        elif isinstance(kind, msgspec.Meta):
            found.add(_MSGSPEC)
        # An alias, and a `NewType`.
        inner += filter(None, (getattr(kind, it, None) for it in ("__value__", "__supertype__")))
    elif kind.__module__.startswith(_PYDANTIC_MODULES) or is_pydantic_model(kind):
        found.add(_MODELS)
    elif is_record_type(kind) or typing.is_typeddict(kind):
        if not dataclasses.is_dataclass(kind):
            found.add(_MSGSPEC)
        with suppress(NameError):
            inner += typing.get_type_hints(kind, include_extras=True).values()
    for each in inner:
        _libraries_in(each, found, seen)
    return found


def needs_pydantic(*kinds: Any) -> bool:
    """Whether pydantic reads these. Beside msgspec's own types, it reads only its models."""
    found: set[str] = set()
    for kind in kinds:
        _libraries_in(kind, found, set())
    if {_CONSTRAINTS, _MSGSPEC} <= found:
        raise TypeError(
            "pydantic's constraints hold only where nothing is msgspec's or a TypedDict"
        )
    return bool(found) and _MSGSPEC not in found


def _dump(value: Any, **options: bool) -> Any:
    if serializer := getattr(type(value), "__pydantic_serializer__", None):
        return serializer.to_python(value, mode="json", **options)
    kind: Any = type(value)
    if kind.__module__.startswith(_PYDANTIC_MODULES):
        return _adapter(kind).dump_python(value, mode="json")
    raise TypeError(f"objects of type {type(value).__name__} have no JSON form")


def refuse_masked(kind: Any, dumped: Any) -> None:
    """For a value that must arrive whole. pydantic writes a secret as asterisks."""
    if _MASK in repr(dumped) and "'writeOnly': True" in repr(_adapter(kind).json_schema()):
        name = getattr(kind, "__name__", kind)
        raise TypeError(f"{name} holds a secret, which pydantic would write as asterisks")


def dump_for_storing(value: Any) -> Any:
    """For a value that we read back ourselves, which an alias that goes one way would spoil."""
    refuse_masked(type(value), dumped := _dump(value, by_alias=False, round_trip=True))
    return dumped


def _prepared(dump: Callable[[Any], Any], value: Any) -> Any:
    """msgspec would take a pydantic dataclass for a plain one, and pass over its settings."""
    if "pydantic.dataclasses" not in sys.modules:
        return value
    if isinstance(value, list | tuple) and value and is_pydantic_model(type(value[0])):
        return [_prepared(dump, each) for each in value]
    if isinstance(value, dict) and any(map(is_pydantic_model, set(map(type, value.values())))):
        return {key: _prepared(dump, each) for key, each in value.items()}
    return dump(value) if is_pydantic_model(type(value)) else value


# As msgspec's `enc_hook`. Others see a model under its aliases, and with its computed fields.
dump_for_sending = partial(_dump, by_alias=True)
_encode = msgspec.json.Encoder(enc_hook=dump_for_sending).encode
_encode_for_storing = msgspec.json.Encoder(enc_hook=dump_for_storing).encode


def to_json_values(value: Any) -> Any:
    return msgspec.to_builtins(_prepared(dump_for_sending, value), enc_hook=dump_for_sending)


def encode_for_sending(value: Any) -> bytes:
    return _encode(_prepared(dump_for_sending, value))


@lru_cache(maxsize=1024)
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _validate(kind: Any, is_stored: bool, json: Any) -> Any:
    """From JSON, since a strict model takes a date as text only from there."""
    options = {"by_alias": False, "by_name": True} if is_stored else {}
    return _validated(_adapter(kind).validate_json, bytes(json), **options)


def _validated(validate: Callable[..., Any], value: Any, **options: bool) -> Any:
    try:
        return validate(value, **options)
    except ValueError as error:
        problems = error.errors()[:_PROBLEMS_NAMED]  # type: ignore[attr-defined]
        raise ValidationError("; ".join(map(_describe, problems))) from None


def _describe(problem: dict[str, Any]) -> str:
    """As msgspec words it. The input is left out, since it may be a secret."""
    path = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
    return f"{problem['msg']} - at `${path}`" if path else str(problem["msg"])


def _check_readable(info: Any, seen: set[int]) -> None:
    """msgspec would find a class that it cannot make only in some value, and blame the value."""
    if id(info) in seen:
        return
    seen.add(id(info))
    if isinstance(info, inspect.CustomType):
        if not (info.cls is object or needs_pydantic(info.cls)):
            raise TypeError(f"{info.cls.__qualname__} is no Struct, dataclass or pydantic model")
    elif isinstance(info, inspect.Type | inspect.Field | tuple):
        for inner in info if isinstance(info, tuple) else msgspec.structs.astuple(info):
            _check_readable(inner, seen)


def _whole_floats_as_ints(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_floats_as_ints(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_floats_as_ints(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class DataType:
    """Reads one annotation. A value that does not fit raises `msgspec.ValidationError`."""

    def __init__(self, kind: Any, is_stored: bool) -> None:
        self._kind = kind
        self._is_stored = is_stored
        self.decode: Callable[[Any], Any]
        self._is_pydantics = needs_pydantic(kind)
        if self._is_pydantics:
            _adapter(kind).rebuild()
            self.decode = partial(_validate, kind, is_stored)
        else:
            _check_readable(inspect.type_info(kind), set())
            self.decode = msgspec.json.Decoder(kind, dec_hook=self._read_within).decode

    def _read_within(self, kind: Any, value: Any) -> Any:
        try:
            return value if kind is object else _validate(kind, self._is_stored, _encode(value))
        except ValidationError as error:
            # To this kind of error, msgspec adds where the model stands.
            raise ValueError(f"({error})") from None

    def encode(self, value: Any) -> bytes:
        """As `decode` reads it. pydantic can write more than msgspec can, if it knows the type."""
        if not self._is_pydantics:
            return _encode_for_storing(_prepared(dump_for_storing, value))
        adapter = _adapter(self._kind)
        json: bytes = adapter.dump_json(value, by_alias=False, round_trip=True, warnings=False)
        refuse_masked(self._kind, json)
        return json

    def checked_json(self, value: Any) -> msgspec.Raw:
        """For sending, with only the fields that the type has."""
        if not self._is_pydantics:
            return msgspec.Raw(_encode(self.convert(value)))
        adapter = _adapter(self._kind)
        # This passes over a model that is made already, whose validators must not run twice.
        value = _validated(adapter.validate_python, value)
        try:
            return msgspec.Raw(adapter.dump_json(value, by_alias=True, warnings="error"))
        except ValueError as error:
            raise ValidationError(str(error)) from None

    def convert(self, value: Any) -> Any:
        """The result shares nothing with `value`, which may be part of a task's history."""
        try:
            return self.decode(_encode(value))
        except ValidationError:
            # Protobuf peers hold every number as a float, so their 3 arrives as 3.0.
            return self.decode(_encode(_whole_floats_as_ints(value)))

    def schema(self, direction: Direction) -> Schema:
        """With the type itself at the top, where tools for an LLM must have it."""
        schema = _schema_of(self._kind, direction)
        definitions = schema.pop(_DEFINITIONS, {})
        if reference := schema.pop("$ref", None):
            name = reference.rpartition("/")[2]
            schema = definitions[name] | schema
            if _encode(reference) not in _encode(definitions):
                del definitions[name]
        return schema | ({_DEFINITIONS: definitions} if definitions else {})


def any_of(schemas: list[Schema]) -> Schema:
    if len(schemas) == 1:
        return schemas[0]
    definitions = {name: it for each in schemas for name, it in each.pop(_DEFINITIONS, {}).items()}
    return {"anyOf": schemas} | ({_DEFINITIONS: definitions} if definitions else {})


def _schema_of(kind: Any, direction: Direction) -> Schema:
    if needs_pydantic(kind):
        return dict(_adapter(kind).json_schema(mode=direction))
    definitions: Schema = {}

    def within(inner: Any) -> Schema:
        schema = _schema_of(Any if inner is object else inner, direction)
        definitions.update(schema.pop(_DEFINITIONS, {}))
        return schema

    schema = msgspec.json.schema(kind, schema_hook=within)
    return schema | {_DEFINITIONS: definitions | schema.get(_DEFINITIONS, {})}


_data_type = lru_cache(maxsize=1024)(DataType)


def data_type(kind: Any, is_stored: bool = False) -> DataType:
    """Raises `UsageError` for a type that no JSON could fit, which is no caller's fault."""
    try:
        return _data_type(kind, is_stored)
    except (TypeError, NameError, RuntimeError) as error:
        name = kind.__qualname__ if type(kind) is type else kind
        raise UsageError(f"the type {name} cannot be read from JSON: {error}") from error
