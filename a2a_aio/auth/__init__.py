"""Who may call an agent, and how a client proves who it is."""

from .access import Authenticator, Public
from .bearer import TokenValidator
from .credentials import ClientCredentials
from .errors import ScopeError, TokenError
from .issuer import IssuerClient, TokenIssuer, hash_secret
from .jwt_validator import JWTValidator
from .keys import generate_key_pair
from .minting import TokenSigner
from .service_validator import AuthServiceValidator

__all__ = [
    "AuthServiceValidator",
    "Authenticator",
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
