"""Gets and renews a client's tokens: its own (RFC 6749, section 4.4), and users' (RFC 8693)."""

import hashlib
import math
import time
from base64 import b64encode, urlsafe_b64decode
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote_plus, urlencode

import msgspec
from aiohttp import hdrs
from yarl import URL

from .._util.urls import http_url
from ..protocol.errors import A2AError, TransportError, UsageError
from .bearer import scope_names
from .caller import SignIn, User
from .errors import TokenError
from .fetching import fetch_json, session_for
from .single_flight import SingleFlight

_RENEW_EARLY_SECONDS = 60
_RETRY_SECONDS = 5
_FORM: dict[str, str] = {hdrs.CONTENT_TYPE: "application/x-www-form-urlencoded"}
# RFC 6749, section 5.2. Any other text from the endpoint could be an echo of the secret.
_OAUTH_ERRORS = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "invalid_target",
    # Keycloak's, for a user's token that is not addressed to the client.
    "access_denied",
)
_REFUSALS = (400, 401, 403, 422)
# These are about what was asked for, so another way of logging in would get them too.
_ERRORS_PAST_LOGIN = ("invalid_scope", "invalid_target", "invalid_grant", "access_denied")
_USERS_KEPT = 10_000
# Those that differ in each token of one user.
_FRESH_CLAIMS = ("exp", "iat", "nbf", "jti")

EXCHANGE_GRANT = "urn:ietf:params:oauth:grant-type:token-exchange"
ACCESS_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:access_token"


@lru_cache(maxsize=64)
def expiry_of(token: str) -> float:
    """When a JWT says that it expires. Any other token never does, as far as a client knows."""
    with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
        _, claims, _ = token.split(".")
        return float(msgspec.json.decode(urlsafe_b64decode(claims + "=="))["exp"])
    return math.inf


class _Grant:
    """The latest token from one endpoint, for one set of scopes, and for one user or for none."""

    def __init__(self, ask: Callable[[dict[str, str]], Awaitable[dict[str, Any]]]) -> None:
        self.renew_at = self.expires = -math.inf
        # For a user's: when the token that it was exchanged for expires.
        self.sign_in_ends = -math.inf
        self._ask = ask
        self._token = ""
        self._form: dict[str, str] = {}
        self._fetch = SingleFlight(self._renew)

    async def token(self, form: dict[str, str], refused: str | None) -> str:
        if self._token == refused:
            self.renew_at = self.expires = -math.inf
        if time.time() >= self.renew_at:
            if not self._fetch.is_running:
                self._form = form
            try:
                await self._fetch.result()
            except A2AError as error:
                if time.time() >= self.expires or isinstance(error, _UserTokenRefused):
                    raise
                self.renew_at = min(time.time() + _RETRY_SECONDS, self.expires)
        return self._token

    async def _renew(self) -> None:
        asked = time.time()
        # A user's token is not kept past its use.
        form, self._form = self._form, {}
        answer = await self._ask(form)
        token = answer.get("access_token")
        if not (isinstance(token, str) and token and token.isascii() and token.isprintable()):
            raise TransportError("the token endpoint answered with no usable `access_token`")
        expires = expiry_of(token)
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            expires = min(expires, asked + float(answer["expires_in"]))
        self._token, self.expires = token, expires
        self.renew_at = expires - min(_RENEW_EARLY_SECONDS, (expires - asked) / 2)


class _UserTokenRefused(TokenError):
    pass


