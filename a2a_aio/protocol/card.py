"""The agent card, in the shape of A2A 1.0."""

from typing import Any

from .model import Model

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
JSONRPC = "JSONRPC"
REST = "HTTP+JSON"
GRPC = "GRPC"
# The extension by which a card says that its agent honours `Idempotency-Key`.
IDEMPOTENCY = "urn:a2a-aio:idempotency-key:1"


class AgentInterface(Model, frozen=True):
    url: str
    protocol_binding: str
    protocol_version: str
    tenant: str | None = None


class AgentProvider(Model, frozen=True):
    organization: str
    url: str


class AgentExtension(Model, frozen=True):
    uri: str
    description: str | None = None
    required: bool = False
    params: dict[str, Any] | None = None


class AgentCapabilities(Model, frozen=True):
    streaming: bool | None = None
    push_notifications: bool | None = None
    extensions: list[AgentExtension] = []
    extended_agent_card: bool | None = None


class StringList(Model, frozen=True, rename={"items": "list"}):
    items: list[str] = []


class SecurityRequirement(Model, frozen=True):
    schemes: dict[str, StringList] = {}


class APIKeySecurityScheme(Model, frozen=True):
    location: str
    name: str
    description: str | None = None


class HTTPAuthSecurityScheme(Model, frozen=True):
    scheme: str
    bearer_format: str | None = None
    description: str | None = None


class OAuthFlow(Model, frozen=True):
    """Any OAuth 2 flow; each kind uses the URLs that it needs."""

    scopes: dict[str, str]
    token_url: str | None = None
    authorization_url: str | None = None
    device_authorization_url: str | None = None
    refresh_url: str | None = None
    pkce_required: bool = False


class OAuthFlows(Model, frozen=True):
    authorization_code: OAuthFlow | None = None
    client_credentials: OAuthFlow | None = None
    implicit: OAuthFlow | None = None
    password: OAuthFlow | None = None
    device_code: OAuthFlow | None = None


class OAuth2SecurityScheme(Model, frozen=True):
    flows: OAuthFlows
    oauth2_metadata_url: str | None = None
    description: str | None = None


class OpenIdConnectSecurityScheme(Model, frozen=True):
    open_id_connect_url: str
    description: str | None = None


class MutualTlsSecurityScheme(Model, frozen=True):
    description: str | None = None


class SecurityScheme(Model, frozen=True):
    api_key_security_scheme: APIKeySecurityScheme | None = None
    http_auth_security_scheme: HTTPAuthSecurityScheme | None = None
    oauth2_security_scheme: OAuth2SecurityScheme | None = None
    open_id_connect_security_scheme: OpenIdConnectSecurityScheme | None = None
    mtls_security_scheme: MutualTlsSecurityScheme | None = None


class AgentSkill(Model, frozen=True):
    id: str
    name: str = ""
    description: str = ""
    tags: list[str] = []
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []
    security_requirements: list[SecurityRequirement] = []


class AgentCardSignature(Model, frozen=True):
    protected: str
    signature: str
    header: dict[str, Any] | None = None


class AgentCard(Model, frozen=True):
    """Fields that the specification requires have defaults here; a server fills them in."""

    name: str = ""
    description: str = ""
    version: str = ""
    supported_interfaces: list[AgentInterface] = []
    capabilities: AgentCapabilities = AgentCapabilities()
    default_input_modes: list[str] = []
    default_output_modes: list[str] = []
    skills: list[AgentSkill] = []
    security_schemes: dict[str, SecurityScheme] = {}
    security_requirements: list[SecurityRequirement] = []
    provider: AgentProvider | None = None
    documentation_url: str | None = None
    icon_url: str | None = None
    signatures: list[AgentCardSignature] = []

    @property
    def url(self) -> str:
        """The address of the preferred interface."""
        return self.supported_interfaces[0].url if self.supported_interfaces else ""
