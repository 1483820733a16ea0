"""A small OAuth 2 token endpoint and its JWK set, for any aiohttp app.

It has two grants: client credentials, and the exchange of a user's token (RFC 8693).
"""

import asyncio
import hashlib
import hmac
import re
import secrets
import time
from base64 import b64decode
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote_plus

import msgspec
from aiohttp import hdrs, web

from .._util.arguments import Pem, url_path
from ..protocol.errors import UsageError
from . import keys
from .bearer import scope_names
from .caller import Caller
from .credentials import ACCESS_TOKEN_TYPE, EXCHANGE_GRANT
from .errors import TokenError
from .jwt_validator import verified_caller
from .minting import TokenSigner

TOKEN_PATH = "/oauth/token"
JWKS_PATH = "/.well-known/jwks.json"

_HASH = re.compile(r"scrypt\$([0-9a-f]{32})\$([0-9a-f]{64})")
_NO_ONES_HASH = f"scrypt${'0' * 32}${'0' * 64}"
_MAX_FORM_BYTES = 16 * 1024
# Hashing is slow on purpose, and anyone can ask for it: it must not take the whole machine.
_HASHES_AT_ONCE = 2
_MAX_WAITING = 200


def _hash(secret: str, salt: str) -> str:
    digest = hashlib.scrypt(secret.encode(), salt=bytes.fromhex(salt), n=2**14, r=8, p=1, dklen=32)
    return f"scrypt${salt}${digest.hex()}"


def hash_secret(secret: str) -> str:
    """What an issuer keeps in place of a client's secret."""
    if not secret:
        raise UsageError("a client's secret must not be empty")
    return _hash(secret, secrets.token_hex(16))


class IssuerClient(msgspec.Struct, frozen=True, kw_only=True):
    """Its tokens have `id` as their subject, and at most these audiences and scopes.

    With `acts_for_users`, it may also exchange a token whose audience is its `id` for one to
    these audiences, with the same subject and with the scopes that both have.
    """

    id: str
    secret_hash: str
    audiences: Sequence[str]
    scopes: Sequence[str] = ()
    tenant: str | None = None
    acts_for_users: bool = False

    def __post_init__(self) -> None:
        if not _HASH.fullmatch(self.secret_hash):
            raise UsageError(f"the `secret_hash` of {self.id!r} must come from `hash_secret`")
        if isinstance(self.audiences, str) or not (self.id and self.audiences):
            raise UsageError(f"the client {self.id!r} needs an id and a list of `audiences`")
        scope_names(self.scopes)

    def __repr__(self) -> str:
        return f"IssuerClient(id={self.id!r})"


class _Refusal(Exception):
    def __init__(self, code: str, description: str, status: int = 400) -> None:
        self.response = _answer({"error": code, "error_description": description}, status)


def _answer(json: object, status: int = 200) -> web.Response:
    headers = {hdrs.CACHE_CONTROL: "no-store"}
    if status == 401:
        headers[hdrs.WWW_AUTHENTICATE] = 'Basic realm="oauth"'
    return web.json_response(json, status=status, headers=headers)


