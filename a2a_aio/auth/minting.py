"""Signs tokens."""

import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any

import jwt

from .._util.arguments import Pem, listed
from ..protocol.errors import UsageError
from . import keys
from .bearer import scope_names


class TokenSigner:
    """Takes a private key or a shared secret. The key is loaded once, which is the slow part."""

    def __init__(
        self,
        private_key: Pem | None = None,
        *,
        secret: str | bytes | None = None,
        issuer: str | None = None,
    ) -> None:
        if secret is not None and private_key is None:
            self.key = keys.secret_key(secret)
        elif private_key is not None and secret is None:
            self.key = keys.private_key(private_key)
        else:
            raise UsageError("give exactly one of `private_key` and `secret`")
        self._issuer = issuer

    def mint(
        self,
        subject: str,
        audience: str | Iterable[str],
        *,
        scopes: Iterable[str] | None = None,
        tenant: str | None = None,
        seconds: int = 3600,
        act: Mapping[str, Any] | None = None,
    ) -> str:
        """`act` is the claim that names who calls on the subject's behalf (RFC 8693)."""
        audiences = listed(audience)
        if not (subject and audiences and all(audiences)):
            raise UsageError("a token needs a subject and an audience")
        now = int(time.time())
        claims: dict[str, Any] = {
            "iss": self._issuer,
            "sub": subject,
            "aud": audiences[0] if len(audiences) == 1 else audiences,
            "scope": " ".join(scope_names(scopes)),
            "tenant_id": tenant,
            "act": act,
            "iat": now,
            "exp": now + seconds,
            "jti": secrets.token_urlsafe(12),
        }
        return jwt.encode(
            {name: value for name, value in claims.items() if value},
            self.key.for_algorithm(self.key.algorithms[0]),
            headers={"kid": self.key.id} if self.key.id else None,
        )
