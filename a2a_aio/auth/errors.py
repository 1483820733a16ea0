"""Why a token was not accepted. No message here ever holds a token or a secret."""

from ..protocol.errors import A2AError


class TokenError(A2AError):
    """A token is invalid, or none could be had. A server answers 401."""


class ScopeError(TokenError):
    """A valid token lacks a required scope. A server answers 403."""


class CardSignatureError(A2AError):
    """An agent's card is not signed by a trusted key."""
