"""A handler that passes each task to one of its skills."""

import sys
from collections.abc import Callable
from inspect import isasyncgen
from typing import Any, Unpack, overload

from ..engine.context import Context
from ..engine.durable import is_durable
from ..engine.endings import TaskRejected
from ..protocol.card import AgentSkill
from ..protocol.errors import ProtocolError
from .skill import Skill, SkillOptions
from .skill_set import SkillSet


class Skills:
    """A handler. Each function that `skill` decorates is a skill in the agent's card."""

    def __init__(self) -> None:
        self._set = SkillSet()
        # What a server reads for its card.
        self.__name__ = "skills"
        self.__doc__ = "An agent with no skills yet."

    @overload
    def skill[F: Callable[..., Any]](
        self, function: F, /, **options: Unpack[SkillOptions]
    ) -> F: ...
    @overload
    def skill[F: Callable[..., Any]](
        self, /, **options: Unpack[SkillOptions]
    ) -> Callable[[F], F]: ...
    def skill(self, function: Any = None, /, **options: Unpack[SkillOptions]) -> Any:
        """Gives the function back unchanged.

        A caller needs all the `scopes`. The `default` skill takes what names no skill and fits no
        other. The rest replace what the card would get from the function.
        """
        nearby = dict(sys._getframe(1).f_locals)

        def add[F: Callable[..., Any]](function: F) -> F:
            self._set.add(Skill(function, nearby, **options), options.get("default", False))
            self.__doc__ = f"An agent with the skills {self._set.ids}."
            return function

        return add if function is None else add(function)

    @property
    def skills(self) -> list[AgentSkill]:
        return [skill.in_card for skill in self._set.by_id.values()]

    @property
    def __a2a_durable__(self) -> bool:
        return any(is_durable(skill.function) for skill in self._set.by_id.values())

    async def __call__(self, ctx: Context) -> Any:
        """Every turn of a task calls the same skill, with the arguments of its first message."""
        skill, arguments = getattr(ctx._call, "prepared", None) or self._prepare(ctx)
        if name := skill.inputs.context_name:
            arguments = arguments | {name: ctx}
        result = skill.function(**arguments)
        return skill.outputs.checked_result(result if isasyncgen(result) else await result)

    def _prepare(self, ctx: Context) -> tuple[Skill, dict[str, Any]]:
        """For a later turn or run, or where another handler stands between the server and us."""
        first = ctx.history[0]
        try:
            skill = self._set.of_task(first)
            if lacking := set(skill.scopes) - ctx.caller.scopes:
                raise TaskRejected(f"The skill {skill.id} needs the scope {min(lacking)}.")
            return skill, skill.arguments_in(first)
        except ProtocolError as error:
            raise TaskRejected(error.message) from error


def skill_set_of(handler: Any) -> SkillSet | None:
    """For a server, which chooses each message's skill before it makes a task."""
    return handler._set if isinstance(handler, Skills) else None
