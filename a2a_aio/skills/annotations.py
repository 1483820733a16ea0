"""Takes type annotations apart."""

import typing
from types import UnionType
from typing import Annotated, Any


def bare(annotation: Any) -> Any:
    """Without the `Annotated` around it."""
    is_annotated = typing.get_origin(annotation) is Annotated
    return typing.get_args(annotation)[0] if is_annotated else annotation


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, each bare, or else the one type."""
    kind = bare(annotation)
    if typing.get_origin(kind) in (typing.Union, UnionType):
        return [each for member in typing.get_args(kind) for each in alternatives(member)]
    return [type(None) if kind is None else kind]
