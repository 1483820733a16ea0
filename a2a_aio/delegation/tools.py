"""Remote agents as tools for an LLM, with no dependency on any LLM's SDK."""

import re
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any

import msgspec

from .._util.current import current_owner
from ..auth.caller import HandlerContext
from ..client import A2AClient
from ..protocol.card import AgentSkill
from ..protocol.errors import UsageError
from ..protocol.hints import MAX_DEPTH
from ..protocol.model import Part
from ..protocol.skills import schemas_in
from ..protocol.wire import encode
from .delegate import DEFAULT_TIMEOUT_SECONDS, Delegate
from .result import DelegationResult
from .team import Team

Json = dict[str, Any]

# What both OpenAI and Anthropic accept as a name.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# A card is someone else's text, and goes into every prompt.
_MAX_CARD_CHARACTERS = 1000
_MAX_SCHEMA_BYTES = 32_000
_CONVERSATIONS_KEPT = 10_000

_PROPERTIES: Json = {
    "message": {
        "type": "string",
        "description": "The request, with all that it needs: the agent sees nothing else.",
    },
    "task_id": {
        "type": "string",
        "description": "Only to answer a question from the agent: the task_id that came with it.",
    },
}


class _Arguments(msgspec.Struct):
    message: str
    task_id: str | None = None
    team: str = ""
    lightweight_context: bool | None = None


class ToolAnswer(msgspec.Struct, frozen=True):
    # For the model, whatever has happened.
    text: str
    is_error: bool
    # None if the arguments were wrong, and nothing was sent.
    result: DelegationResult | None = None


