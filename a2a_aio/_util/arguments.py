"""Takes options and callbacks in the forms that people pass them in."""

from collections.abc import Iterable
from inspect import isawaitable
from os import PathLike
from typing import Any

# PEM text, or the path of a PEM file.
type Pem = str | bytes | PathLike[str]


def listed[T](value: Iterable[T] | None) -> list[T]:
    """A lone string is one item, not its letters."""
    return [value] if isinstance(value, str) else list(value or ())  # type: ignore[list-item]


def bare_token(text: str) -> str:
    """A token that was read from a file often brings a BOM and a line end with it."""
    return text.lstrip("\ufeff").strip()


def url_path(path: str) -> str:
    """With one slash before it and none after; the root is empty."""
    return f"/{path.strip('/')}".rstrip("/")


async def settled(value: Any) -> Any:
    """The result of a user's function, whether that is plain or async."""
    return await value if isawaitable(value) else value
