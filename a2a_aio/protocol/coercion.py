"""Values as other languages' serializers write them, in the types that the specification gives.

These are for agents' answers and cards only: a server refuses a request of the wrong type. Each
gives None where the meaning is not plain, and the field is then left out.
"""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from .stamps import format_timestamp

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "0", "0.0"), False),
}
# No time in seconds is this large, and none in a finer unit is smaller.
_YEAR_5000_IN_SECONDS = 10**11


def _unboxed(value: Any) -> Any:
    """Out of a box such as protobuf's `{"value": 1}` or Go's `{"String": "a", "Valid": true}`."""
    if type(value) is list and len(value) == 1:
        # R and XML converters put each single value in an array.
        return value[0]
    if type(value) is not dict or value.get("Valid") is False:
        return value
    contents = [item for key, item in value.items() if key != "Valid"]
    return contents[0] if len(contents) == 1 else value


def as_text(value: Any) -> str | None:
    if type(value) is str:
        return value
    value = _unboxed(value)
    return str(value) if type(value) in (str, int, float) else None


def as_id(value: Any) -> str | None:
    """Protobuf holds every number as a float, so an id of 7 may come as 7.0 too."""
    return as_text(int(value) if type(value) is float and value.is_integer() else value)


def as_truth(value: Any) -> bool | None:
    return value if type(value) is bool else _TRUTHS.get(str(_unboxed(value)).strip().lower())


def as_count(value: Any) -> int | None:
    with suppress(ValueError, OverflowError):
        return int(float(as_text(value) or ""))
    return None


def as_list(value: Any) -> list[Any]:
    """Lua writes no items as `{}`, PHP a sparse list as an object, and others one item bare."""
    if type(value) is str and value.startswith("[{"):
        value = _decoded(value)
    if type(value) is dict:
        if "$values" in value:
            return as_list(value["$values"])
        if all(map(str.isdecimal, value)):
            value = list(value.values())
    if type(value) is not list:
        return [] if value in (None, "", False) else [value]
    return [item for item in value if item is not None] if None in value else value


def as_keyed_list(value: Any, id_field: str) -> list[Any]:
    """Also from a map of the items by their ids."""
    items = as_list(value)
    is_lone_object = items == [value] and type(value) is dict
    if is_lone_object and "parts" not in value and all(type(it) is dict for it in value.values()):
        return [{id_field: name} | item for name, item in value.items()]
    return items


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError, RecursionError:
        return text


def as_object(value: Any) -> dict[str, Any] | None:
    """Also from JSON in a string, and from a list of entries. PHP writes an empty one as `[]`."""
    if type(value) is str:
        value = _decoded(value)
    if type(value) is list and value and all(type(item) is dict for item in value):
        entries = [{name.lower(): each for name, each in item.items()} for item in value]
        if all(it.keys() == {"key", "value"} and type(it["key"]) is str for it in entries):
            return {entry["key"]: entry["value"] for entry in entries}
    return value if type(value) is dict else None


def as_bytes(value: Any) -> Any:
    """Base64 text from a data URL, or bytes from the array of numbers that Node or Rust writes."""
    if type(value) is str:
        return value.split(";base64,")[-1] if value.startswith("data:") else value
    if type(value) is bytes:
        return value
    numbers: Any = value.get("data", as_list(value)) if type(value) is dict else value
    with suppress(TypeError, ValueError):
        # Java's bytes are signed.
        return bytes(number % 256 for number in numbers)
    return value


def _under_name_with(word: str, fields: dict[str, Any]) -> Any:
    return next((value for name, value in fields.items() if word in name.lower()), None)


def as_timestamp(value: Any) -> str | None:
    """From time since the epoch in any unit, seconds and nanos, or Jackson's array of fields."""
    if type(value) is str:
        return value
    with suppress(TypeError, ValueError, OverflowError, OSError):
        if type(value) is list and len(value) > 1:
            year, month, day, hour, minute, second, nanos = [*value, 0, 0][:7]
            seconds = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
            value = seconds + nanos / 1e9
        elif type(value) is dict and (whole := _under_name_with("sec", value)):
            value = int(whole) + int(_under_name_with("nano", value) or 0) / 1e9
        value = _unboxed(value)
        if type(value) in (int, float) and value > 0:
            while value > _YEAR_5000_IN_SECONDS:
                value /= 1000
            return format_timestamp(round(value * 1000))
    return value if type(value) is str else None
