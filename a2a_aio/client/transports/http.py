"""HTTP for the client: the pool, redirects, and where credentials may go."""

import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol

import aiohttp
from yarl import URL

from ..._util.arguments import bare_token, listed
from ..._util.sessions import LoopSessions
from ..._util.urls import http_url, origin, shown, url_as_given
from ...auth import ClientCredentials, TokenValidator
from ...auth.bearer import bearer_token
from ...auth.caller import User
from ...auth.fetching import NETWORK_ERRORS
from ...protocol.errors import (
    A2AError,
    TransportError,
    UsageError,
)
from ...protocol.wire import EXTENSIONS_HEADERS
from .base import Headers
from .bodies import cause_of, describe
from .login import Login

MAX_REDIRECTS = 5
CONNECT_SECONDS = 30

_NO_TOTAL_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS)
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_CARD_REDIRECTS = (301, 302, 303, 307, 308)
# The others would turn a POST into a GET, and often lead to a login page.
_CALL_REDIRECTS = (307, 308)
# macOS calls the first of these by the second name.
_KEEPALIVE_OPTIONS = {
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPALIVE": 30,
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
}


def unwritable(error: Exception) -> UsageError:
    return UsageError(f"the request cannot be written as JSON: {error}")


def _probing_socket(address: tuple[Any, ...]) -> socket.socket:
    """Where an agent sends no heartbeats, keepalive probes tell a dead peer from a slow one."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE_OPTIONS.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


def _new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=_probing_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _checked(headers: Headers | None) -> dict[str, str]:
    """Headers under lower-case names, so that a later one replaces an earlier one."""
    checked = {}
    for name, value in (headers or {}).items():
        if not (isinstance(name, str) and isinstance(value, str) and (name + value).isprintable()):
            raise UsageError(f"the header {name!r} must be a string of printable characters")
        checked[name.lower()] = value
    return checked


def _extension_headers(extensions: Iterable[str]) -> dict[str, str]:
    uris = listed(extensions)
    if not all(isinstance(uri, str) and uri and "," not in uri for uri in uris):
        raise UsageError("`extensions` must be a list of URIs, none with a comma")
    return _checked(dict.fromkeys(EXTENSIONS_HEADERS, ",".join(uris))) if uris else {}


def extensions_in(values_of: Callable[[str], Iterable[str]]) -> frozenset[str]:
    """Takes a function that gives an answer's headers of one name."""
    values = (value for name in EXTENSIONS_HEADERS for value in values_of(name.lower()))
    return frozenset(filter(None, map(str.strip, ",".join(values).split(","))))


def with_token(headers: Headers | None, auth_token: str | None) -> Headers | None:
    if not auth_token:
        return headers
    token = bare_token(auth_token)
    return {**(headers or {}), "Authorization": f"Bearer {bearer_token(token) or token}"}


class UsersHeaders(dict[str, str]):
    """The headers of a call on a user's behalf. Each request gets its token as it is made."""

    def __init__(self, headers: Headers | None, user: User) -> None:
        super().__init__(headers or {})
        self.user = user


class Reply(Protocol):
    """What of an answer says whether to log in again."""

    @property
    def status(self) -> int: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    def release(self) -> object: ...


