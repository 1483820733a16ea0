"""Finds each message's skill before a task is made, and holds its caller to that skill's needs."""

from typing import Any

from msgspec.structs import replace

from ..auth import TokenValidator
from ..auth.caller import Caller
from ..engine.call import Call
from ..protocol.card import AgentCard, AgentSkill, SecurityRequirement, StringList
from ..protocol.errors import InvalidParamsError, UsageError
from ..protocol.model import Message
from ..protocol.operations import SendMessageRequest
from ..protocol.skills import SKILL_ID, for_skill, skills_extension
from ..skills import SkillSet, skill_set_of
from .capabilities import challenge
from .card import overlaid

# Any one of these sets of scopes is enough, for a caller who has logged in.
Needs = list[frozenset[str]]


def with_typed_skills(card: AgentCard, skill_set: SkillSet) -> AgentCard:
    """The card with each skill's schemas and scopes. What it says of a skill already stands."""
    typed, given = skill_set.by_id, {skill.id: skill for skill in card.skills}
    if not typed:
        raise UsageError("this Skills object has no skill; add them before it is served")
    skill_set.is_served = True
    if unknown := given.keys() - typed.keys():
        raise UsageError(f"the card names the skill {min(unknown)!r}, which the handler lacks")
    skills, schemas = [], {}
    for skill in typed.values():
        shown = overlaid(skill.in_card, given.get(skill.id, skill.in_card))
        ways_in = shown.security_requirements or card.security_requirements
        schemas[skill.id] = skill.schemas
        if skill.scopes and any(way.schemes for way in ways_in):
            needs = [_with_scopes(way, skill.scopes) for way in ways_in if way.schemes]
            shown = replace(shown, security_requirements=needs)
        elif skill.scopes:
            schemas[skill.id] = replace(skill.schemas, scopes=list(skill.scopes))
        skills.append(shown)
    extensions = [*card.capabilities.extensions, skills_extension(schemas)]
    return replace(
        card, skills=skills, capabilities=replace(card.capabilities, extensions=extensions)
    )


def _with_scopes(way_in: SecurityRequirement, scopes: tuple[str, ...]) -> SecurityRequirement:
    return SecurityRequirement(
        {
            name: StringList(list(dict.fromkeys([*others.items, *scopes])))
            for name, others in way_in.schemes.items()
        }
    )


