"""A skill's parameters: what they ask of a message, and their values for one."""

from __future__ import annotations

import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Annotated, Any

import msgspec

from ..engine.context import Context
from ..protocol.data import DataType, data_type, is_record_type, needs_pydantic
from ..protocol.errors import ContentTypeNotSupportedError, InvalidParamsError, UsageError
from ..protocol.model import Message, Part, bare_media_type
from .annotations import alternatives, bare

_JSON, _TEXT, _ANY_FILE = "application/json", "text/plain", "*/*"


def _admits(modes: Iterable[str], file: Part) -> bool:
    media_type = bare_media_type(file.media_type or "application/octet-stream")
    admitting = (media_type, f"{media_type.partition('/')[0]}/*", _ANY_FILE)
    return any(bare_media_type(mode) in admitting for mode in modes)


class _FileParameter(msgspec.Struct, frozen=True):
    name: str
    modes: list[str]
    is_list: bool
    as_bytes: bool
    is_required: bool

    @classmethod
    def of(cls, parameter: Parameter, modes: list[str]) -> _FileParameter | None:
        """For `Part`, `bytes` or a list of either. Text in `Annotated` names media types."""
        kinds = [each for each in alternatives(parameter.annotation) if each is not type(None)]
        is_list = typing.get_origin(kinds[0]) is list if kinds else False
        kind = bare(typing.get_args(kinds[0])[0]) if is_list else next(iter(kinds), None)
        if len(kinds) != 1 or kind not in (Part, bytes):
            return None
        own = _texts_in(parameter.annotation)
        is_required = parameter.default is Parameter.empty
        return cls(parameter.name, own or modes or [_ANY_FILE], is_list, kind is bytes, is_required)

    def take(self, files: list[Part], arguments: dict[str, Any]) -> None:
        """Moves its files out of the list."""
        taken = [file for file in files if _admits(self.modes, file)][: None if self.is_list else 1]
        files[:] = [file for file in files if not any(file is each for each in taken)]
        if self.as_bytes and any(file.raw is None for file in taken):
            raise InvalidParamsError(f"`{self.name}` needs the file itself, and not a URL")
        values = [file.raw if self.as_bytes else file for file in taken]
        if values:
            arguments[self.name] = values if self.is_list else values[0]
        elif self.is_required:
            kinds = "" if _ANY_FILE in self.modes else f" ({', '.join(self.modes)})"
            refusal = ContentTypeNotSupportedError if files else InvalidParamsError
            raise refusal(f"`{self.name}` needs a file{kinds}")


def _texts_in(annotation: Any) -> list[str]:
    arguments = typing.get_args(annotation)
    own = arguments[1:] if typing.get_origin(annotation) is Annotated else ()
    inner = (text for each in arguments for text in _texts_in(each))
    return [*(each for each in own if isinstance(each, str)), *inner]


def _is_object(annotation: Any) -> bool:
    kind = typing.get_origin(bare(annotation)) or bare(annotation)
    return is_record_type(kind) or (isinstance(kind, type) and issubclass(kind, Mapping))


def _record_of(name: str, parameters: list[Parameter]) -> Any:
    """A type with a field for each parameter. It refuses others, which are most likely typos."""
    if any(needs_pydantic(each.annotation) or needs_pydantic(each.default) for each in parameters):
        from pydantic import ConfigDict, Field, create_model

        # Under aliases, since a model may not have a field such as `json` or `_id`.
        fields: dict[str, Any] = {
            f"field{at}": (
                Annotated[each.annotation, Field(alias=each.name)],
                ... if each.default is Parameter.empty else each.default,
            )
            for at, each in enumerate(parameters)
        }
        return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
    defined = [
        (each.name, each.annotation, *([] if each.default is Parameter.empty else [each.default]))
        for each in parameters
    ]
    return msgspec.defstruct(name, defined, kw_only=True, forbid_unknown_fields=True)  # type: ignore[arg-type]