class Http:
    """Every request goes through `authorized`, the one place that attaches credentials."""

    def __init__(
        self,
        url: str,
        *,
        auth_token: str | None,
        credentials: ClientCredentials | None,
        token_validator: TokenValidator | None,
        headers: Headers | None,
        trusted_origins: Iterable[str],
        session: aiohttp.ClientSession | None,
        extensions: Iterable[str],
    ) -> None:
        self.extension_headers = _extension_headers(extensions)
        given = http_url(url, "url")
        self.url = given.with_user(None).with_fragment(None)
        if auth_token and credentials:
            raise UsageError("give `auth_token` or `credentials`, not both")
        self.login = Login(credentials, token_validator, self.trusts, session)
        self._private = _checked(with_token(headers, auth_token))
        if (given.user or given.password) and not credentials:
            login = b64encode(f"{given.user or ''}:{given.password or ''}".encode()).decode()
            self._private.setdefault("authorization", f"Basic {login}")
        others = listed(trusted_origins)
        self._trusted = {
            origin(given),
            *(origin(http_url(other, "trusted_origins")) for other in others),
        }
        if given.is_default_port():
            self._trusted.add(("https", given.host, 443))
        self._given_session = session
        self.has_users_session = session is not None
        self._own_sessions = LoopSessions(_new_session)
        # aiohttp adds a session's own headers to every request, and we cannot take them off.
        self._session_is_private = session is not None and bool(session.headers or session.auth)
        self._closed = False
        self.has_answered = False

    def trusts(self, url: URL) -> bool:
        return origin(url) in self._trusted

    async def close(self) -> None:
        self._closed = True
        await self.login.close()
        await self._own_sessions.close()

    def request(
        self,
        method: str,
        url: URL,
        protocol: Headers,
        body: bytes | None,
        headers: Headers | None,
        is_card: bool = False,
    ) -> Awaitable[aiohttp.ClientResponse]:
        """`protocol` goes anywhere; `headers` are the user's."""
        if self.extension_headers and not is_card:
            protocol = {**protocol, **self.extension_headers}
        send = partial(self._request, method, url, protocol, body, is_card)
        return self.authorized(send, headers, is_card)

    def authorized[R: Reply](
        self,
        send: Callable[[dict[str, str]], Awaitable[R]],
        headers: Headers | None,
        is_card: bool = False,
    ) -> Awaitable[R]:
        """Calls `send` with the private headers, and again if a new token would help."""
        private = self._private | _checked(headers) if headers else self._private
        user = headers.user if type(headers) is UsersHeaders else None
        if user and ("authorization" in private or self.login.credentials is None):
            raise UsageError(
                "`on_behalf_of` needs a client with `credentials`, and with no token of its own"
            )
        if "authorization" in private or self.login.credentials is None:
            return send(private)
        return self._logged_in(send, private, is_card, user)

    async def _logged_in[R: Reply](
        self,
        send: Callable[[dict[str, str]], Awaitable[R]],
        private: dict[str, str],
        is_card: bool,
        user: User | None,
    ) -> R:
        login = self.login
        assert login.credentials is not None

        def request(token: str) -> Awaitable[R]:
            return send(private | {"authorization": token} if token else private)

        # Cards are mostly public, and one may be what says where tokens come from.
        token = "" if is_card else await login.authorization(user)
        response = await request(token)
        if response.status == 401 and (token or login.credentials.token_url):
            response.release()
            return await request(await login.authorization(user, token))
        if response.status == 403 and not user:
            wider = await login.widened(response.headers.get("WWW-Authenticate", ""))
            if wider and wider != token:
                response.release()
                return await request(wider)
        return response

    async def check_may_send(self, private: dict[str, str], url: URL, is_vouched_for: bool) -> None:
        """For a binding that makes its own requests."""
        if "authorization" in private:
            await self.login.check(private["authorization"])
        if private and not (is_vouched_for or self.trusts(url)):
            raise self._untrusted(url)
        if self._closed:
            raise UsageError("the client is closed")

    def _untrusted(self, url: URL) -> UsageError:
        return UsageError(
            f"the agent points to {url.origin()}, but credentials and headers go only to "
            f"{self.url.origin()}; add it to trusted_origins if it is the agent's"
        )

    async def _request(
        self,
        method: str,
        url: URL,
        protocol: Headers,
        body: bytes | None,
        is_card: bool,
        private: dict[str, str],
    ) -> aiohttp.ClientResponse:
        if "authorization" in private:
            await self.login.check(private["authorization"])
        for redirects in range(MAX_REDIRECTS + 1):
            sent = {**protocol, **private}
            if (private or self._session_is_private) and (redirects or not self.trusts(url)):
                # A card is public, so it can be fetched from elsewhere without them.
                if not is_card or self._session_is_private:
                    if not redirects:
                        raise self._untrusted(url)
                    raise UsageError(
                        f"the agent redirects to {shown(url)}, and credentials and headers never "
                        "follow a redirect; call that URL if it is the agent's"
                    )
                sent = dict(protocol)
            if self._closed or (self._given_session and self._given_session.closed):
                raise UsageError("the client is closed")
            sessions = self._own_sessions
            session = self._given_session or sessions.current() or await sessions.get()
            try:
                response = await session.request(
                    method,
                    url,
                    data=body,
                    headers=sent,
                    allow_redirects=False,
                    raise_for_status=False,
                    timeout=_NO_TOTAL_TIMEOUT,
                )
            except A2AError:
                raise
            except (*NETWORK_ERRORS, ValueError) as error:
                raise TransportError(
                    f"no answer from {shown(url)}: {cause_of(error)}",
                    did_nothing=isinstance(error, _NOT_CONNECTED),
                ) from _safe(error)
            self.has_answered = True
            if response.status not in (_CARD_REDIRECTS if is_card else _CALL_REDIRECTS):
                return response
            response.release()
            url = _redirect_target(response)
        raise TransportError(
            f"{shown(url)} redirects more than {MAX_REDIRECTS} times", status=response.status
        )


def _safe(error: BaseException) -> BaseException | None:
    """As a cause. A response error holds the request's headers."""
    return None if isinstance(error, aiohttp.ClientResponseError) else error


def _redirect_target(response: aiohttp.ClientResponse) -> URL:
    try:
        target = response.url.join(url_as_given(response.headers["Location"])).with_user(None)
        if target.scheme in ("https", response.url.scheme):
            return target
    except KeyError, ValueError:
        pass
    raise TransportError(
        f"{describe(response)}, a redirect to an unusable or less secure address",
        status=response.status,
    )
