"""Who may call an agent, and how a client proves who it is."""

from typing import TYPE_CHECKING

from ..protocol.lazy import lazy_exports
from .access import Authenticator, Public
from .bearer import TokenValidator
from .credentials import ClientCredentials
from .errors import CardSignatureError, ScopeError, TokenError
from .service_validator import AuthServiceValidator

if TYPE_CHECKING:
    from .issuer import IssuerClient, TokenIssuer, hash_secret
    from .jwt_validator import JWTValidator
    from .keys import generate_key_pair
    from .minting import TokenSigner
else:
    # These load PyJWT and cryptography.
    __getattr__ = lazy_exports(
        __name__,
        {
            ".issuer": "IssuerClient TokenIssuer hash_secret",
            ".jwt_validator": "JWTValidator",
            ".keys": "generate_key_pair",
            ".minting": "TokenSigner",
        },
    )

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