class Inputs:
    """One parameter of an object type is the whole data part. Any others are each a field of it."""

    def __init__(self, skill: str, parameters: Iterable[Parameter], modes: list[str]) -> None:
        self.context_name: str | None = None
        self._files: list[_FileParameter] = []
        file_modes = [mode for mode in modes if bare_media_type(mode) not in (_JSON, _TEXT)]
        fields = []
        for each in parameters:
            if each.kind not in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                raise UsageError(f"its parameter `{each}` cannot be given by name")
            is_unannotated = each.annotation is Parameter.empty
            if each.annotation is Context or (is_unannotated and each.name == "ctx"):
                self.context_name = each.name
            elif is_unannotated:
                raise UsageError(f"its parameter `{each.name}` needs a type annotation")
            elif file := _FileParameter.of(each, file_modes):
                self._files.append(file)
            else:
                fields.append(each)
        # A parameter that takes any file must not take the one that another needs.
        self._files.sort(key=lambda file: (_ANY_FILE in file.modes, file.is_list))
        self.needs_file = any(file.is_required for file in self._files)
        self._names = [each.name for each in fields]
        self._is_whole = len(fields) == 1 and _is_object(fields[0].annotation)
        self._data: DataType | None = None
        self.schema = None
        if fields:
            self._data = data_type(
                fields[0].annotation if self._is_whole else _record_of(skill, fields)
            )
            self.schema = self._data.schema("validation")
        # None for a mapping, which takes any.
        known = self.schema.get("properties") if self.schema else ()
        self._fields = None if known is None else frozenset(known)
        # The one parameter that a message of plain text can fill.
        needed = [each for each in fields if each.default is Parameter.empty]
        is_text = len(needed) == 1 and bare(needed[0].annotation) is str
        self._text_name = needed[0].name if is_text else None
        self._file_modes = [mode for file in self._files for mode in file.modes] or file_modes
        derived = [_JSON] * bool(fields) + [_TEXT] * is_text + self._file_modes
        self.modes = list(dict.fromkeys(modes or derived))

    @property
    def takes_text(self) -> bool:
        return bool(self._text_name) or not (self._data or self._file_modes)

    def claims(self, message: Message) -> bool:
        """Whether the message has data or a file that looks meant for these parameters."""
        if self._file_modes and any(_admits(self._file_modes, each) for each in message.files):
            return True
        for part in message.parts if self._data else ():
            if type(data := part.data) is dict and (
                self._fields is None or not data or not self._fields.isdisjoint(data)
            ):
                return True
        return False

    def uses_all_of(self, message: Message) -> bool:
        """Whether it would pass over no field and no file."""
        keys = {key for part in message.parts if type(part.data) is dict for key in part.data}
        takes_files = all(_admits(self._file_modes, file) for file in message.files)
        return takes_files and (self._fields is None or keys <= self._fields)

    def read(self, message: Message) -> dict[str, Any]:
        """The arguments by name. Raises a `ProtocolError` that says what is wrong."""
        arguments: dict[str, Any] = {}
        if self._files:
            files = message.files
            for parameter in self._files:
                parameter.take(files, arguments)
        if self._data:
            value = self._value_in(message, self._data)
            if self._is_whole:
                arguments[self._names[0]] = value
            else:
                is_struct = isinstance(value, msgspec.Struct)
                fields = msgspec.structs.astuple(value) if is_struct else dict(value).values()
                arguments.update(zip(self._names, fields, strict=True))
        return arguments

    def _value_in(self, message: Message, kind: DataType) -> Any:
        problem = None
        for data in [p.data for p in message.parts if p.data is not None] or [self._text(message)]:
            try:
                return kind.convert(data)
            except msgspec.ValidationError as error:
                problem = problem or error
        raise InvalidParamsError(str(problem))

    def _text(self, message: Message) -> Any:
        """What stands for the data part of a message that has none."""
        text = message.text
        if self._text_name and text:
            return {self._text_name: text}
        if text.lstrip().startswith("{"):
            # As from a chat, or from a model that can send only text.
            with suppress(msgspec.DecodeError, RecursionError):
                return msgspec.json.decode(text)
        return {}
