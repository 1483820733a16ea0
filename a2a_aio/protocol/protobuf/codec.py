"""Writes and reads protocol objects as protobuf.

It sets and gets fields itself, since protobuf's `json_format` takes over ten times as long.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from .. import reading
from ..errors import InvalidParamsError, ParseError
from ..model import NULL, Task
from ..stamps import format_timestamp, parse_timestamp
from .schema import MessageType, message_type, struct_fields
from .values import fill_struct, fill_value, read_struct, read_value

# Takes a message of protobuf's, and the value to put in it.
_Fill = Callable[[Any, Any], None]
_Read = Callable[[Any], Any]


def _fill_timestamp(target: Any, text: str) -> None:
    target.FromMilliseconds(parse_timestamp(text))


def _read_timestamp(timestamp: Any) -> str:
    if timestamp.nanos % 1_000_000:
        return str(timestamp.ToJsonString())
    return format_timestamp(timestamp.ToMilliseconds())


def _read_data(value: Any) -> Any:
    return NULL if (data := read_value(value)) is None else data


_WELL_KNOWN: dict[str, tuple[_Fill, _Read]] = {
    "Timestamp": (_fill_timestamp, _read_timestamp),
    "Struct": (fill_struct, read_struct),
    "Value": (fill_value, _read_data),
}


def _map_values(field: Any) -> Any:
    """The field that describes a map's values. None if it is no map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def _setter(field: Any) -> _Fill:
    name, values = field.name, _map_values(field)
    inner = (values or field).message_type
    if inner is None:
        if values:
            return lambda target, items: getattr(target, name).update(items)
        if field.is_repeated:
            return lambda target, items: getattr(target, name).extend(items)
        return lambda target, value: setattr(target, name, value)
    fill = _filler(inner)

    def set_map(target: Any, items: dict[str, Any]) -> None:
        for key, item in items.items():
            fill(getattr(target, name)[key], item)

    def set_list(target: Any, items: list[Any]) -> None:
        for item in items:
            fill(getattr(target, name).add(), item)

    def set_one(target: Any, value: Any) -> None:
        message = getattr(target, name)
        message.SetInParent()
        fill(message, value)

    return set_map if values else set_list if field.is_repeated else set_one


@cache
def _filler(descriptor: Any) -> _Fill:
    if descriptor.name in _WELL_KNOWN:
        return _WELL_KNOWN[descriptor.name][0]
    ours = struct_fields(descriptor.name)
    setters = [(ours[field.name].name, _setter(field)) for field in descriptor.fields]

    def fill(target: Any, value: Any) -> None:
        if type(value) is msgspec.Raw:
            # The engine passes a stored task on as the JSON that it is.
            value = reading.read(value, message_type(descriptor.name).struct)
        try:
            for attribute, set_field in setters:
                if (item := getattr(value, attribute)) is not None:
                    set_field(target, item)
        except ValueError as error:
            if type(value) is Task:
                raise ValueError(f"in task {value.id}, {error}") from error
            raise

    return fill


def message_of(value: Any, kind: MessageType) -> Any:
    message = kind.message_class()
    _filler(message.DESCRIPTOR)(message, value)
    return message


def write(value: Any, kind: MessageType) -> bytes:
    """Raises `TypeError`, `ValueError` or `RecursionError` for what protobuf cannot carry."""
    written: bytes = message_of(value, kind).SerializeToString()
    return written


def _getter(field: Any) -> _Read:
    values = _map_values(field)
    if field.enum_type:
        names = {each.number: each.name for each in field.enum_type.values}
        return lambda number: names.get(number, number)
    if (inner := (values or field).message_type) is None:
        return dict if values else list if field.is_repeated else lambda value: value
    read_one = _reader(inner)
    if values:
        return lambda items: {key: read_one(items[key]) for key in sorted(items)}
    return (lambda items: list(map(read_one, items))) if field.is_repeated else read_one


@cache
def _reader(descriptor: Any) -> _Read:
    if descriptor.name in _WELL_KNOWN:
        return _WELL_KNOWN[descriptor.name][1]
    getters = {field: (field.json_name, _getter(field)) for field in descriptor.fields}
    # protobuf leaves an empty map out, and an OAuth flow must have this one.
    always: dict[str, Any] = {"scopes": {}} if "scopes" in descriptor.fields_by_name else {}

    def read_fields(message: Any) -> dict[str, Any]:
        json = always.copy()
        for field, value in message.ListFields():
            name, get = getters[field]
            json[name] = get(value)
        return json

    return read_fields


def read_json(document: bytes, kind: MessageType) -> dict[str, Any]:
    """In the JSON form, but with files as bytes. Raises `ParseError` or `InvalidParamsError`."""
    try:
        message = kind.message_class.FromString(document)
    except DecodeError as error:
        raise ParseError(
            f"the message is not a valid {kind.message_class.DESCRIPTOR.name}, or its data nests "
            "deeper than the 30 or so levels that protobuf reads"
        ) from error
    try:
        json: dict[str, Any] = _reader(message.DESCRIPTOR)(message)
    except (ValueError, OverflowError) as error:
        raise InvalidParamsError(str(error)) from error
    return json


def read(document: bytes, kind: MessageType, is_answer: bool = False) -> Any:
    """By the same rules as JSON: strictly first, and tolerantly only when that fails."""
    json = read_json(document, kind)
    try:
        return msgspec.convert(json, kind.struct)
    except ValueError:
        return reading.convert(json, kind.struct, is_answer)
