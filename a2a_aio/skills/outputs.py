"""A skill's return annotation: what the card says of it, and holding the output to it."""

import typing
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

import msgspec

from .._util.annotations import alternatives, bare
from ..engine.output import holds_artifacts
from ..protocol.data import DataType, any_of, data_type
from ..protocol.errors import UsageError
from ..protocol.model import Artifact, Message, Part, TaskArtifactUpdateEvent, is_list_of_parts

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
    arguments = typing.get_args(kind) if typing.get_origin(kind) is list else ()
    return any(it in (Part, Artifact, bytes) for each in arguments for it in alternatives(each))


class Outputs:
    def __init__(self, skill: str, annotation: Any) -> None:
        self._skill = skill
        items = [_item_type(each) for each in alternatives(annotation)]
        kinds = [kind for item in items for kind in alternatives(item)]
        self._is_checked = Any not in kinds
        self._takes_lists = any(map(_is_list_of_parts, kinds))
        others = [kind for kind in kinds if kind in _OTHER_OUTPUT]
        data = [kind for kind in kinds if not (kind in others or _is_list_of_parts(kind))]
        # A message is progress or a closing word, whatever the output is.
        self._passing = (*others, Message)
        self._data: dict[Any, DataType] = {}
        self.schema, self.modes = None, []
        if not self._is_checked:
            return
        for kind in data:
            # A lone type keeps the constraints of its `Annotated`.
            self._data[kind] = data_type(_item_type(annotation) if len(kinds) == 1 else kind)
        if data:
            self.schema = any_of([each.schema("serialization") for each in self._data.values()])
        modes = [_JSON if data else None, *map(_OTHER_OUTPUT.get, others)]
        modes.append(_ANY if self._takes_lists else None)
        self.modes = list(dict.fromkeys(filter(None, modes)))

    def checked_result(self, result: Any) -> Any:
        if not self._is_checked:
            return result
        return (
            self._checked_stream(result) if hasattr(result, "__aiter__") else self._checked(result)
        )

    def _checked(self, item: Any) -> Any:
        """Data keeps only the fields that the annotation has, as the card has promised."""
        is_parts = self._takes_lists and (
            item == [] or is_list_of_parts(item) or holds_artifacts(item)
        )
        if is_parts or isinstance(item, self._passing):
            return item
        problem = f"it gave a {type(item).__name__}"
        own = self._data.get(type(item))
        for kind in (own,) if own else self._data.values():
            try:
                return kind.checked_json(item)
            except (msgspec.ValidationError, TypeError) as error:
                problem = str(error)
        raise UsageError(
            f"the output of the skill {self._skill!r} does not fit its annotation: {problem}"
        )

    async def _checked_stream(self, items: AsyncIterable[Any]) -> AsyncIterator[Any]:
        try:
            async for item in items:
                yield item if item is None else self._checked(item)
        finally:
            if close := getattr(items, "aclose", None):
                await close()