class TokenIssuer:
    """`retired_keys` are public keys that stay in the JWK set until their tokens have expired."""

    def __init__(
        self,
        private_key: Pem,
        *,
        issuer: str,
        clients: Iterable[IssuerClient],
        token_seconds: int = 900,
        retired_keys: Iterable[Pem] = (),
    ) -> None:
        if not (isinstance(token_seconds, int) and token_seconds > 0):
            raise UsageError("`token_seconds` must be a positive whole number")
        self._signer = TokenSigner(private_key, issuer=issuer)
        self._issuer = issuer
        self._keys = published = [self._signer.key.public(), *map(keys.public_key, retired_keys)]
        self._jwks = {"keys": [key.jwk() for key in published]}
        self._clients: dict[str, IssuerClient] = {}
        for client in clients:
            if self._clients.setdefault(client.id, client) is not client:
                raise UsageError(f"the client {client.id!r} is listed twice")
        self._token_seconds = token_seconds
        self._hashing = asyncio.Semaphore(_HASHES_AT_ONCE)
        self._waiting = 0
        # A quick digest of each client's secret, once that has passed the slow hash. A client that
        # acts for users logs in once for each of them.
        self._known_secrets: dict[str, bytes] = {}
        self._digest_key = secrets.token_bytes(32)

    def setup(self, app: web.Application, *, prefix: str = "") -> None:
        prefix = url_path(prefix)
        app.router.add_post(prefix + TOKEN_PATH, self._handle_token)
        app.router.add_get(prefix + JWKS_PATH, self._handle_jwks)

    async def _handle_jwks(self, request: web.Request) -> web.Response:
        return web.json_response(self._jwks, headers={hdrs.CACHE_CONTROL: "max-age=300"})

    async def _handle_token(self, request: web.Request) -> web.Response:
        try:
            form = await _read_form(request)
            grant = form.get("grant_type")
            if grant not in ("client_credentials", EXCHANGE_GRANT):
                code = "unsupported_grant_type" if grant else "invalid_request"
                raise _Refusal(code, f"`grant_type` must be client_credentials or {EXCHANGE_GRANT}")
            client = await self._log_in(_logins_in(request, form))
            user = self._user_in(form, client) if grant == EXCHANGE_GRANT else None
            return _answer(self._grant(form, client, user))
        except _Refusal as refusal:
            return refusal.response

    def _grant(
        self, form: dict[str, str], client: IssuerClient, user: Caller | None
    ) -> dict[str, Any]:
        allowed = [name for name in scope_names(client.scopes) if not user or name in user.scopes]
        scopes = _narrowed(allowed, form.get("scope"), "invalid_scope")
        audiences = _audiences_for(client, form.get("audience") or form.get("resource") or "")
        subject, tenant, seconds, act = client.id, client.tenant, self._token_seconds, None
        if user:
            subject, tenant = user.subject, user.tenant
            # An exchange must not stretch a sign-in.
            seconds = min(seconds, int(user.claims["exp"]) - int(time.time()))
            act = {"sub": client.id} | ({"act": user.claims["act"]} if user.actor else {})
        token = self._signer.mint(
            subject, audiences, scopes=scopes, tenant=tenant, seconds=seconds, act=act
        )
        answer = {"access_token": token, "token_type": "Bearer", "expires_in": seconds}
        if user:
            answer["issued_token_type"] = ACCESS_TOKEN_TYPE
        return answer | {"scope": " ".join(scopes)}

    def _user_in(self, form: dict[str, str], client: IssuerClient) -> Caller:
        if not client.acts_for_users:
            raise _Refusal("unauthorized_client", "this client does not act for users")
        kinds = form.get("subject_token_type"), form.get("requested_token_type", ACCESS_TOKEN_TYPE)
        if set(kinds) != {ACCESS_TOKEN_TYPE} or "actor_token" in form:
            problem = f"only a `subject_token` of the type {ACCESS_TOKEN_TYPE} is exchanged"
            raise _Refusal("invalid_request", f"{problem}, and for the same type")
        try:
            token = form.get("subject_token", "")
            user = verified_caller(token, self._keys, [client.id], [self._issuer], leeway=0)
        except TokenError as error:
            raise _Refusal("invalid_request", f"`subject_token` is refused: {error}") from None
        if client.tenant not in (None, user.tenant):
            raise _Refusal("invalid_request", "`subject_token` is of another tenant")
        return user

    async def _log_in(self, logins: Iterable[tuple[str, str]]) -> IssuerClient:
        for client_id, secret in logins:
            if client := await self._client_with(client_id, secret):
                return client
        raise _Refusal("invalid_client", "the client id or secret is wrong", 401)

    async def _client_with(self, client_id: str, secret: str) -> IssuerClient | None:
        client = self._clients.get(client_id)
        digest = hmac.digest(self._digest_key, secret.encode(), "sha256")
        if hmac.compare_digest(digest, self._known_secrets.get(client_id, b"")):
            return client
        if self._waiting >= _MAX_WAITING:
            raise _Refusal("temporarily_unavailable", "too many logins at once", 503)
        # An unknown id takes as long to refuse as a wrong secret.
        expected = client.secret_hash if client else _NO_ONES_HASH
        self._waiting += 1
        try:
            async with self._hashing:
                given = await asyncio.to_thread(_hash, secret, expected.split("$")[1])
        finally:
            self._waiting -= 1
        if not hmac.compare_digest(given, expected):
            return None
        self._known_secrets[client_id] = digest
        return client


async def _read_form(request: web.Request) -> dict[str, str]:
    try:
        body = await request.read()
        if len(body) > _MAX_FORM_BYTES:
            raise _Refusal("invalid_request", f"the form is over {_MAX_FORM_BYTES} bytes", 413)
        return dict(parse_qsl(body.decode("utf-8-sig").strip()))
    except ValueError, web.RequestPayloadError:
        raise _Refusal("invalid_request", "the body must be a URL-encoded form") from None


def _logins_in(request: web.Request, form: dict[str, str]) -> Iterable[tuple[str, str]]:
    scheme, _, login = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() != "basic":
        return [(form.get("client_id", ""), form.get("client_secret", ""))]
    try:
        client_id, _, secret = b64decode(login).decode().partition(":")
    except ValueError:
        raise _Refusal("invalid_client", "the Basic credentials cannot be read", 401) from None
    # RFC 6749 has them URL-encoded; `curl -u` and most libraries send them as they are.
    return dict.fromkeys([(unquote_plus(client_id), unquote_plus(secret)), (client_id, secret)])


def _audiences_for(client: IssuerClient, wanted: str) -> Sequence[str]:
    # Each agent that a token is for can replay it at the others, so that is never the default.
    if not wanted.split() and len(set(client.audiences)) > 1:
        choices = " ".join(client.audiences)
        raise _Refusal("invalid_target", f"this client must say `audience=`, one of: {choices}")
    return _narrowed(client.audiences, wanted, "invalid_target")


def _narrowed(allowed: Sequence[str], wanted: str | None, code: str) -> Sequence[str]:
    names = (wanted or "").split()
    if not set(names) <= set(allowed):
        raise _Refusal(code, f"this client may ask only for: {' '.join(allowed)}")
    return names or allowed
