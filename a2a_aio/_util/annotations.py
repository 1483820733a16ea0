"""Takes type annotations apart."""

import typing
from annotationlib import Format
from collections.abc import Callable
from inspect import Signature, signature
from typing import Annotated, Any, TypeAliasType


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> Signature:
    """Its annotations may name what only a type checker has imported."""
    return signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)


def unaliased(annotation: Any) -> Any:
    """What a name from a `type` statement stands for, with any arguments filled in."""
    while isinstance(alias := typing.get_origin(annotation) or annotation, TypeAliasType):
        given = dict(zip(alias.__type_params__, typing.get_args(annotation), strict=False))
        annotation = alias.__value__
        if given and (unfilled := getattr(annotation, "__parameters__", ())):
            annotation = annotation[*(given.get(each, each) for each in unfilled)]
        elif isinstance(annotation, typing.TypeVar):
            annotation = given.get(annotation, Any)
    return annotation


def bare(annotation: Any) -> Any:
    """Without the alias or the `Annotated` around it."""
    kind = unaliased(annotation)
    return bare(typing.get_args(kind)[0]) if typing.get_origin(kind) is Annotated else kind


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, each bare, or else the one type."""
    kind = bare(annotation)
    if typing.get_origin(kind) is typing.Union:
        return [each for member in typing.get_args(kind) for each in alternatives(member)]
    return [type(None) if kind is None else kind]