class SkillChecks:
    """`auth` is what checks callers, or None if they all get in with no name."""

    def __init__(self, handler: Any, card: AgentCard, auth: Any) -> None:
        self._typed = skill_set_of(handler)
        self._auth = auth
        self._every_caller_has = frozenset(getattr(auth, "required_scopes", ()))
        self._needs: dict[str, Needs] = {}
        for skill in card.skills:
            needs = self._needs_of(skill, card)
            if needs and self._needs.setdefault(skill.id, needs) != needs:
                raise UsageError(f"the two cards ask different things for the skill {skill.id!r}")
        if self._needs and auth is None:
            raise UsageError(
                f"the skill {min(self._needs)!r} is only for some callers, so the agent needs a "
                "validator or a function as `auth`"
            )
        # Where the skill is not known, a need can be held only if every skill has it.
        self._shared_skill = None if self._typed else next(iter(self._needs), None)
        if self._shared_skill:
            needs = self._needs[self._shared_skill]
            if any(self._needs.get(skill.id) != needs for skill in card.skills):
                raise _unenforceable(self._shared_skill)
        self.has_any = bool(self._typed or self._needs)

    def _needs_of(self, skill: AgentSkill, card: AgentCard) -> Needs:
        """Empty if whoever gets in at all may use the skill."""
        typed = self._typed.get(skill.id) if self._typed else None
        own = frozenset(typed.scopes if typed else ())
        ways = [way for way in skill.security_requirements if self._can_check(way, card)]
        if skill.security_requirements and not ways:
            raise UsageError(
                f"the skill {skill.id!r} needs a security scheme that this agent's `auth` does "
                "not check; a validator checks only bearer tokens"
            )
        # A way in with no scheme is open to anyone.
        if not (own or (ways and all(way.schemes for way in ways))):
            return []
        needs = [own | _scopes_of(way) for way in ways] or [own]
        is_met = isinstance(self._auth, TokenValidator) and any(
            scopes <= self._every_caller_has for scopes in needs
        )
        return [] if is_met else needs

    def _can_check(self, way_in: SecurityRequirement, card: AgentCard) -> bool:
        if not isinstance(self._auth, TokenValidator):
            return True
        for scheme in filter(None, map(card.security_schemes.get, way_in.schemes)):
            http = scheme.http_auth_security_scheme
            is_bearer = http is not None and http.scheme.lower() == "bearer"
            is_oauth = scheme.oauth2_security_scheme or scheme.open_id_connect_security_scheme
            if not (is_bearer or is_oauth):
                return False
        return True

    def check_card(self, card: AgentCard) -> None:
        """For a card that is made for one caller. It must promise nothing that is not held."""
        for skill in card.skills:
            held = self._needs.get(self._shared_skill or skill.id, [])
            if self._needs_of(skill, card) not in ([], held):
                raise _unenforceable(skill.id)

    def admit(self, request: SendMessageRequest, call: Call) -> tuple[SendMessageRequest, Call]:
        """A new task's message gets the id of its skill, and so the task stays with that."""
        message = request.message
        if self._typed is None:
            self._check_caller(self._shared_skill, call.caller)
        elif not message.task_id:
            name = _skill_named(request)
            skill, arguments = self._typed.choose(message, name)
            if self._needs:
                self._check_caller(skill.id, call.caller)
            if arguments is None:
                arguments = skill.arguments_in(message)
            call = replace(call, prepared=(skill, arguments))
            if name is None or SKILL_ID not in (message.metadata or ()):
                request = replace(request, message=for_skill(message, skill.id))
        return request, call

    def admit_to_task(self, first: Message, request: SendMessageRequest, caller: Caller) -> None:
        """For a later message, which the engine has found the task of."""
        if self._typed:
            skill = self._typed.of_task(first)
            if _skill_named(request) not in (None, skill.id):
                raise InvalidParamsError(
                    f"this task is with the skill {skill.id!r}; leave out `taskId` to use another"
                )
            self._check_caller(skill.id, caller)

    def known_skill(self, params: Any) -> str | None:
        """The one that a request names. Any other name is the caller's own text."""
        name = _skill_named(params) if isinstance(params, SendMessageRequest) else None
        skill = self._typed.get(name) if self._typed else None
        return skill.id if skill else None

    def _check_caller(self, skill: str | None, caller: Caller) -> None:
        if not (needs := self._needs.get(skill or "")):
            return
        if caller.is_anonymous:
            raise challenge(401, f"the skill {skill!r} is only for callers that log in")
        if not any(scopes <= caller.scopes for scopes in needs):
            reason = (
                f"the skill {skill!r} needs the scope {' '.join(sorted(needs[0] - caller.scopes))}"
            )
            scope = " ".join(sorted(needs[0] | self._every_caller_has))
            raise challenge(403, reason, error="insufficient_scope", scope=scope)


def _scopes_of(way_in: SecurityRequirement) -> set[str]:
    return {scope for scopes in way_in.schemes.values() for scope in scopes.items}


def _skill_named(request: SendMessageRequest) -> Any:
    """Some clients can set only the request's metadata."""
    for metadata in (request.message.metadata, request.metadata):
        if metadata and SKILL_ID in metadata:
            return metadata[SKILL_ID]
    return None


def _unenforceable(skill: str) -> UsageError:
    return UsageError(
        f"the skill {skill!r} has `security_requirements` that cannot be enforced, since this "
        "handler does not say which skill a message is for; use `Skills`, or give every skill "
        "the same requirements"
    )
