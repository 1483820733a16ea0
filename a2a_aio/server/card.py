"""Builds an agent's card from its options."""

import inspect
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from .._util.arguments import listed
from .._util.urls import http_url
from ..auth import TokenValidator
from ..protocol.card import (
    IDEMPOTENCY,
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentSkill,
    HTTPAuthSecurityScheme,
    OAuth2SecurityScheme,
    OAuthFlow,
    OAuthFlows,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from ..protocol.errors import UsageError
from ..protocol.identity import SERVER_EXTENSION, OurServer, our_server_in_card
from ..protocol.skills import SKILLS_EXTENSION
from ..skills import Skills
from .card_fields import checked
from .options import Options

_IDEMPOTENCY = AgentExtension(
    IDEMPOTENCY, "A send that repeats an Idempotency-Key header runs once."
)
# These hold whether or not a request activates them.
LIBRARY_EXTENSIONS = frozenset({IDEMPOTENCY, SERVER_EXTENSION, SKILLS_EXTENSION})
_OF_THE_ROUTE = (IDEMPOTENCY, SERVER_EXTENSION)
_ANY_CONTENT = ["text/plain", "application/json", "*/*"]


def extensions_of(options: Options) -> list[AgentExtension]:
    return [
        AgentExtension(each)
        if isinstance(each, str)
        else checked(each, AgentExtension, f"extensions[{n}]")
        for n, each in enumerate(listed(options.get("extensions")))
    ]


def build_card(
    handler: Any, options: Options, extensions: list[AgentExtension], server: OurServer
) -> AgentCard:
    """The options over the given card, and whatever the specification still requires."""
    card = options.get("card") or AgentCard()
    if not isinstance(card, AgentCard):
        raise UsageError("`card` must be an AgentCard")
    card = checked(card, AgentCard, "card")
    while isinstance(handler, partial):
        handler = handler.func
    name = options.get("name") or card.name or getattr(handler, "__name__", type(handler).__name__)
    description = options.get("description") or card.description or inspect.getdoc(handler) or name
    whole_agent = AgentSkill(id="default", name=name, description=description, tags=["general"])
    skills = options.get("skills") or card.skills or getattr(handler, "skills", None) or ()
    skills = [checked(each, AgentSkill, f"skills[{n}]") for n, each in enumerate(skills)]
    if not isinstance(handler, Skills):
        # The functions of a `Skills` fill in what is missing first.
        skills = [_complete(skill) for skill in skills] or [whole_agent]
    return replace(
        card,
        name=name,
        description=description,
        version=card.version or "1.0.0",
        capabilities=AgentCapabilities(
            streaming=card.capabilities.streaming is not False,
            push_notifications=options.get("push") is not None,
            extensions=[
                *(_own(extensions) or _own(card.capabilities.extensions)),
                _IDEMPOTENCY,
                server.extension(),
            ],
            extended_agent_card=True if options.get("extended_card") else None,
        ),
        default_input_modes=listed(options.get("input_modes") or card.default_input_modes)
        or _ANY_CONTENT,
        default_output_modes=listed(options.get("output_modes") or card.default_output_modes)
        or _ANY_CONTENT,
        skills=skills,
    )


def _own(extensions: list[AgentExtension]) -> list[AgentExtension]:
    """Without those that are the library's to declare."""
    return [each for each in extensions if each.uri not in LIBRARY_EXTENSIONS]


def for_hosts_route(card: AgentCard, passes_keys: bool) -> AgentCard:
    """Such a route sets its own heartbeats, and may never show us an `Idempotency-Key`.

    A client that is promised idempotency repeats a send whose reply was lost. Nothing in the
    body can stand in for the key, since clients reuse both `messageId` and the request's id.
    """
    promised = [_IDEMPOTENCY] if passes_keys else []
    server = replace(our_server_in_card(card) or OurServer(), heartbeat_seconds=None)
    kept = (each for each in card.capabilities.extensions if each.uri not in _OF_THE_ROUTE)
    extensions = [*kept, *promised, server.extension()]
    return replace(card, capabilities=replace(card.capabilities, extensions=extensions))


def extend(public: AgentCard, extended: AgentCard) -> AgentCard:
    """An extended card need say only what differs from the public one."""
    if not isinstance(extended, AgentCard):
        raise UsageError("`extended_card` must be an AgentCard, or an async function for one")
    extended = checked(extended, AgentCard, "extended_card")
    known = {skill.id: skill for skill in public.skills}
    skills = [overlaid(known.get(skill.id, skill), skill) for skill in extended.skills]
    extended = replace(extended, skills=skills, capabilities=public.capabilities)
    return with_complete_skills(overlaid(public, extended))


def overlaid[M: (AgentCard, AgentSkill)](under: M, over: M) -> M:
    """With each field that `over` says anything in."""
    return replace(under, **{name: value for name, value in asdict(over).items() if value})


def with_complete_skills(card: AgentCard) -> AgentCard:
    return replace(card, skills=[_complete(skill) for skill in card.skills])


def with_security(
    card: AgentCard, validator: TokenValidator | None, token_url: str | None
) -> AgentCard:
    """Declares the ways in, beside any that the card has. Each is enough by itself."""
    scopes = validator.required_scopes if validator else ()
    schemes = {}
    if token_url:
        flow = OAuthFlow({name: name for name in scopes}, str(http_url(token_url, "token_url")))
        oauth2 = OAuth2SecurityScheme(OAuthFlows(client_credentials=flow))
        schemes["oauth2"] = SecurityScheme(oauth2_security_scheme=oauth2)
    if validator:
        bearer = HTTPAuthSecurityScheme("bearer", validator.bearer_format)
        schemes["bearer"] = SecurityScheme(http_auth_security_scheme=bearer)
    needs = [SecurityRequirement({name: StringList(list(scopes))}) for name in schemes]
    return replace(
        card,
        security_schemes=schemes | card.security_schemes,
        security_requirements=card.security_requirements or needs,
    )


def _complete(skill: AgentSkill) -> AgentSkill:
    name = skill.name or skill.id
    return replace(
        skill, name=name, description=skill.description or name, tags=skill.tags or [skill.id]
    )
