"""Who is calling."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import msgspec


class Caller(msgspec.Struct, frozen=True):
    """An identity. Tasks belong to the triple of issuer, tenant and subject."""

    subject: str
    issuer: str = ""
    tenant: str = ""
    scopes: frozenset[str] = frozenset()
    claims: Mapping[str, Any] = {}
    # The agent that calls on the subject's behalf, if one does (RFC 8693, section 4.1).
    actor: str = ""

    @property
    def is_anonymous(self) -> bool:
        return not self.subject

    @property
    def key(self) -> str:
        """What a store files this caller's tasks under. As JSON, no two triples run together."""
        if not self.subject:
            return ""
        return msgspec.json.encode((self.issuer, self.tenant, self.subject)).decode()


ANONYMOUS = Caller("")


class SignIn(msgspec.Struct, frozen=True, gc=False):
    """The token of one request, and what it was found to say. It is never stored or shown."""

    caller: Caller
    # None if the request logged in in another way than with a bearer token.
    token: str | None

    def __repr__(self) -> str:
        return "SignIn(...)"


class User(msgspec.Struct, frozen=True):
    """A handler's caller, as a client needs them to call on their behalf."""

    # Gives that of their latest message, or None if this process does not have it.
    sign_in: Callable[[], SignIn | None]
    # Raised to have them send a new one.
    sign_in_again: type[Exception]


class HandlerContext(Protocol):
    """A handler's `Context`, as far as a client knows it."""

    def _user(self) -> User: ...
