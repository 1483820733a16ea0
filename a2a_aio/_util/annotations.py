"""Takes type annotations apart."""

import typing
from annotationlib import Format, ForwardRef
from collections.abc import Callable
from inspect import Signature, signature
from typing import Annotated, Any, TypeAliasType, TypeVar


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> Signature:
    """Its annotations may name what only a type checker has imported."""
    return signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)


def unaliased(annotation: Any) -> Any:
    """What a name from a `type` statement stands for, with its arguments filled in.

    An alias that would lose something by that stays whole, for msgspec or pydantic to read.
    """
    alias = typing.get_origin(annotation) or annotation
    if not isinstance(alias, TypeAliasType):
        return annotation
    value, parameters = alias.__value__, alias.__type_params__
    is_variadic = any(type(each) is not TypeVar for each in parameters)
    if is_variadic or _has_constraints(value) or _has_quoted_names(value):
        return annotation
    given = {each: each.__default__ if each.has_default() else Any for each in parameters}
    given.update(zip(parameters, typing.get_args(annotation), strict=False))
    if unfilled := parameters and getattr(value, "__parameters__", ()):
        value = value[*(given.get(each, each) for each in unfilled)]
    return unaliased(given.get(value, value) if type(value) is TypeVar else value)


def _has_constraints(kind: Any) -> bool:
    """Text in an `Annotated` is no constraint, but a note such as a media type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return not all(isinstance(each, str) for each in arguments[1:])
    return origin is typing.Union and any(map(_has_constraints, arguments))


def _has_quoted_names(kind: Any) -> bool:
    """Only the alias knows in which module to look them up."""
    arguments = typing.get_args(kind)
    inner = arguments[:1] if typing.get_origin(kind) is Annotated else arguments
    return isinstance(kind, str | ForwardRef) or any(map(_has_quoted_names, inner))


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
