"""A handler that passes each task to one of its skills."""

from __future__ import annotations

import sys
from collections.abc import Callable
from inspect import isasyncgen
from typing import Any, TypeVar, Unpack, overload

from ..engine.context import Context
from ..engine.durable import is_durable
from ..engine.endings import TaskRejected
from ..protocol.card import AgentSkill
from ..protocol.errors import InvalidParamsError, ProtocolError, UsageError
from ..protocol.model import Message
from ..protocol.skills import SKILL_ID
from .skill import Skill, SkillOptions

F = TypeVar("F", bound=Callable[..., Any])

# A skill, with its arguments if choosing it took reading them.
Choice = tuple[Skill, dict[str, Any] | None]

_LONGEST_ID_SHOWN = 100


class Skills:
    """A handler. Each function that `skill` decorates is a skill in the agent's card."""

    def __init__(self) -> None:
        self._by_id: dict[str, Skill] = {}
        self._default: Skill | None = None
        self._is_served = False
        # What a server reads for its card.
        self.__name__ = "skills"
        self.__doc__ = "An agent with no skills yet."

    @overload
    def skill(self, function: F, /, **options: Unpack[SkillOptions]) -> F: ...
    @overload
    def skill(self, /, **options: Unpack[SkillOptions]) -> Callable[[F], F]: ...
    def skill(self, function: Any = None, /, **options: Unpack[SkillOptions]) -> Any:
        """Gives the function back unchanged.

        A caller needs all the `scopes`. The `default` skill takes what names no skill and fits no
        other. The rest replace what the card would get from the function.
        """
        nearby = dict(sys._getframe(1).f_locals)

        def add(function: F) -> F:
            self._add(Skill(function, nearby, **options), options.get("default", False))
            return function

        return add if function is None else add(function)

    def _add(self, skill: Skill, is_default: bool) -> None:
        if self._is_served:
            raise UsageError(f"the skill {skill.id!r} comes too late for the agent's card")
        if skill.id in self._by_id:
            raise UsageError(f"two skills have the id {skill.id!r}; give one an `id=`")
        if is_default and self._default:
            raise UsageError(f"{self._default.id!r} and {skill.id!r} cannot both be the default")
        self._by_id[skill.id] = skill
        self._default = skill if is_default else self._default
        self.__doc__ = f"An agent with the skills {self._ids}."

    @property
    def _ids(self) -> str:
        return ", ".join(self._by_id)

    @property
    def skills(self) -> list[AgentSkill]:
        return [skill.in_card for skill in self._by_id.values()]

    @property
    def __a2a_durable__(self) -> bool:
        return any(is_durable(skill.function) for skill in self._by_id.values())

    def _serve(self) -> dict[str, Skill]:
        """For a server, whose card then has them all."""
        if not self._by_id:
            raise UsageError("this Skills object has no skill; add them before it is served")
        self._is_served = True
        return self._by_id

    def _is_durable_for(self, first_message: Message) -> bool:
        name = (first_message.metadata or {}).get(SKILL_ID)
        skill = self._by_id.get(name) if isinstance(name, str) else self._default
        return skill is not None and is_durable(skill.function)

    def _named(self, name: Any) -> Skill:
        if skill := self._by_id.get(name) if isinstance(name, str) else None:
            return skill
        shown = str(name)[:_LONGEST_ID_SHOWN]
        raise InvalidParamsError(f"there is no skill {shown!r}; the skills are {self._ids}")

    def _choose(self, message: Message, name: Any) -> Choice:
        """The skill of a task that begins with this message. `name` is what the caller said."""
        if name is not None:
            return self._named(name), None
        skills = self._by_id.values()
        if len(skills) == 1:
            return next(iter(skills)), None
        fitting: list[Choice] = []
        problems = []
        for skill in skills:
            if skill.inputs.claims(message):
                try:
                    fitting.append((skill, skill.arguments_in(message)))
                except ProtocolError as error:
                    problems.append(f"{error}; ")
        if not (fitting or self._default) and all(it.text is not None for it in message.parts):
            fitting = [(skill, None) for skill in skills if skill.inputs.takes_text]
        if len(fitting) > 1:
            fitting = [each for each in fitting if each[0].inputs.uses_all_of(message)] or fitting
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            problems = [f"the message fits {' and '.join(skill.id for skill, _ in fitting)}; "]
        elif self._default:
            return self._default, None
        raise InvalidParamsError(
            f"{''.join(problems) or 'the message fits no skill; '}"
            f"name one as `{SKILL_ID}` in its metadata: {self._ids}"
        )

    async def __call__(self, ctx: Context) -> Any:
        """Every turn of a task calls the same skill, with the arguments of its first message."""
        skill, arguments = getattr(ctx._call, "prepared", None) or self._prepare(ctx)
        if name := skill.inputs.context_name:
            arguments = arguments | {name: ctx}
        result = skill.function(**arguments)
        return skill.outputs.checked_result(result if isasyncgen(result) else await result)

    def _prepare(self, ctx: Context) -> tuple[Skill, dict[str, Any]]:
        """For a later turn or run, or where another handler stands between the server and us."""
        first = ctx._execution.task.history[0]
        try:
            skill, _ = self._choose(first, (first.metadata or {}).get(SKILL_ID))
            if lacking := set(skill.scopes) - ctx.caller.scopes:
                raise TaskRejected(f"The skill {skill.id} needs the scope {min(lacking)}.")
            return skill, skill.arguments_in(first)
        except ProtocolError as error:
            raise TaskRejected(error.message) from error
