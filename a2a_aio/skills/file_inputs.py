"""A skill's parameters that take files."""

import re
import typing
from collections.abc import Iterable
from inspect import Parameter
from typing import Annotated, Any

import msgspec

from .._util.annotations import alternatives, bare, unaliased
from ..protocol.errors import ContentTypeNotSupportedError, InvalidParamsError
from ..protocol.model import Part, bare_media_type

ANY_FILE = "*/*"

_is_media_type = re.compile(r"[\w.+*-]+/[\w.+*-]+").fullmatch


def admits(modes: Iterable[str], file: Part) -> bool:
    media_type = bare_media_type(file.media_type or "application/octet-stream")
    admitting = (media_type, f"{media_type.partition('/')[0]}/*", ANY_FILE)
    return any(bare_media_type(mode) in admitting for mode in modes)


def _media_types_in(annotation: Any) -> list[str]:
    annotation = unaliased(annotation)
    arguments = typing.get_args(annotation)
    notes = arguments[1:] if typing.get_origin(annotation) is Annotated else ()
    own = [each for each in notes if isinstance(each, str) and _is_media_type(each)]
    return own + [media_type for each in arguments for media_type in _media_types_in(each)]


class FileParameter(msgspec.Struct, frozen=True):
    name: str
    modes: list[str]
    is_list: bool
    as_bytes: bool
    is_required: bool

    @classmethod
    def of(cls, parameter: Parameter, modes: list[str]) -> FileParameter | None:
        """For `Part`, `bytes` or a list of either. `Annotated` may name its media types."""
        kinds = [each for each in alternatives(parameter.annotation) if each is not type(None)]
        if len(kinds) != 1:
            return None
        is_list = typing.get_origin(kinds[0]) is list
        kind = bare(next(iter(typing.get_args(kinds[0])), None)) if is_list else kinds[0]
        if kind not in (Part, bytes):
            return None
        modes = _media_types_in(parameter.annotation) or modes or [ANY_FILE]
        is_required = parameter.default is Parameter.empty
        return cls(parameter.name, modes, is_list, kind is bytes, is_required)

    def take(self, files: list[Part], arguments: dict[str, Any]) -> None:
        """Moves its files out of the list."""
        taken = [file for file in files if admits(self.modes, file)][: None if self.is_list else 1]
        taken_ids = set(map(id, taken))
        files[:] = [file for file in files if id(file) not in taken_ids]
        if self.as_bytes and any(file.raw is None for file in taken):
            raise InvalidParamsError(f"`{self.name}` needs the file itself, and not a URL")
        values = [file.raw if self.as_bytes else file for file in taken]
        if values:
            arguments[self.name] = values if self.is_list else values[0]
        elif self.is_required:
            kinds = "" if ANY_FILE in self.modes else f" ({', '.join(self.modes)})"
            refusal = ContentTypeNotSupportedError if files else InvalidParamsError
            raise refusal(f"`{self.name}` needs a file{kinds}")
