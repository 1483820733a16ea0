"""Checks JSON against the specification's own definitions, as `a2a-sdk` ships them."""

from functools import cache, reduce
from operator import or_

from a2a.compat.v0_3 import types as types_03
from a2a.types import a2a_pb2
from google.api.field_behavior_pb2 import REQUIRED, field_behavior
from google.protobuf import json_format
from pydantic import TypeAdapter

EVENT_03 = "Task | Message | TaskStatusUpdateEvent | TaskArtifactUpdateEvent"


def check_10(json, name):
    """`json` is the protobuf message of that name, with no unknown field and none missing."""
    message = json_format.ParseDict(json, getattr(a2a_pb2, name)())
    _check_fields(json, message.DESCRIPTOR)


def _check_fields(json, descriptor):
    """Protobuf's parser would let snake_case, nulls and missing required fields pass."""
    if descriptor.full_name.startswith("google.protobuf."):
        return
    fields = {field.json_name: field for field in descriptor.fields}
    for name, field in fields.items():
        if REQUIRED in field.GetOptions().Extensions[field_behavior]:
            assert name in json, f"{descriptor.name} lacks {name}"
    for name, value in json.items():
        assert name in fields, f"{descriptor.name} has no {name}"
        assert value is not None or name == "data"
        inner = fields[name].message_type
        items = value if isinstance(value, list) else [value]
        if inner and inner.GetOptions().map_entry:
            inner, items = inner.fields_by_name["value"].message_type, value.values()
        for item in items if inner else ():
            _check_fields(item, inner)


@cache
def _adapter(names):
    return TypeAdapter(reduce(or_, [getattr(types_03, name) for name in names.split(" | ")]))


def read_03(json, names):
    """What is left of `json` after a trip through one of those 0.3 types, defaults filled in."""
    model = _adapter(names).validate_python(json)
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def check_03(json, names):
    """`json` is one of the 0.3 types named, with no unknown field and none missing."""
    assert read_03(json, names) == json


def check_card_03(json):
    """The card that both versions read has the fields of 1.0 too, which 0.3 readers pass over."""
    assert _is_within(read_03(json, "AgentCard"), json)


def _is_within(part, whole):
    if isinstance(part, dict):
        return all(key in whole and _is_within(part[key], whole[key]) for key in part)
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(_is_within, part, whole, strict=True))
    return part == whole
