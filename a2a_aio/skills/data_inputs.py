"""A skill's parameters that take data. One of an object type is the whole data part.

Any others are each a field of it.
"""

import typing
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

import msgspec

from .._util.annotations import alternatives, bare
from ..protocol.data import Schema, data_type, is_record_type, needs_pydantic
from ..protocol.errors import InvalidParamsError
from ..protocol.model import Message


def _is_object(annotation: Any) -> bool:
    kinds = [typing.get_origin(it) or it for it in alternatives(annotation) if it is not type(None)]
    return all(
        is_record_type(kind) or (isinstance(kind, type) and issubclass(kind, Mapping))
        for kind in kinds
    )


def _record_of(name: str, parameters: list[Parameter]) -> Any:
    """A type with a field for each parameter. It refuses others, which are most likely typos."""
    if needs_pydantic(*(it for each in parameters for it in (each.annotation, each.default))):
        return _model_of(name, parameters)
    fields: list[Any] = []
    for each in parameters:
        default = each.default
        if isinstance(default, list | dict | set):
            default = msgspec.field(default_factory=partial(deepcopy, default))
        fields.append((each.name, each.annotation, *([] if default is each.empty else [default])))
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)


def _model_of(name: str, parameters: list[Parameter]) -> Any:
    from pydantic import ConfigDict, Field, create_model

    fields: dict[str, Any] = {}
    for at, each in enumerate(parameters):
        kind = bare(each.annotation)
        notes = () if kind is each.annotation else typing.get_args(each.annotation)[1:]
        # Under an alias, since a model may not have a field such as `json`. The user's own wins.
        annotation = Annotated[(kind, Field(alias=each.name), *notes)]  # type: ignore[valid-type]
        fields[f"field{at}"] = annotation, ... if each.default is each.empty else each.default
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


def _is_free_text(field: Schema) -> bool:
    choices = [it for it in field.get("anyOf", [field]) if it.get("type") != "null"]
    return all(
        it.get("type") == "string" and not {"enum", "const", "format"} & it.keys() for it in choices
    )


class DataParameters:
    """`has_context` says whether the function can read a message's text by itself."""

    def __init__(self, skill: str, parameters: list[Parameter], has_context: bool) -> None:
        self._names = [each.name for each in parameters]
        self._has_context = has_context
        first, kind = parameters[0], None
        self._is_whole = len(parameters) == 1 and _is_object(first.annotation)
        self._may_be_absent = self._is_whole and first.default is not first.empty
        if self._is_whole:
            present = [it for it in alternatives(first.annotation) if it is not type(None)]
            is_optional = len(present) == 1 < len(alternatives(first.annotation))
            kind = present[0] if is_optional else first.annotation
        self._type = data_type(kind or _record_of(skill, parameters))
        self.schema = self._type.schema("validation")
        properties, required = self.schema.get("properties"), self.schema.get("required", [])
        # None where the schema does not list them, as for a mapping or a union.
        is_open = properties is None and self.schema.get("type", "object") == "object"
        self.fields = None if is_open else frozenset(properties or ())
        # Whether data that merely fits is thereby likely to be meant for it.
        self.is_demanding = bool(required) or self.schema.get("type") != "object"
        # The one field that a message's text can fill.
        self.text_field: str | None = None
        if properties and not self._is_whole:
            texts = [name for name, field in properties.items() if _is_free_text(field)]
            candidates = required or ([] if has_context else texts)
            if len(candidates) == 1 and candidates[0] in texts:
                self.text_field = candidates[0]

    def read(self, message: Message, has_file: bool, arguments: dict[str, Any]) -> None:
        """`has_file` says whether another parameter has taken something of the message."""
        values = [part.data for part in message.parts if part.data is not None]
        if not (self._is_whole and values):
            values = self._fields_in(message, values, has_file)
            if self._may_be_absent and values == [{}]:
                return
        problem = None
        for each in values:
            try:
                value = self._type.convert(each)
                break
            except msgspec.ValidationError as error:
                problem = problem or error
        else:
            raise InvalidParamsError(str(problem))
        if self._is_whole:
            arguments[self._names[0]] = value
        else:
            is_struct = isinstance(value, msgspec.Struct)
            fields = msgspec.structs.astuple(value) if is_struct else dict(value).values()
            arguments.update(zip(self._names, fields, strict=True))

    def _fields_in(self, message: Message, values: list[Any], has_file: bool) -> list[Any]:
        """The fields of all its data parts as one object, and those that its text gives."""
        if not all(type(each) is dict for each in values):
            return values
        fields = {name: value for each in values for name, value in each.items()}
        if (values and self.text_field in (None, *fields)) or not (text := message.text):
            return [fields]
        if not values and (json := self._object_in(text)) is not None:
            return [json]
        if self.text_field:
            return [fields | {self.text_field: text}]
        if not (has_file or self._has_context):
            named = (
                f" with the fields {', '.join(self.schema['properties'])}" if self.fields else ""
            )
            raise InvalidParamsError(f"it needs a data part{named}, and not text")
        return [fields]

    def _object_in(self, text: str) -> Any:
        """As from a chat, or from a model that can send only text."""
        if not text.lstrip().startswith("{"):
            return None
        try:
            json = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            if self.text_field or self._has_context:
                return None
            raise InvalidParamsError(f"its text is not JSON: {error}") from None
        return json if self.text_field in (None, *json) else None
