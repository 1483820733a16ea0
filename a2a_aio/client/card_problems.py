"""What is wrong with a card, judged from the card alone: no address in it is called."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from yarl import URL

from .._util.urls import is_loopback_host, is_unspecified_host, web_url
from ..protocol.card import AgentCard, SecurityScheme
from ..protocol.errors import A2AError
from .discovery import FoundCard
from .endpoints import Pins, endpoints_of
from .transports.http import Http

# A shape is a type, a list of one shape, or an object's fields.
# A field that ends in `?` is optional, and `*` stands for every field.
_SKILL = {"id": str, "name": str, "description": str, "tags": [str], "examples?": [str]}
_CARD = {
    "name": str,
    "description": str,
    "version": str,
    "capabilities": {"streaming?": bool, "pushNotifications?": bool, "extensions?": [dict]},
    "defaultInputModes": [str],
    "defaultOutputModes": [str],
    "skills": [_SKILL],
    "provider?": {"organization": str, "url": str},
    "signatures?": [{"protected": str, "signature": str}],
}
_FLOW = {"tokenUrl": str, "scopes": dict}
_FLOWS = {"authorizationCode?": _FLOW | {"authorizationUrl": str}, "clientCredentials?": _FLOW}
_SHAPES = {
    "1.0": _CARD
    | {
        "supportedInterfaces": [{"url": str, "protocolBinding": str, "protocolVersion": str}],
        "securityRequirements?": [{"schemes?": {"*": {"list?": [str]}}}],
        "securitySchemes?": {
            "*": {
                "apiKeySecurityScheme?": {"location": str, "name": str},
                "httpAuthSecurityScheme?": {"scheme": str},
                "oauth2SecurityScheme?": {
                    "flows": _FLOWS | {"deviceCode?": _FLOW | {"deviceAuthorizationUrl": str}}
                },
                "openIdConnectSecurityScheme?": {"openIdConnectUrl": str},
            }
        },
    },
    "0.3": _CARD
    | {
        "protocolVersion": str,
        "url": str,
        "additionalInterfaces?": [{"url": str, "transport": str}],
        "security?": [{"*": [str]}],
        "securitySchemes?": {"*": {"type": str, "flows?": _FLOWS}},
    },
}
_KINDS = {str: "a string", bool: "true or false", list: "a list", dict: "an object"}


def problems(found: FoundCard, http: Http, pins: Pins) -> Iterator[str]:
    card = found.card
    for version in _claimed_versions(found.json):
        yield from _misfits(found.json, _SHAPES[version], "", version)
    for interface in card.supported_interfaces:
        # A gRPC address need not be a URL.
        if interface.protocol_binding.upper() != "GRPC" and (
            flaw := _address_flaw(interface.url, found.served_at)
        ):
            yield f"the address {interface.url} {flaw}"
    if card.supported_interfaces:
        try:
            endpoints_of(found, http, pins)
        except A2AError as error:
            yield str(error)
    yield from _security_flaws(card)
    for name, count in Counter(skill.id for skill in card.skills).items():
        if count > 1:
            yield f"{count} skills have the id `{name}`"


def _claimed_versions(json: dict[str, Any]) -> Iterator[str]:
    """One card may serve both."""
    stated = str(json.get("protocolVersion") or "")
    is_new = stated.startswith("1") or bool(
        {"supportedInterfaces", "supported_interfaces"} & {*json}
    )
    if is_new:
        yield "1.0"
    if stated.startswith("0") or not is_new:
        yield "0.3"


def _misfits(value: Any, shape: Any, path: str, version: str) -> Iterator[str]:
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if not isinstance(value, kind):
        yield f"`{path}` must be {_KINDS[kind]}"
    elif isinstance(shape, list):
        for position, item in enumerate(value):
            yield from _misfits(item, shape[0], f"{path}[{position}]", version)
    elif isinstance(shape, dict):
        fields = {f"{name}?": shape["*"] for name in value} if "*" in shape else shape
        for field, inner in fields.items():
            name = field.removesuffix("?")
            item, place = value.get(name), f"{path}.{name}" if path else name
            is_required = name == field
            if item is None:
                if is_required:
                    yield f"`{place}` is missing, and A2A {version} requires it"
            elif is_required and version == "1.0" and item in ("", []):
                yield f"`{place}` is empty, and A2A 1.0 requires a value"
            else:
                yield from _misfits(item, inner, place, version)


def _address_flaw(text: str, served_at: URL) -> str | None:
    if (url := web_url(text)) is None:
        return "is not a whole http:// or https:// URL"
    if url.user or url.password:
        return "publishes a login"
    if is_unspecified_host(url.host):
        return "is one to listen on, and no caller can reach it"
    if is_loopback_host(url.host):
        if not (is_loopback_host(served_at.host) or is_unspecified_host(served_at.host)):
            return "can be reached only from the agent's own machine"
        if url.port != served_at.port:
            return f"is a local one, on another port than the card's ({served_at.port})"
    elif url.scheme == "http" and served_at.scheme == "https":
        return "is not encrypted, though the card came over https"
    return None


def _security_flaws(card: AgentCard) -> Iterator[str]:
    owners = [("the card", card.security_requirements)]
    owners += [(f"the skill `{skill.id}`", skill.security_requirements) for skill in card.skills]
    for owner, requirements in owners:
        for name in (name for each in requirements for name in each.schemes):
            if name not in card.security_schemes:
                yield f"{owner} requires the scheme `{name}`, which is not declared"
    for name, scheme in card.security_schemes.items():
        if scheme == SecurityScheme():
            yield f"the scheme `{name}` is of no known kind, or lacks a required field"
    if card.capabilities.extended_agent_card and not card.security_schemes:
        yield "an extended card is offered, but no scheme to sign in with"
