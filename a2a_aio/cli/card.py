"""Show an agent's card, and what is wrong with it."""

import argparse
from collections.abc import Iterator

from ..client.card_problems import problems
from ..client.deadline import Deadline
from ..client.discovery import find_card
from ..client.endpoints import pins_for
from ..protocol.card import AgentCard
from ..protocol.skills import SkillSchemas, schemas_in
from ..protocol.wire import VERSION_HEADER
from ..ui.card_facts import facts_of, needs_of
from . import calling
from .schema_fields import fields_of
from .terminal import note, one_line, say, say_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the card as it was served")


async def run(args: argparse.Namespace) -> None:
    pins = pins_for(args.a2a_version, args.binding, args.tenant)
    # The client gives a card that is already mended, and the flaws are in the one that was served.
    http = calling.http(args)
    try:
        headers = {VERSION_HEADER: pins.wire.version} if pins.wire else None
        found = await Deadline(args.timeout).bound(find_card(http, headers))
    finally:
        await http.close()
    if args.json:
        say_json(found.json, indent=2)
    else:
        for label, value in _rows(found.card):
            if value:
                say(f"{label:13}{one_line(value)}")
    for problem in dict.fromkeys(problems(found, http, pins)):
        note(f"Problem: {problem}.")


def _rows(card: AgentCard) -> Iterator[tuple[str, str | None]]:
    yield "Name", card.name
    yield "Description", card.description
    yield from facts_of(card)
    schemas = schemas_in(card)
    for skill in card.skills:
        typed = schemas.get(skill.id, SkillSchemas())
        yield "Skill", f"{skill.name} ({skill.id}): {skill.description}"
        yield "  Tags", ", ".join(skill.tags)
        yield "  Auth", needs_of(skill.security_requirements) or " ".join(typed.scopes)
        yield "  Takes", ", ".join(skill.input_modes)
        yield from (("  Field", field) for field in fields_of(typed.input_schema))
        yield "  Gives", ", ".join(skill.output_modes)
        yield from (("  Field", field) for field in fields_of(typed.output_schema))
        yield from (("  Example", example) for example in skill.examples)
