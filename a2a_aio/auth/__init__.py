"""Who may call an agent, and how a client proves who it is."""

# These load aiohttp, PyJWT or cryptography, which `import a2a_aio` must not.
lazy from .access import Authenticator, Public
lazy from .bearer import TokenValidator
lazy from .credentials import ClientCredentials
lazy from .errors import CardSignatureError, ScopeError, TokenError
lazy from .issuer import IssuerClient, TokenIssuer, hash_secret
lazy from .jwt_validator import JWTValidator
lazy from .keys import generate_key_pair
lazy from .minting import TokenSigner
lazy from .service_validator import AuthServiceValidator

__all__ = [
    "AuthServiceValidator",
    "Authenticator",
    "CardSignatureError",
    "ClientCredentials",
    "IssuerClient",
    "JWTValidator",
    "Public",
    "ScopeError",
    "TokenError",
    "TokenIssuer",
    "TokenSigner",
    "TokenValidator",
    "generate_key_pair",
    "hash_secret",
]
