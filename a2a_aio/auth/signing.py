"""Signs and verifies agent cards: a detached JWS over RFC 8785 JSON (A2A 1.0, section 8.4)."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any

import jwt
import msgspec
import rfc8785
from jwt.utils import base64url_encode

from ..protocol.card import AgentCapabilities, AgentCard, AgentCardSignature, AgentSkill
from ..protocol.errors import UsageError
from ..protocol.reading import convert_card
from .errors import CardSignatureError
from .keys import Key, Pem, keys_in, public_key

# A public key, a JWK set, or several of those.
TrustedKeys = Pem | Mapping[str, Any] | Iterable[Pem | Mapping[str, Any]]

MAX_SIGNATURES = 16

# Fields that are REQUIRED or `optional` in the proto, so that an empty or false value is signed.
_SIGNED_WHEN_EMPTY: dict[type[Any], set[str]] = {
    AgentCard: set(AgentCard.__struct_fields__) - {"security_schemes", "security_requirements"},
    AgentCapabilities: {"streaming", "push_notifications", "extended_agent_card"},
    AgentSkill: {"name", "description", "tags"},
}
_NO_CANONICAL_FORM = (ValueError, RecursionError)

_jws = jwt.PyJWS()
_fields_of = cache(msgspec.structs.fields)


def _without_defaults(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        kept = _SIGNED_WHEN_EMPTY.get(type(value), ())
        return {
            field.encode_name: _without_defaults(item)
            for field in _fields_of(type(value))
            if (item := getattr(value, field.name)) is not None
            and (item or field.required or field.name in kept)
        }
    if isinstance(value, dict):
        return {key: _without_defaults(item) for key, item in value.items()}
    return list(map(_without_defaults, value)) if isinstance(value, list) else value


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        pairs = ((key, _without_empties(item)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not None} or None
    if isinstance(value, list):
        return [item for item in map(_without_empties, value) if item is not None] or None
    return None if value == "" else value


def _payloads(json: Mapping[str, Any]) -> list[bytes]:
    """The distinct texts that peers take a card's signature to cover.

    The specification keeps required fields that are empty. The official SDKs drop every empty
    value. A peer that knows only 0.3, or more fields than we do, takes the JSON as it is served.
    """
    served = {name: value for name, value in json.items() if name != "signatures"}
    # From the card as we read it, so that no spelling of a field escapes the signature.
    specified = _without_defaults(convert_card(served))
    del specified["signatures"]
    forms = (specified, _without_empties(specified), served)
    return list(dict.fromkeys(map(rfc8785.dumps, forms)))


def sign_card(json: Mapping[str, Any], key: Key) -> list[AgentCardSignature]:
    """Signatures for a card's JSON as it will be served, one for each way of checking it."""
    try:
        payloads = _payloads(json)
    except _NO_CANONICAL_FORM as error:
        raise UsageError(f"the card cannot be signed: {error}") from error
    header = {"typ": "JOSE", "kid": key.id}
    tokens = (_jws.encode(text, key.material, key.algorithms[0], header) for text in payloads)
    parts = (token.split(".") for token in tokens)
    return [AgentCardSignature(protected, signature) for protected, _, signature in parts]


class CardVerifier:
    """Trusts only the keys that it is given. Whoever forges a card also writes its `jku`."""

    def __init__(self, trusted: TrustedKeys) -> None:
        is_one = isinstance(trusted, str | bytes | os.PathLike | Mapping)
        sources: Any = trusted if isinstance(trusted, Iterable) and not is_one else [trusted]
        self._keys: list[Key] = []
        for source in sources:
            self._keys += keys_in(source) if isinstance(source, Mapping) else [public_key(source)]
        if not self._keys:
            raise UsageError("`card_key` needs at least one public key")

    def verify(self, json: Mapping[str, Any]) -> None:
        """Raises `CardSignatureError`, unless a trusted key has signed this card."""
        signatures = convert_card({"signatures": json.get("signatures")}).signatures
        if not signatures:
            raise CardSignatureError("the agent's card is not signed")
        if len(signatures) > MAX_SIGNATURES:
            raise CardSignatureError(f"the agent's card has more than {MAX_SIGNATURES} signatures")
        try:
            payloads = [base64url_encode(text).decode() for text in _payloads(json)]
        except _NO_CANONICAL_FORM as error:
            raise CardSignatureError(f"the agent's card has no canonical form: {error}") from error
        for payload, signed, key in product(payloads, signatures, self._keys):
            # PyJWT lets the others escape on input that is merely odd.
            with suppress(jwt.PyJWTError, ValueError, TypeError, RecursionError):
                token = f"{signed.protected}.{payload}.{signed.signature}"
                _jws.decode(token, key.material, key.algorithms)
                return
        raise CardSignatureError("the agent's card was changed, or signed by an untrusted key")
