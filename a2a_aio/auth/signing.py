"""Signs and verifies agent cards: a detached JWS over RFC 8785 JSON (A2A 1.0, section 8.4)."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import jwt
import msgspec
import rfc8785
from jwt.utils import base64url_encode

from .._util.arguments import Pem
from ..protocol.card import AgentCapabilities, AgentCard, AgentCardSignature, AgentSkill
from ..protocol.errors import UsageError
from ..protocol.reading import convert_card
from .errors import CardSignatureError
from .keys import Key, keys_in, public_key

# A public key, a JWK set, or several of those.
TrustedKeys = Pem | Mapping[str, Any] | Iterable[Pem | Mapping[str, Any]]

MAX_SIGNATURES = 16
# The SDKs' text leaves out empty values, such as a security requirement with no scopes. So its
# signature holds the digest of the specification's text in this header, which other peers ignore.
_DIGEST_HEADER = "card#S256"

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


class _Texts(NamedTuple):
    """The texts that peers take a card's signature to cover.

    The specification keeps required fields that are empty. The official SDKs drop every empty
    value. A peer that knows only 0.3, or more fields than we do, takes the JSON as it is served.
    """

    specified: bytes
    of_sdks: bytes
    served: bytes


def _texts(json: Mapping[str, Any]) -> _Texts:
    served = {name: value for name, value in json.items() if name != "signatures"}
    # From the card as we read it, so that no spelling of a field escapes the signature.
    specified = _without_defaults(convert_card(served))
    del specified["signatures"]
    forms = (specified, _without_empties(specified), served)
    return _Texts(*map(rfc8785.dumps, forms))


def _digest(text: bytes) -> str:
    return base64url_encode(hashlib.sha256(text).digest()).decode()


def sign_card(json: Mapping[str, Any], key: Key) -> list[AgentCardSignature]:
    """Signatures for a card's JSON as it will be served, one for each way of checking it."""
    try:
        texts = _texts(json)
    except _NO_CANONICAL_FORM as error:
        raise UsageError(f"the card cannot be signed: {error}") from error
    signatures = []
    for text in dict.fromkeys(texts):
        header = {"typ": "JOSE", "kid": key.id}
        if text == texts.of_sdks:
            header[_DIGEST_HEADER] = _digest(texts.specified)
        token = _jws.encode(text, key.for_algorithm(key.algorithms[0]), headers=header)
        protected, _, signature = token.split(".")
        signatures.append(AgentCardSignature(protected, signature))
    return signatures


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
            texts = _texts(json)
        except _NO_CANONICAL_FORM as error:
            raise CardSignatureError(f"the agent's card has no canonical form: {error}") from error
        payloads = [base64url_encode(text).decode() for text in dict.fromkeys(texts)]
        # Other signers add no digest. One that knows more fields than we do matches as served.
        digests = (None, _digest(texts.specified), _digest(texts.served))
        for payload, signed, key in product(payloads, signatures, self._keys):
            # PyJWT lets the others escape on input that is merely odd.
            with suppress(jwt.PyJWTError, ValueError, TypeError, RecursionError):
                token = f"{signed.protected}.{payload}.{signed.signature}"
                header = _jws.get_unverified_header(token)
                _jws.decode(token, key.for_algorithm(header.get("alg", "")))
                if header.get(_DIGEST_HEADER) in digests:
                    return
        raise CardSignatureError("the agent's card was changed, or signed by an untrusted key")
