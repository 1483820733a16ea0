"""One function as a skill."""

import inspect
import typing
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypedDict, Unpack

from .._util.annotations import signature_of
from .._util.arguments import listed
from ..auth.bearer import scope_names
from ..engine.step_results import function_behind
from ..protocol.card import AgentSkill
from ..protocol.errors import ProtocolError, UsageError
from ..protocol.model import Message
from ..protocol.skills import SkillSchemas
from .inputs import Inputs
from .outputs import Outputs


class SkillOptions(TypedDict, total=False):
    id: str
    name: str
    description: str
    tags: Iterable[str]
    examples: Iterable[str]
    scopes: Iterable[str]
    default: bool
    input_modes: Iterable[str]
    output_modes: Iterable[str]


def _typed_signature(function: Callable[..., Any], nearby: dict[str, Any]) -> inspect.Signature:
    """With annotations that are text turned into types, and without what a partial has bound."""
    is_partial = isinstance(function, partial)
    signature = signature_of(function, follow_wrapped=not is_partial)
    bound = function.keywords if isinstance(function, partial) else {}
    hints = typing.get_type_hints(function_behind(function), None, nearby, True)
    parameters = [each for each in signature.parameters.values() if each.name not in bound]
    return signature.replace(
        parameters=[it.replace(annotation=hints.get(it.name, it.empty)) for it in parameters],
        return_annotation=hints.get("return", Any),
    )


class Skill:
    """`nearby` holds the local names that its annotations may use."""

    def __init__(
        self, function: Callable[..., Any], nearby: dict[str, Any], **options: Unpack[SkillOptions]
    ) -> None:
        self.function = function
        if not callable(function):
            raise UsageError(f"`skill` takes a function; for an id, write `skill(id={function!r})`")
        self._source = function_behind(function)
        self.id = options.get("id") or getattr(self._source, "__name__", "")
        try:
            self._read(function, nearby, options)
        except (UsageError, TypeError, NameError) as error:
            advice = "; define or import its types before it" if type(error) is NameError else ""
            raise UsageError(f"the skill {self.id or function!r}: {error}{advice}") from error

    def _read(
        self, function: Callable[..., Any], nearby: dict[str, Any], options: SkillOptions
    ) -> None:
        if unknown := options.keys() - SkillOptions.__annotations__.keys():
            known = ", ".join(SkillOptions.__annotations__)
            raise UsageError(f"there is no option `{min(unknown)}`; use {known}")
        forms = (function, self._source)
        if not any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in forms):
            raise UsageError("it must be an `async def` function")
        self.scopes = scope_names(options.get("scopes"))
        signature = _typed_signature(function, nearby)
        modes = listed(options.get("input_modes"))
        self.inputs = Inputs(self.id, signature.parameters.values(), modes)
        self.outputs = Outputs(self.id, signature.return_annotation)
        self.schemas = SkillSchemas(self.inputs.schema, self.outputs.schema, self.inputs.needs_file)
        self.in_card = AgentSkill(
            id=self.id,
            name=options.get("name") or self.id,
            description=options.get("description") or inspect.getdoc(self._source) or "",
            tags=listed(options.get("tags")),
            examples=listed(options.get("examples")),
            input_modes=self.inputs.modes,
            output_modes=listed(options.get("output_modes")) or self.outputs.modes,
        )

    def arguments_in(self, message: Message) -> dict[str, Any]:
        try:
            return self.inputs.read(message)
        except ProtocolError as error:
            problem = f"the message does not fit the skill {self.id!r}: {error}"
            raise type(error)(problem) from None
