"""JSON values in protobuf's `Value` and `Struct`, where every number is a double."""

from math import isfinite
from typing import Any

import msgspec

from ..wire import encode

# Past this a double is read as a float, since 6.02e23 was never meant to have 24 exact digits.
_LARGEST_INT = 2**64


def _as_json(value: Any) -> Any:
    """What the JSON bindings would have delivered for it."""
    return msgspec.json.decode(encode(value))


def _double(number: int) -> float:
    if abs(number) <= _LARGEST_INT and float(number) == number:
        return float(number)
    shown = f"the number {number}" if number.bit_length() < 256 else "a very large number"
    raise ValueError(f"gRPC carries numbers as doubles, which cannot hold {shown}; use a string")


def fill_value(target: Any, value: Any) -> None:
    """Raises `ValueError` for a whole number that would arrive changed."""
    kind = type(value)
    if kind is str:
        target.string_value = value
    elif kind is int:
        target.number_value = _double(value)
    elif kind is float and isfinite(value):
        target.number_value = value
    elif kind is bool:
        target.bool_value = value
    elif value is None:
        target.null_value = 0
    elif kind is dict:
        fill_struct(target.struct_value, value)
    elif kind is list:
        items = target.list_value
        items.SetInParent()
        for item in value:
            fill_value(items.values.add(), item)
    else:
        fill_value(target, _as_json(value))


def fill_struct(target: Any, value: Any) -> None:
    if type(value) is not dict or not all(type(key) is str for key in value):
        value = _as_json(value)
    if type(value) is not dict:
        raise TypeError("metadata must be a dict")
    target.SetInParent()
    fields = target.fields
    for key, item in value.items():
        fill_value(fields[key], item)


def read_value(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    if kind == "number_value":
        number: float = value.number_value
        if not isfinite(number):
            raise ValueError(f"JSON has no such number as {number}")
        return int(number) if number.is_integer() and abs(number) <= _LARGEST_INT else number
    if kind == "struct_value":
        return read_struct(value.struct_value)
    if kind == "list_value":
        return list(map(read_value, value.list_value.values))
    return None if kind in (None, "null_value") else getattr(value, kind)


def read_struct(struct: Any) -> dict[str, Any]:
    """A map has no order in protobuf. Sorted, it at least reads the same in every process."""
    fields = struct.fields
    return {key: read_value(fields[key]) for key in sorted(fields)}
