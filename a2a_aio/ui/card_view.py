"""A card as the page draws it."""

from typing import Any

from ..client.card_problems import problems
from ..client.discovery import FoundCard
from ..client.endpoints import Pins
from ..client.transports.http import Http
from ..protocol.card import AgentSkill
from ..protocol.skills import SkillSchemas, schemas_in
from .card_facts import facts_of, needs_of
from .json_text import json_text


def card_view(found: FoundCard, http: Http, pins: Pins) -> dict[str, Any]:
    card, schemas = found.card, schemas_in(found.card)
    return {
        "name": card.name,
        "description": card.description,
        "facts": [(label, value) for label, value in facts_of(card) if value],
        "skills": [_skill_view(it, schemas.get(it.id, SkillSchemas())) for it in card.skills],
        "problems": list(dict.fromkeys(problems(found, http, pins))),
        "json": json_text(found.json),
    }


def _skill_view(skill: AgentSkill, typed: SkillSchemas) -> dict[str, Any]:
    return {
        "id": skill.id,
        "name": skill.name or skill.id,
        "description": skill.description,
        "tags": skill.tags,
        "examples": skill.examples,
        "needs": needs_of(skill.security_requirements) or " ".join(typed.scopes),
        "inputSchema": typed.input_schema,
        "needsFile": typed.needs_file,
    }