class ClientCredentials:
    """Share one between clients, and they share its tokens.

    With no `token_url`, a client uses the one in the agent's card, if that is on a trusted origin.
    """

    def __init__(
        self,
        client_id: str,
        client_secret: str,
        *,
        token_url: str | None = None,
        scopes: Iterable[str] | None = None,
        audience: str | None = None,
    ) -> None:
        if not (client_id and client_secret):
            raise UsageError("client credentials need both an id and a secret")
        self.client_id = client_id
        self.token_url = http_url(token_url, "token_url") if token_url else None
        self.scopes = scope_names(scopes)
        self._audience = audience
        self._secret = client_secret
        self._grants: dict[tuple[URL, tuple[str, ...]], _Grant] = {}
        # The least recently used comes first.
        self._exchanges: OrderedDict[tuple[Any, ...], _Grant] = OrderedDict()

    def __repr__(self) -> str:
        return f"ClientCredentials({self.client_id!r})"

    async def token(
        self, url: URL | None = None, scopes: tuple[str, ...] = (), *, refused: str | None = None
    ) -> str:
        """A valid token. `url` and `scopes` are a card's; `refused` is a token that got a 401."""
        url, scopes = self._endpoint(url), self.scopes or scopes
        if (grant := self._grants.get((url, scopes))) is None:
            grant = self._grants[url, scopes] = _Grant(partial(self._ask, url, scopes))
        return await grant.token({"grant_type": "client_credentials"}, refused)

    async def _token_for(self, user: User, url: URL | None, refused: str | None) -> str:
        """A token of the user's for the next agent, in exchange for the one that they sent us."""
        url, sign_in = self._endpoint(url), user.sign_in()
        subject_token = sign_in and sign_in.token
        if not (sign_in and subject_token) or (ends := expiry_of(subject_token)) <= time.time():
            raise user.sign_in_again
        grant = self._exchanges.pop(key := (url, _what_it_grants(sign_in)), None)
        # A short sign-in must not get what a longer one was given.
        if grant is None or grant.sign_in_ends > ends:
            # The card's scopes are not asked for, which would narrow the user's to a minimum.
            grant = _Grant(partial(self._ask, url, self.scopes))
        if time.time() >= grant.renew_at or refused:
            grant.sign_in_ends = ends
        self._exchanges[key] = grant
        if len(self._exchanges) > _USERS_KEPT:
            self._exchanges.popitem(last=False)
        form = {
            "grant_type": EXCHANGE_GRANT,
            "subject_token": subject_token,
            "subject_token_type": ACCESS_TOKEN_TYPE,
            "requested_token_type": ACCESS_TOKEN_TYPE,
        }
        try:
            token = await grant.token(form, refused)
        except TokenError as error:
            if isinstance(error, _UserTokenRefused) or expiry_of(subject_token) <= time.time() + 1:
                raise user.sign_in_again from None
            raise
        if grant.expires <= time.time():
            raise user.sign_in_again
        return token

    def _endpoint(self, from_card: URL | None) -> URL:
        if url := self.token_url or from_card:
            return url
        raise UsageError("these credentials have no `token_url`")

    async def _ask(self, url: URL, scopes: tuple[str, ...], form: dict[str, str]) -> dict[str, Any]:
        wanted = {"scope": " ".join(scopes), "audience": self._audience}
        form = form | {name: value for name, value in wanted.items() if value}
        login = b64encode(f"{quote_plus(self.client_id)}:{quote_plus(self._secret)}".encode())
        async with session_for(url) as session:
            basic = _FORM | {hdrs.AUTHORIZATION: f"Basic {login.decode()}"}
            status, answer = await fetch_json(session, url, urlencode(form).encode(), basic)
            is_past_login = answer.get("error") in _ERRORS_PAST_LOGIN or _refuses_user(answer)
            if status in _REFUSALS and not is_past_login:
                # The RFC has two ways to log in, and many endpoints take only one.
                form |= {"client_id": self.client_id, "client_secret": self._secret}
                status, answer = await fetch_json(session, url, urlencode(form).encode(), _FORM)
        if status in _REFUSALS:
            if "subject_token" in form and _refuses_user(answer):
                raise _UserTokenRefused("the token endpoint refused the user's token")
            reason = answer["error"] if answer.get("error") in _OAUTH_ERRORS else f"HTTP {status}"
            if reason == "invalid_target" and not self._audience:
                reason += (
                    "; name the agent that the token is for, with `audience=` (a team's "
                    "`audience`, or the command's --audience)"
                )
            what = ""
            if "subject_token" in form:
                what = "a user's token to "
                reason += "; the client must be allowed to exchange, and be in that token's `aud`"
            raise TokenError(
                f"the token endpoint refused {what}the client {self.client_id!r}: {reason}"
            )
        if status != 200:
            raise TransportError(f"the token endpoint answered HTTP {status}", status=status)
        return answer


def _what_it_grants(sign_in: SignIn) -> bytes:
    """The same for a user's next token, unless that says anything else about them."""
    caller = sign_in.caller
    claims = sorted(
        (name, repr(it)) for name, it in caller.claims.items() if name not in _FRESH_CLAIMS
    )
    return hashlib.sha256(
        repr((caller.key, sorted(caller.scopes), claims or sign_in.token)).encode()
    ).digest()


def _refuses_user(answer: dict[str, Any]) -> bool:
    """Whether a new sign-in would help. RFC 8693 has one error for that and for bad settings.

    Keycloak and our own issuer tell them apart in their descriptions.
    """
    words = str(answer.get("error_description"))
    is_said = words == "Invalid token" or words.endswith("the token has expired")
    return is_said or answer.get("error") in ("invalid_grant", "invalid_token")
