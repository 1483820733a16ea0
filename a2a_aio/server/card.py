"""Builds an agent's card, and serves it for the address that each caller used."""

from __future__ import annotations

import hashlib
import inspect
import re
import time
from collections.abc import Iterable, Mapping
from email.utils import formatdate
from functools import lru_cache, partial
from typing import Any

import msgspec
from aiohttp import hdrs, web
from msgspec.structs import replace
from yarl import URL

from ..auth import TokenValidator
from ..auth.fetching import http_url
from ..protocol import v03
from ..protocol.card import (
    JSONRPC,
    AgentCard,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    OAuth2SecurityScheme,
    OAuthFlow,
    OAuthFlows,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from ..protocol.errors import InvalidParamsError, UsageError
from ..protocol.reading import convert
from ..protocol.wire import VERSION_HEADER, WIRES, encode, minor_version
from .rpc import requested_version

_ANY_CONTENT = ["text/plain", "application/json", "*/*"]
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?", re.ASCII)
_PATH = re.compile(r"(?:/[\w.~%-]+)+", re.ASCII)
_VARY = f"{VERSION_HEADER}, Forwarded, X-Forwarded-Host, X-Forwarded-Proto, X-Forwarded-Prefix"


def build_card(
    handler: Any,
    given: AgentCard | None,
    name: str | None,
    description: str | None,
    skills: Iterable[AgentSkill | Mapping[str, Any]] | None,
) -> AgentCard:
    """The options over the given card, and whatever the specification still requires."""
    card = given or AgentCard()
    if not isinstance(card, AgentCard):
        raise UsageError("`card` must be an AgentCard")
    while isinstance(handler, partial):
        handler = handler.func
    name = name or card.name or getattr(handler, "__name__", type(handler).__name__)
    description = description or card.description or inspect.getdoc(handler) or name
    whole_agent = AgentSkill(id="default", name=name, description=description, tags=["general"])
    skills = skills or card.skills or getattr(handler, "skills", ())
    streaming = card.capabilities.streaming is not False
    return replace(
        card,
        name=name,
        description=description,
        version=card.version or "1.0.0",
        capabilities=replace(card.capabilities, streaming=streaming, push_notifications=False),
        default_input_modes=card.default_input_modes or _ANY_CONTENT,
        default_output_modes=card.default_output_modes or _ANY_CONTENT,
        skills=[_complete(skill) for skill in skills or ()] or [whole_agent],
    )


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


def _complete(skill: AgentSkill | Mapping[str, Any]) -> AgentSkill:
    try:
        skill = skill if isinstance(skill, AgentSkill) else convert(skill, AgentSkill)
    except InvalidParamsError as error:
        raise UsageError(f"a skill must be an AgentSkill, or a dict of one: {error}") from error
    name = skill.name or skill.id
    return replace(
        skill, name=name, description=skill.description or name, tags=skill.tags or [skill.id]
    )


def base_of(url: str, rpc_path: str) -> str:
    """The agent's base URL, from either that or its JSON-RPC URL."""
    try:
        parsed = URL(url.strip())
    except ValueError:
        parsed = URL()
    if parsed.scheme not in ("http", "https") or parsed.host in (None, "0.0.0.0", "::"):
        raise UsageError(f"`url` must be an http(s) address that callers can reach, not {url!r}")
    path = parsed.raw_path.rstrip("/").removesuffix(rpc_path.rstrip("/"))
    return str(parsed.with_path(path, encoded=True)).rstrip("/")


def _address_used(request: web.Request) -> str:
    """Proxy headers are believed: they change only the card that their own sender gets."""

    def first(header: str) -> str:
        return request.headers.get(header, "").partition(",")[0].strip()

    forwarded = request.forwarded[0] if request.forwarded else {}
    scheme = (forwarded.get("proto") or first(hdrs.X_FORWARDED_PROTO)).lower()
    host = forwarded.get("host") or first(hdrs.X_FORWARDED_HOST) or first(hdrs.HOST)
    if not _HOST.fullmatch(host) or host.startswith(("0.0.0.0", "[::]")):
        local = request.get_extra_info("sockname")
        is_network = isinstance(local, tuple)
        host = URL.build(host=local[0], port=local[1]).raw_authority if is_network else "localhost"
    prefix = first("X-Forwarded-Prefix").rstrip("/")
    return (
        f"{scheme if scheme in ('http', 'https') else request.scheme}://{host}"
        f"{prefix if _PATH.fullmatch(prefix) else ''}"
    )


class CardRoute:
    def __init__(self, card: AgentCard, base_url: str | None, rpc_path: str) -> None:
        self._card = card
        self._base_url = base_url
        self._rpc_path = rpc_path
        self._modified = formatdate(time.time(), usegmt=True)
        self._render = lru_cache(maxsize=32)(self._render_afresh)

    def _render_afresh(self, base_url: str, serves_03: bool) -> tuple[bytes, str]:
        interfaces = self._card.supported_interfaces or [
            AgentInterface(base_url + self._rpc_path, JSONRPC, version) for version in WIRES
        ]
        if self._base_url:
            interfaces = [
                replace(each, url=base_url + self._rpc_path)
                if each.protocol_binding == JSONRPC
                else each
                for each in interfaces
            ]
        card = replace(self._card, supported_interfaces=interfaces)
        json = msgspec.to_builtins(card)
        body = encode(v03.add_card_fields(json, card) if serves_03 else json)
        return body, hashlib.sha256(body).hexdigest()[:32]

    async def handle(self, own_path: str, request: web.Request) -> web.Response:
        # What stands before our own path is the prefix, whoever mounted us there.
        mount = request.rel_url.raw_path.removesuffix(own_path)
        base_url = self._base_url or _address_used(request) + mount
        body, etag = self._render(
            base_url, minor_version(requested_version(request) or "") != "1.0"
        )
        headers = {
            hdrs.ETAG: f'"{etag}"',
            hdrs.LAST_MODIFIED: self._modified,
            hdrs.CACHE_CONTROL: "max-age=300",
            hdrs.VARY: _VARY,
        }
        if any(known.value in (etag, "*") for known in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, headers=headers, content_type="application/json")
