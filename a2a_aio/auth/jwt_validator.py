"""Verifies JSON Web Tokens in this process, with no call to anyone for each request."""

import os
from collections import OrderedDict
from collections.abc import Iterable
from time import monotonic, time
from types import MappingProxyType
from typing import Any

import jwt

from .._util.arguments import Pem, listed
from .._util.urls import secure_url
from ..protocol.errors import UsageError
from . import keys
from .bearer import TokenValidator, caller_from, first_claim
from .caller import Caller
from .claims import check_audience, check_is_access_token
from .errors import TokenError
from .keysets import FollowedKeySet, KeySet

CACHED_TOKENS = 10_000
# A token that lists its user's groups can be ten times the usual size.
CACHED_TOKEN_BYTES = 16 * 2**20

# PyJWT lets the others escape on input that is merely odd.
_BAD_TOKEN = (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError)
_REASONS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "the token has expired",
    jwt.ImmatureSignatureError: "the token is not valid yet",
    jwt.InvalidIssuerError: "the token is from another issuer",
    jwt.exceptions.InvalidSubjectError: "the token's subject is not a string",
}


def _refusal(error: Exception) -> TokenError:
    if isinstance(error, jwt.MissingRequiredClaimError):
        return TokenError(f"the token has no `{error.claim}` claim")
    return TokenError(_REASONS.get(type(error), "the token is not a well-formed JWT"))


def _names(value: str | Iterable[str] | None, option: str) -> list[str]:
    names = listed(value)
    if not (names and all(name and isinstance(name, str) for name in names)):
        raise UsageError(f"`{option}` must be a name, or a list of names")
    return names


def verified_caller(
    token: str,
    trusted: Iterable[keys.Key],
    audiences: list[str],
    issuers: list[str] | None,
    leeway: float,
) -> Caller:
    header = _header_of(token)
    for key in trusted:
        if header.get("alg") not in key.algorithms:
            continue
        try:
            claims = jwt.decode(
                token,
                key.for_algorithm(header["alg"]),
                issuer=issuers,
                leeway=leeway,
                options={"require": ["exp", "sub"], "verify_aud": False},
            )
        except jwt.InvalidSignatureError:
            continue
        except _BAD_TOKEN as error:
            raise _refusal(error) from None
        check_is_access_token(header, claims)
        check_audience(claims, audiences)
        tenant = first_claim(claims, "tenant_id", "tenant", "tid", "organization_id", "org_id")
        return caller_from(MappingProxyType(claims), claims["sub"], claims.get("iss"), tenant)
    raise TokenError("the token is not signed by a trusted key, with that key's algorithm")


def _header_of(token: str) -> dict[str, Any]:
    try:
        return jwt.get_unverified_header(token)
    except _BAD_TOKEN as error:
        raise _refusal(error) from None


class JWTValidator(TokenValidator):
    """Takes exactly one of `secret`, `public_key`, `jwks_file` and `jwks_url`.

    The key decides the algorithm. It must be an access token for `audience`, with `exp` and `sub`.
    """

    bearer_format = "JWT"

    def __init__(
        self,
        *,
        audience: str | Iterable[str],
        secret: str | bytes | None = None,
        public_key: Pem | None = None,
        jwks_file: str | os.PathLike[str] | None = None,
        jwks_url: str | None = None,
        issuer: str | Iterable[str] | None = None,
        required_scopes: Iterable[str] | None = None,
        leeway: float = 5,
    ) -> None:
        super().__init__(required_scopes)
        if (secret, public_key, jwks_file, jwks_url).count(None) != 3:
            raise UsageError("give exactly one of `secret`, `public_key`, `jwks_file`, `jwks_url`")
        if not 0 <= leeway <= 300:
            raise UsageError("`leeway` must be from 0 to 300 seconds")
        self._audiences = _names(audience, "audience")
        self._issuers = None if issuer is None else _names(issuer, "issuer")
        self._leeway = leeway
        if secret is not None:
            self._keys = KeySet([keys.secret_key(secret)])
        elif public_key is not None:
            self._keys = KeySet([keys.public_key(public_key)])
        elif jwks_url is not None:
            self._keys = FollowedKeySet(secure_url(jwks_url, "jwks_url"))
        else:
            self._keys = FollowedKeySet(jwks_file or "")
        # For each token: its caller, its expiry, and the keys that were trusted at the time.
        self._verified: OrderedDict[str, tuple[Caller, int, list[keys.Key]]] = OrderedDict()
        self._verified_bytes = 0

    async def validate(self, token: str) -> Caller:
        if known := self._verified.get(token):
            caller, expires, trusted = known
            key_set = self._keys
            if time() < expires and trusted is key_set.keys and monotonic() < key_set.fresh_until:
                return caller
            self._forget(token)
        trusted = await self._keys.matching(_header_of(token).get("kid"))
        caller = verified_caller(token, trusted, self._audiences, self._issuers, self._leeway)
        self._remember(token, self._check_scopes(caller), int(caller.claims["exp"]))
        return caller

    def _remember(self, token: str, caller: Caller, expires: int) -> None:
        # Another request may have verified the same token while this one waited for the keys.
        self._forget(token)
        self._verified[token] = caller, expires, self._keys.keys
        self._verified_bytes += len(token)
        while len(self._verified) > CACHED_TOKENS or self._verified_bytes > CACHED_TOKEN_BYTES:
            self._forget(next(iter(self._verified)))

    def _forget(self, token: str) -> None:
        if self._verified.pop(token, None):
            self._verified_bytes -= len(token)

    async def close(self) -> None:
        await self._keys.close()
