"""JSON for people to read. It is written here because JavaScript would round large integers."""

from typing import Any

import msgspec

_LONGEST_STRING = 2_000
_LONGEST_TEXT = 20_000
_DEEPEST = 32


def json_text(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def short_json_text(value: Any) -> str:
    """With long strings cut, so that a file's bytes do not hide the fields around them."""
    plain = msgspec.json.decode(msgspec.json.encode(value))
    return _cut(json_text(_shortened(plain, 0)), _LONGEST_TEXT)


def _cut(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return f"{text[:length]}… ({len(text) - length:,} more characters)"


def _shortened(value: Any, depth: int) -> Any:
    if depth > _DEEPEST:
        return "…"
    if isinstance(value, dict):
        return {name: _shortened(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, depth + 1) for item in value]
    return _cut(value, _LONGEST_STRING) if isinstance(value, str) else value
