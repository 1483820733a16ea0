"""What a card says, in words for people. The page and `a2a-aio card` both show it."""

from collections.abc import Iterator

from ..protocol.card import AgentCard, SecurityRequirement, SecurityScheme


def facts_of(card: AgentCard) -> Iterator[tuple[str, str | None]]:
    """A label and a value for all but the name, the description and the skills."""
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
    yield "Auth", needs_of(card.security_requirements) or "none declared"
    if card.signatures:
        yield "Signatures", f"{len(card.signatures)}, not checked"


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


def needs_of(requirements: list[SecurityRequirement]) -> str:
    return ", or ".join(
        " and ".join(
            f"{name} ({' '.join(scopes.items)})" if scopes.items else name
            for name, scopes in requirement.schemes.items()
        )
        or "nothing"
        for requirement in requirements
    )
