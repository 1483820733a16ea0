"""A skill's return annotation: what the card says of it, and holding the output to it."""

from __future__ import annotations

import operator
import typing
from collections.abc import AsyncIterable, AsyncIterator
from functools import reduce
from typing import Any

import msgspec

from ..protocol.data import data_type, is_pydantic_model
from ..protocol.errors import UsageError
from ..protocol.model import Artifact, Message, Part, TaskArtifactUpdateEvent
from ..protocol.wire import encode
from .annotations import alternatives, bare

_JSON, _ANY = "application/json", "*/*"
# What a handler may give that is not data, with its mode.
_OTHER_OUTPUT = {
    type(None): None,
    str: "text/plain",
    bytes: "application/octet-stream",
    Part: _ANY,
    Artifact: _ANY,
    TaskArtifactUpdateEvent: _ANY,
    Message: None,
}


def _item_type(annotation: Any) -> Any:
    """Of a stream, the type of each item."""
    kind = typing.get_origin(bare(annotation)) or bare(annotation)
    if isinstance(kind, type) and issubclass(kind, AsyncIterable):
        return next(iter(typing.get_args(bare(annotation))), Any)
    return annotation


def _is_list_of_parts(kind: Any) -> bool:
    items = alternatives(typing.get_args(kind)[0]) if typing.get_origin(kind) is list else ()
    return any(item in (Part, Artifact, bytes) for item in items)


class Outputs:
    def __init__(self, skill: str, annotation: Any) -> None:
        self._skill = skill
        items = [_item_type(each) for each in alternatives(annotation)]
        kinds = [kind for item in items for kind in alternatives(item)]
        self._is_checked = Any not in kinds
        others = [kind for kind in kinds if kind in _OTHER_OUTPUT]
        lists = [kind for kind in kinds if _is_list_of_parts(kind)]
        data = [kind for kind in kinds if kind not in others and kind not in lists]
        # A message is progress or a closing word, whatever the output is.
        self._passing = (*others, *[list] * bool(lists), Message)
        # A model was validated as it was made, and its JSON need not read back as it.
        self._models = [kind for kind in data if is_pydantic_model(kind)]
        self._data = self.schema = None
        if data and self._is_checked:
            # A lone type keeps the constraints of its `Annotated`.
            whole = _item_type(annotation) if len(kinds) == 1 else reduce(operator.or_, data)
            self._data = data_type(whole)
            self.schema = self._data.schema("serialization")
        modes = [_JSON] * bool(data) + [_OTHER_OUTPUT[it] for it in others] + [_ANY] * bool(lists)
        self.modes = list(dict.fromkeys(filter(None, modes))) if self._is_checked else []

    def checked_result(self, result: Any) -> Any:
        if not self._is_checked:
            return result
        return (
            self._checked_stream(result) if hasattr(result, "__aiter__") else self._checked(result)
        )

    def _checked(self, item: Any) -> Any:
        """Data keeps only the fields that the annotation has, as the card has promised."""
        if isinstance(item, self._passing):
            return item
        problem = f"it gave a {type(item).__name__}"
        if self._data:
            try:
                is_valid = type(item) in self._models
                value = item if is_valid else self._data.convert(self._fields_of(item))
                # As JSON, so that data which is a string is not taken for text.
                return msgspec.Raw(encode(value)) if isinstance(value, str | bytes) else value
            except (msgspec.ValidationError, TypeError) as error:
                problem = str(error)
        raise UsageError(
            f"the output of the skill {self._skill!r} does not fit its annotation: {problem}"
        )

    def _fields_of(self, item: Any) -> Any:
        if self._models and isinstance(item, tuple(self._models)):
            # A subclass, whose own fields may be private. Its base's serializer leaves them out.
            base = next(kind for kind in self._models if isinstance(item, kind))
            return base.__pydantic_serializer__.to_python(item, mode="json", by_alias=True)
        return item

    async def _checked_stream(self, items: AsyncIterable[Any]) -> AsyncIterator[Any]:
        try:
            async for item in items:
                yield item if item is None else self._checked(item)
        finally:
            if close := getattr(items, "aclose", None):
                await close()
