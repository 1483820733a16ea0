"""How a message names a skill, and how a card gives each skill's schemas."""

from typing import Any

import msgspec
from msgspec.structs import replace

from .card import AgentCard, AgentExtension
from .errors import UsageError
from .model import Message, Model

# In a message's metadata.
SKILL_ID = "skillId"
SKILLS_EXTENSION = "urn:a2a-aio:skills:1"


class SkillSchemas(Model, frozen=True, forbid_unknown_fields=False):
    """JSON Schemas of the data part that a skill takes, and of those that it gives."""

    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    needs_file: bool = False
    # Only where the card has no security scheme under which to list them.
    scopes: list[str] = []


def for_skill(message: Message, skill: str) -> Message:
    if not (skill and isinstance(skill, str)):
        raise UsageError("`skill` must be a skill's id")
    return replace(message, metadata=(message.metadata or {}) | {SKILL_ID: skill})


def skills_extension(schemas: dict[str, SkillSchemas]) -> AgentExtension:
    about = f"Each skill's JSON Schemas. `{SKILL_ID}` in a message's metadata names a skill."
    return AgentExtension(SKILLS_EXTENSION, about, params=msgspec.to_builtins(schemas))


def schemas_in(card: AgentCard) -> dict[str, SkillSchemas]:
    """By skill. A card is someone else's, so an entry that cannot be read is left out."""
    found = {}
    for extension in card.capabilities.extensions:
        entries = extension.params if extension.uri == SKILLS_EXTENSION else None
        for skill, entry in (entries or {}).items():
            try:
                found[skill] = msgspec.convert(entry, SkillSchemas)
            except msgspec.ValidationError:
                continue
    return found
