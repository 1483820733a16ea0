"""A JSON Schema's fields, a line each. A schema is someone else's, and may hold anything."""

from typing import Any

from ..protocol.wire import encode

_DEEPEST = 4


def _as(kind: type[Any], value: Any) -> Any:
    return value if isinstance(value, kind) else kind()


def fields_of(schema: dict[str, Any] | None) -> list[str]:
    if not schema:
        return []
    definitions = _as(dict, schema.get("$defs"))
    if not (properties := _as(dict, schema.get("properties"))):
        return [] if schema.get("type") == "object" else [_type_of(schema, definitions)]
    lines = []
    for name, field in properties.items():
        field = _as(dict, field)
        line = f"{name}: {_type_of(field, definitions)}"
        if "default" in field:
            line += f" = {encode(field['default']).decode()}"
        elif name not in _as(list, schema.get("required")):
            line += " (optional)"
        lines.append(f"{line}. {field['description']}" if field.get("description") else line)
    return lines


def _type_of(schema: Any, definitions: dict[str, Any], depth: int = 0) -> str:
    schema = _as(dict, schema) if depth < _DEEPEST else {}
    if "$ref" in schema:
        name = str(schema["$ref"]).rpartition("/")[2]
        named = _as(dict, definitions.get(name))
        return _type_of(named, {}, depth + 1) if "enum" in named else name
    if values := _as(list, schema.get("enum")):
        return " | ".join(encode(value).decode() for value in values)
    if choices := _as(list, schema.get("anyOf") or schema.get("oneOf")):
        return " | ".join(_type_of(each, definitions, depth + 1) for each in choices)
    if schema.get("type") == "array":
        return f"list of {_type_of(schema.get('items'), definitions, depth + 1)}"
    return str(schema.get("format") or schema.get("type") or "any")
