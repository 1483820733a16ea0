"""Show an agent's card, and what is wrong with it."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from ..client.deadline import Deadline
from ..client.discovery import find_card
from ..client.endpoints import pins_for
from ..protocol.card import AgentCard, SecurityRequirement, SecurityScheme
from ..protocol.skills import SkillSchemas, schemas_in
from ..protocol.wire import VERSION_HEADER
from . import calling
from .card_problems import problems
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
    yield "Version", card.version
    if card.provider:
        yield "Provider", f"{card.provider.organization} {card.provider.url}"
    yield "Docs", card.documentation_url
    for each in card.supported_interfaces:
        tenant = f", tenant {each.tenant}" if each.tenant else ""
        yield "Interface", f"{each.url} ({each.protocol_binding} {each.protocol_version}{tenant})"
    able = {
        "streaming": card.capabilities.streaming,
        "push notifications": card.capabilities.push_notifications,
        "extended card": card.capabilities.extended_agent_card,
    }
    yield "Offers", ", ".join(name for name, is_offered in able.items() if is_offered)
    for extension in card.capabilities.extensions:
        yield "Extension", extension.uri + (" (required)" if extension.required else "")
    yield "Takes", ", ".join(card.default_input_modes)
    yield "Gives", ", ".join(card.default_output_modes)
    for name, scheme in card.security_schemes.items():
        yield "Scheme", f"{name}: {_scheme(scheme)}"
    yield "Auth", _needs(card.security_requirements) or "none declared"
    if card.signatures:
        yield "Signatures", f"{len(card.signatures)}, not checked"
    schemas = schemas_in(card)
    for skill in card.skills:
        typed = schemas.get(skill.id, SkillSchemas())
        yield "Skill", f"{skill.name} ({skill.id}): {skill.description}"
        yield "  Tags", ", ".join(skill.tags)
        yield "  Auth", _needs(skill.security_requirements) or " ".join(typed.scopes)
        yield "  Takes", ", ".join(skill.input_modes)
        yield from (("  Field", field) for field in fields_of(typed.input_schema))
        yield "  Gives", ", ".join(skill.output_modes)
        yield from (("  Field", field) for field in fields_of(typed.output_schema))
        yield from (("  Example", example) for example in skill.examples)


def _scheme(scheme: SecurityScheme) -> str:
    if key := scheme.api_key_security_scheme:
        return f"API key in the {key.location} {key.name}"
    if http := scheme.http_auth_security_scheme:
        return f"HTTP {http.scheme} {http.bearer_format or ''}"
    if oauth := scheme.oauth2_security_scheme:
        flow = oauth.flows.client_credentials
        return f"OAuth 2, client credentials from {flow.token_url}" if flow else "OAuth 2"
    if open_id := scheme.open_id_connect_security_scheme:
        return f"OpenID Connect, {open_id.open_id_connect_url}"
    return "mutual TLS" if scheme.mtls_security_scheme else "of an unknown kind"


def _needs(requirements: list[SecurityRequirement]) -> str:
    return ", or ".join(
        " and ".join(
            f"{name} ({' '.join(scopes.items)})" if scopes.items else name
            for name, scopes in requirement.schemes.items()
        )
        or "nothing"
        for requirement in requirements
    )
