"""An agent's skills, and which of them a message is for."""

from typing import Any

from ..engine.durable import is_durable
from ..protocol.errors import InvalidParamsError, ProtocolError, UsageError
from ..protocol.model import Message
from ..protocol.skills import SKILL_ID
from .skill import Skill

# A skill, with its arguments if choosing it took reading them.
Choice = tuple[Skill, dict[str, Any] | None]

_LONGEST_ID_SHOWN = 100


class SkillSet:
    def __init__(self) -> None:
        self.by_id: dict[str, Skill] = {}
        # Set once a server has put them in its card.
        self.is_served = False
        self._default: Skill | None = None

    def add(self, skill: Skill, is_default: bool) -> None:
        if self.is_served:
            raise UsageError(f"the skill {skill.id!r} comes too late for the agent's card")
        if skill.id in self.by_id:
            raise UsageError(f"two skills have the id {skill.id!r}; give one an `id=`")
        if is_default and self._default:
            raise UsageError(f"{self._default.id!r} and {skill.id!r} cannot both be the default")
        self.by_id[skill.id] = skill
        self._default = skill if is_default else self._default

    @property
    def ids(self) -> str:
        return ", ".join(self.by_id)

    def get(self, name: Any) -> Skill | None:
        """A caller's metadata may hold anything."""
        return self.by_id.get(name) if isinstance(name, str) else None

    def is_durable_for(self, first_message: Message) -> bool:
        name = (first_message.metadata or {}).get(SKILL_ID)
        skill = self._default if name is None else self.get(name)
        return skill is not None and is_durable(skill.function)

    def of_task(self, first_message: Message) -> Skill:
        return self.choose(first_message, (first_message.metadata or {}).get(SKILL_ID))[0]

    def choose(self, message: Message, name: Any) -> Choice:
        """The skill of a task that begins with this message. `name` is what the caller said."""
        if name is not None:
            if skill := self.get(name):
                return skill, None
            shown = str(name)[:_LONGEST_ID_SHOWN]
            raise InvalidParamsError(f"there is no skill {shown!r}; the skills are {self.ids}")
        if len(self.by_id) == 1:
            return next(iter(self.by_id.values())), None
        problems: dict[Skill, ProtocolError] = {}
        fitting = self._by_fields(message, problems)
        if not (fitting or problems):
            fitting = self._by_shape(message)
        if not (fitting or self._default or problems):
            fitting = self._by_text(message)
        if len(fitting) == 1:
            return fitting[0]
        if self._default and not fitting:
            return self._default, None
        raise self._refusal(fitting, problems)

    def _by_fields(self, message: Message, problems: dict[Skill, ProtocolError]) -> list[Choice]:
        """Those that know the message's fields or files. Any that knows them all comes first."""
        claiming = [skill for skill in self.by_id.values() if skill.inputs.claims(message)]
        if len(claiming) > 1:
            claiming = [it for it in claiming if it.inputs.uses_all_of(message)] or claiming
        return _fitting(claiming, message, problems)

    def _by_shape(self, message: Message) -> list[Choice]:
        """For data that a schema's names do not show to fit, such as a list."""
        if all(part.data is None or part.data == {} for part in message.parts):
            return []
        return _fitting([it for it in self.by_id.values() if it.inputs.is_demanding], message, {})

    def _by_text(self, message: Message) -> list[Choice]:
        is_text = all(part.text is not None or part.data == {} for part in message.parts)
        return [(it, None) for it in self.by_id.values() if is_text and it.inputs.takes_text]

    def _refusal(self, fitting: list[Choice], problems: dict[Skill, ProtocolError]) -> Exception:
        if fitting:
            why = f"the message fits {' and '.join(skill.id for skill, _ in fitting)}"
        else:
            why = "; ".join(map(str, problems.values())) or "the message fits no skill"
        return InvalidParamsError(f"{why}; name one as `{SKILL_ID}` in its metadata: {self.ids}")


def _fitting(
    skills: list[Skill], message: Message, problems: dict[Skill, ProtocolError]
) -> list[Choice]:
    fitting: list[Choice] = []
    for skill in skills:
        try:
            fitting.append((skill, skill.arguments_in(message)))
        except ProtocolError as error:
            problems[skill] = error
    return fitting
