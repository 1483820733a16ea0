"""A skill's parameters: what they ask of a message, and their values for one."""

from collections.abc import Iterable
from inspect import Parameter
from typing import Any

from .._util.annotations import alternatives
from ..engine.context import Context
from ..protocol.errors import ContentTypeNotSupportedError, UsageError
from ..protocol.model import Message, bare_media_type
from .data_inputs import DataParameters
from .file_inputs import ANY_FILE, FileParameter, admits

_JSON, _TEXT = "application/json", "text/plain"


class Inputs:
    def __init__(self, skill: str, parameters: Iterable[Parameter], modes: list[str]) -> None:
        self.context_name: str | None = None
        self._files: list[FileParameter] = []
        file_modes = [mode for mode in modes if bare_media_type(mode) not in (_JSON, _TEXT)]
        others = []
        for each in parameters:
            if each.kind not in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                raise UsageError(f"its parameter `{each}` cannot be given by name")
            is_unannotated = each.annotation is Parameter.empty
            if Context in alternatives(each.annotation) or (is_unannotated and each.name == "ctx"):
                self.context_name = each.name
            elif is_unannotated:
                raise UsageError(f"its parameter `{each.name}` needs a type annotation")
            elif file := FileParameter.of(each, file_modes):
                self._files.append(file)
            else:
                others.append(each)
        # A parameter that takes any file must not take the one that another needs.
        self._files.sort(key=lambda file: (ANY_FILE in file.modes, file.is_list))
        self.needs_file = any(file.is_required for file in self._files)
        self._file_modes = [mode for file in self._files for mode in file.modes] or file_modes
        has_context = self.context_name is not None
        self._data = data = DataParameters(skill, others, has_context) if others else None
        self.schema = data.schema if data else None
        self.is_demanding = bool(data and data.is_demanding)
        fills_from_text = bool(data and data.text_field)
        self.takes_text = fills_from_text or (has_context and not (data or self._file_modes))
        derived = [_JSON if data else "", _TEXT if fills_from_text else "", *self._file_modes]
        self.modes = list(dict.fromkeys(modes or filter(None, derived)))

    def claims(self, message: Message) -> bool:
        """Whether the message has a file or a field that these parameters know."""
        if self._file_modes and any(admits(self._file_modes, each) for each in message.files):
            return True
        if self._data is None:
            return False
        fields = self._data.fields
        for part in message.parts:
            is_object = type(data := part.data) is dict and data
            if is_object and (fields is None or not fields.isdisjoint(data)):
                return True
        return False

    def uses_all_of(self, message: Message) -> bool:
        """Whether it would pass over no field and no file."""
        fields = self._data.fields if self._data else frozenset()
        for part in message.parts:
            if type(data := part.data) is dict:
                if not (fields is None or fields.issuperset(data)):
                    return False
            elif part.is_file and not admits(self._file_modes, part):
                return False
        return True

    def read(self, message: Message) -> dict[str, Any]:
        """The arguments by name. Raises a `ProtocolError` that says what is wrong."""
        arguments: dict[str, Any] = {}
        files = message.files
        for parameter in self._files:
            parameter.take(files, arguments)
        if files and self.context_name is None:
            which = files[0].filename or files[0].media_type or ""
            raise ContentTypeNotSupportedError(f"it has no use for the file {which[:100]!r}")
        if self._data:
            self._data.read(message, bool(arguments), arguments)
        return arguments
