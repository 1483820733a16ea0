"""Reads the dicts that a developer writes in place of a card's parts.

A peer's unknown key is ignored, as the specification asks. A developer's is a typing mistake.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from ..protocol.card import AgentSkill, SecurityRequirement
from ..protocol.errors import InvalidParamsError, UsageError
from ..protocol.reading import convert

_type_info = cache(inspect.type_info)


def checked[S: msgspec.Struct](value: object, kind: type[S], option: str) -> S:
    """`value` as a `kind`, with each dict in it made the Struct that it stands for."""
    struct: S = _checked(value, _type_info(kind), option)
    return struct


def _checked(value: Any, info: inspect.Type, path: str) -> Any:
    match info, value:
        case inspect.UnionType(), _ if value is not None:
            return _checked(value, info.types[0], path)
        case inspect.ListType(), list() | tuple():
            return [_checked(item, info.item_type, f"{path}[{n}]") for n, item in enumerate(value)]
        case inspect.DictType(), Mapping():
            each = info.value_type
            return {key: _checked(item, each, f"{path}[{key!r}]") for key, item in value.items()}
        case inspect.StructType(), Mapping():
            return _from_dict(value, info, path)
        case inspect.StructType(), _:
            if not isinstance(value, info.cls):
                raise UsageError(f"`{path}` must be {info.cls.__name__}(...), or a dict of one")
            fields = {
                field.name: _checked(getattr(value, field.name), field.type, f"{path}.{field.name}")
                for field in info.fields
            }
            return replace(value, **fields)
    return value


def _from_dict(given: Mapping[str, Any], info: inspect.StructType, path: str) -> Any:
    types = {key: field.type for field in info.fields for key in (field.name, field.encode_name)}
    # A2A 0.3 names a skill's requirements `security`, and writes each as `{scheme: [scopes]}`.
    if info.cls is AgentSkill:
        types["security"] = types["security_requirements"]
    if info.cls is SecurityRequirement and all(isinstance(v, list | tuple) for v in given.values()):
        given = {"schemes": {scheme: {"list": scopes} for scheme, scopes in given.items()}}
    for key in given:
        if key not in types:
            known = ", ".join(field.name for field in info.fields)
            raise UsageError(f"`{path}` has the unknown key {key!r}; use {known}")
    fields = {key: _checked(item, types[key], f"{path}.{key}") for key, item in given.items()}
    try:
        return convert(fields, info.cls)
    except InvalidParamsError as error:
        raise UsageError(f"`{path}` is not a valid {info.cls.__name__}: {error}") from error