class Tool(ABC):
    def __init__(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise UsageError("a tool's name is 1 to 64 letters, digits, underscores and hyphens")
        self.name = name

    @property
    @abstractmethod
    def schema(self) -> Json:
        """The JSON Schema of the arguments."""

    @abstractmethod
    async def describe(self) -> str: ...

    @abstractmethod
    async def _delegate(
        self, arguments: Any, on_behalf_of: HandlerContext | None
    ) -> DelegationResult:
        """Raises `_WrongArguments`."""

    @property
    def _answering_tool(self) -> str:
        """How a model is told which tool takes the answer to a question."""
        return "this tool again"

    async def openai(self) -> Json:
        """The definition for OpenAI's Chat Completions, and the servers that follow it."""
        return {"type": "function", "function": await self._definition("parameters")}

    async def openai_responses(self) -> Json:
        return {"type": "function", **await self._definition("parameters"), "strict": False}

    async def anthropic(self) -> Json:
        return await self._definition("input_schema")

    async def _definition(self, schema_key: str) -> Json:
        return {"name": self.name, "description": await self.describe(), schema_key: self.schema}

    async def __call__(
        self, arguments: Mapping[str, Any] | str, *, on_behalf_of: HandlerContext | None = None
    ) -> str:
        """Takes the model's arguments, as a dict or as JSON. Every outcome is text for it."""
        return (await self.run(arguments, on_behalf_of=on_behalf_of)).text

    async def run(
        self, arguments: Mapping[str, Any] | str, *, on_behalf_of: HandlerContext | None = None
    ) -> ToolAnswer:
        """As a call, for a host that also wants to know how it went."""
        try:
            result = await self._delegate(arguments, on_behalf_of)
        except _WrongArguments as error:
            return ToolAnswer(f"Error: {error}", is_error=True)
        text = _for_model(result, self._answering_tool)
        return ToolAnswer(text, result.error is not None, result)


class _WrongArguments(Exception):
    pass


def _read[T](arguments: Any, kind: type[T]) -> T:
    try:
        given = msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments
        parsed = msgspec.convert(given, kind, strict=False)
    except (ValueError, RecursionError) as error:
        raise _WrongArguments(f"the arguments are wrong: {error}") from error
    if isinstance(parsed, _Arguments) and not parsed.message.strip():
        raise _WrongArguments("`message` is empty.")
    return parsed


def _schema(properties: Json, required: list[str]) -> Json:
    return {
        "type": "object",
        "properties": {name: dict(field) for name, field in properties.items()},
        "required": required,
        "additionalProperties": False,
    }


class A2AAgentTool(Tool):
    """One agent as a tool. With no `description`, its card is fetched for one.

    Each call is a conversation of its own, unless the tool has a `context_id`, or with
    `keep_conversation` the one that the agent gives first.
    """

    def __init__(
        self,
        client: A2AClient,
        name: str = "a2a_agent",
        *,
        description: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        max_depth: int = MAX_DEPTH,
        context_id: str | None = None,
        keep_conversation: bool = False,
        on_behalf_of: HandlerContext | None = None,
    ) -> None:
        super().__init__(name)
        self._context_id = context_id
        self._on_behalf_of = on_behalf_of
        # By the caller whose task the tool is used in, since a server's handlers may share it.
        self._kept: OrderedDict[str | None, str] | None = (
            OrderedDict() if keep_conversation else None
        )
        self._description = description
        self._agent = Delegate(name, client, timeout, None, max_depth)

    @property
    def schema(self) -> Json:
        return _schema(_PROPERTIES, ["message"])

    async def describe(self) -> str:
        if self._description:
            return self._description
        card = await self._agent.client.get_agent_card()
        has_skill_tools = bool(schemas_in(card))
        if has_skill_tools and not any(map(_takes_text, card.skills)):
            return f"Answers a question that the agent {card.name} has asked."[
                :_MAX_CARD_CHARACTERS
            ]
        lines = [f"Sends a request to the agent {card.name}. {card.description}"]
        lines += [
            f"- {skill.name or skill.id}: {skill.description}"
            for skill in card.skills
            if skill.description != card.description
        ]
        return "\n".join(lines)[:_MAX_CARD_CHARACTERS]

    async def skill_tools(self) -> list[Tool]:
        """A tool for each skill that takes typed data and needs no file, with its schema.

        They share this tool's conversation. It is this tool that answers their questions.
        """
        card = await self._agent.client.get_agent_card()
        tools: dict[str, Tool] = {}
        schemas = schemas_in(card)
        for skill in card.skills:
            schema = schemas[skill.id].input_schema if skill.id in schemas else None
            if schema and _suits_a_model(schema) and not schemas[skill.id].needs_file:
                name = re.sub(r"[^A-Za-z0-9_-]", "_", skill.id)[:60] or "skill"
                if name in tools or name == self.name:
                    name = f"{name}_{len(tools)}"
                tools[name] = _SkillTool(name, self, skill, schema)
        return list(tools.values())

    async def _delegate(
        self, arguments: Any, on_behalf_of: HandlerContext | None
    ) -> DelegationResult:
        parsed = _read(arguments, _Arguments)
        return await self._send(parsed.message, None, parsed.task_id, on_behalf_of)

    async def _send(
        self,
        content: Any,
        skill: str | None,
        task_id: str | None,
        on_behalf_of: HandlerContext | None,
    ) -> DelegationResult:
        kept, owner = self._kept, current_owner.get()
        context_id = self._context_id or (kept.get(owner) if kept else None)
        result = await self._agent(
            content,
            skill=skill,
            task_id=task_id,
            context_id=None if task_id else context_id,
            on_behalf_of=on_behalf_of or self._on_behalf_of,
        )
        if kept is not None and result.context_id:
            kept[owner] = kept.pop(owner, result.context_id)
            if len(kept) > _CONVERSATIONS_KEPT:
                kept.popitem(last=False)
        return result


def _suits_a_model(schema: Json) -> bool:
    """A tool's arguments are one object."""
    return schema.get("type") == "object" and len(encode(schema)) <= _MAX_SCHEMA_BYTES


def _takes_text(skill: AgentSkill) -> bool:
    return not skill.input_modes or "text/plain" in skill.input_modes


class _SkillTool(Tool):
    def __init__(self, name: str, agent: A2AAgentTool, skill: AgentSkill, schema: Json) -> None:
        super().__init__(name)
        self._agent = agent
        self._skill = skill
        self._schema = schema

    @property
    def schema(self) -> Json:
        return deepcopy(self._schema)

    @property
    def _answering_tool(self) -> str:
        return f"the tool {self._agent.name}"

    async def describe(self) -> str:
        return (self._skill.description or self._skill.id)[:_MAX_CARD_CHARACTERS]

    async def _delegate(
        self, arguments: Any, on_behalf_of: HandlerContext | None
    ) -> DelegationResult:
        data = _read(arguments, dict[str, Any])
        return await self._agent._send(data, self._skill.id, None, on_behalf_of)


class TeamsTool(Tool):
    """Every team as one tool. `Teams.tool()` makes it."""

    def __init__(
        self,
        teams: Iterable[Team],
        delegate_to_team: Callable[..., Awaitable[DelegationResult]],
        name: str,
        on_behalf_of: HandlerContext | None,
    ) -> None:
        super().__init__(name)
        self._on_behalf_of = on_behalf_of
        self._teams = teams
        self._delegate_to_team = delegate_to_team

    @property
    def schema(self) -> Json:
        team = {"type": "string", "enum": [team.name for team in self._teams]}
        quick = {"type": "boolean", "description": "True if a quick, simple answer is enough."}
        properties = {"team": team, **_PROPERTIES, "lightweight_context": quick}
        return _schema(properties, ["team", "message"])

    async def describe(self) -> str:
        lines = ["Hands work to one of these teams, and returns its answer."]
        for team in self._teams:
            about = f": {team.description}" if team.description else ""
            skills = f" (skills: {', '.join(team.skills)})" if team.skills else ""
            lines.append(f"- {team.name}{about}{skills}")
        return "\n".join(lines)

    async def _delegate(
        self, arguments: Any, on_behalf_of: HandlerContext | None
    ) -> DelegationResult:
        parsed = _read(arguments, _Arguments)
        return await self._delegate_to_team(
            parsed.team,
            parsed.message,
            task_id=parsed.task_id,
            lightweight_context=bool(parsed.lightweight_context),
            on_behalf_of=on_behalf_of or self._on_behalf_of,
        )


def _shown(part: Part) -> str:
    if part.data is not None:
        return encode(part.data).decode()
    name = part.filename or part.media_type or "file"
    size = len(part.raw or b"")
    return f"[{name}: {part.url or f'{size} bytes'}]"


def _for_model(result: DelegationResult, answering_tool: str) -> str:
    parts = (part for artifact in result.artifacts for part in artifact.parts)
    others = [_shown(part) for part in parts if part.text is None]
    answer = "\n".join(filter(None, [result.text, *others]))
    if result.question is not None:
        return (
            f"{answer}\n\n[The agent is waiting ({result.degradation_reason}). To answer, call "
            f"{answering_tool} with task_id {encode(result.task_id).decode()}.]"
        )
    if result.error is not None:
        so_far = f"\n\nIts unfinished output was:\n{answer}" if answer else ""
        return f"{result.status.capitalize()}: {result.error}{so_far}"
    if result.degradation_reason:
        return f"{answer}\n\n[The agent says that this is degraded: {result.degradation_reason}]"
    return answer or "[The agent finished, with no output.]"
