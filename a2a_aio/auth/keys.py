"""Keys in the forms that people keep them in, and the algorithms that each may be used with."""

import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import jwt
import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from jwt.utils import base64url_encode

from .._util.arguments import Pem
from ..protocol.errors import UsageError
from .files import read_file

logger = logging.getLogger("a2a_aio.auth")


MIN_SECRET_BYTES = 32
MIN_RSA_BITS = 2048

_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512", "secp256k1": "ES256K"}
_PUBLIC_MEMBERS = ("crv", "e", "kty", "n", "x", "y")

GENERATORS: dict[str, Callable[[], Any]] = {
    "RS256": lambda: rsa.generate_private_key(65537, MIN_RSA_BITS),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class Key:
    """A secret or a key, with the only algorithms that it may sign or verify with."""

    __slots__ = ("algorithms", "id", "material")

    def __init__(self, material: Any, algorithms: tuple[str, ...], key_id: str | None) -> None:
        self.material = material
        self.algorithms = algorithms
        self.id = key_id

    def for_algorithm(self, algorithm: str) -> jwt.Key:
        if algorithm not in self.algorithms:
            raise jwt.InvalidAlgorithmError("the key is not for that algorithm")
        return jwt.Key.load(self.material, algorithm)

    def public(self) -> Key:
        return Key(self.material.public_key(), self.algorithms, self.id)

    def jwk(self) -> dict[str, Any]:
        """Of a public key."""
        algorithm = self.algorithms[0]
        json = jwt.get_algorithm_by_name(algorithm).to_jwk(self.material, as_dict=True)
        members = {name: json[name] for name in _PUBLIC_MEMBERS if name in json}
        # RFC 7638, so that a key has the same id wherever it is loaded.
        thumbprint = base64url_encode(hashlib.sha256(msgspec.json.encode(members)).digest())
        return members | {"kid": thumbprint.decode(), "alg": algorithm, "use": "sig"}


def _algorithms_of(public: Any) -> tuple[str, ...]:
    if isinstance(public, rsa.RSAPublicKey):
        if public.key_size < MIN_RSA_BITS:
            raise UsageError(f"an RSA key needs {MIN_RSA_BITS} bits, not {public.key_size}")
        return _RSA
    if isinstance(public, ec.EllipticCurvePublicKey) and public.curve.name in _CURVES:
        return (_CURVES[public.curve.name],)
    if isinstance(public, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey):
        return ("EdDSA",)
    raise UsageError("the key is not of a kind that signs JWTs: use RSA, EC or Ed25519")


def _pem_bytes(pem: Pem) -> bytes:
    if isinstance(pem, os.PathLike):
        pem = read_file(pem)
    if not isinstance(pem, str | bytes):
        raise UsageError("a key must be PEM text, or the `Path` of a PEM file")
    # An environment variable often holds line ends as the two characters \n.
    data = pem.encode() if isinstance(pem, str) else pem
    return data.replace(rb"\r\n", b"\n").replace(rb"\n", b"\n")


def _advice(pem: Pem) -> str:
    return "" if isinstance(pem, os.PathLike) else "; to name a file, pass a `Path`"


def secret_key(secret: str | bytes) -> Key:
    material = secret.encode() if isinstance(secret, str) else secret
    if len(material) < MIN_SECRET_BYTES:
        raise UsageError(
            f"a secret needs at least {MIN_SECRET_BYTES} bytes, or it can be guessed from any "
            "token; make one with `secrets.token_urlsafe(32)`"
        )
    try:
        jwt.get_algorithm_by_name("HS256").prepare_key(material)
    except jwt.InvalidKeyError as error:
        raise UsageError("the secret is a key, not a shared secret; use `public_key`") from error
    # RFC 7518, section 3.2: a key is at least as long as the hash.
    sizes = [bits for bits in (256, 384, 512) if len(material) * 8 >= bits]
    return Key(material, tuple(f"HS{bits}" for bits in sizes), None)


def public_key(pem: Pem) -> Key:
    data = _pem_bytes(pem)
    if b"PRIVATE KEY" in data:
        raise UsageError("that is a private key; whoever only verifies needs only the public one")
    try:
        material: Any = (
            x509.load_pem_x509_certificate(data).public_key()
            if b"BEGIN CERTIFICATE" in data
            else serialization.load_pem_public_key(data)
        )
    except (ValueError, UnsupportedAlgorithm) as error:
        raise UsageError(
            "the public key is not a PEM key or certificate (`-----BEGIN PUBLIC KEY-----`) in "
            f"ASCII{_advice(pem)}"
        ) from error
    return Key(material, _algorithms_of(material), None)


def private_key(pem: Pem) -> Key:
    data = _pem_bytes(pem)
    try:
        material = serialization.load_pem_private_key(data, None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        raise UsageError(
            "the private key is not an unencrypted PEM key (`-----BEGIN PRIVATE KEY-----`) in "
            f"ASCII{_advice(pem)}"
        ) from None
    key = Key(material, _algorithms_of(material.public_key()), None)
    key.id = key.public().jwk()["kid"]
    return key


def generate_key_pair(algorithm: str = "RS256") -> tuple[str, str]:
    """A new private key and its public key, as PEM."""
    if algorithm not in GENERATORS:
        raise UsageError(f"the algorithm must be one of {', '.join(GENERATORS)}")
    key = GENERATORS[algorithm]()
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    return private.decode(), public.decode()


def keys_in(jwks: Any) -> list[Key]:
    """The public signing keys of a JWK set. Others are left out; a shared secret is no secret."""
    entries = jwks.get("keys") if isinstance(jwks, Mapping) else None
    keys = []
    for entry in entries if isinstance(entries, list) else ():
        try:
            may_verify = "verify" in entry.get("key_ops", ["verify"])
            if entry.get("use", "sig") == "sig" and may_verify and entry["kty"] != "oct":
                keys.append(_from_jwk(entry))
        except (jwt.PyJWTError, ValueError, TypeError, KeyError, AttributeError) as error:
            logger.warning("A key of the JWK set is left out (%s)", type(error).__name__)
    if not keys:
        raise UsageError("the JWK set has no usable public signing key under `keys`")
    return keys


def _from_jwk(entry: dict[str, Any]) -> Key:
    material = jwt.PyJWK({name: entry[name] for name in _PUBLIC_MEMBERS if name in entry}).key
    algorithms = _algorithms_of(material)
    if "alg" in entry:
        algorithms = (algorithms[algorithms.index(entry["alg"])],)
    return Key(material, algorithms, entry.get("kid"))


def certificate_pair(key: Pem, certificate: Pem) -> tuple[bytes, bytes]:
    """A TLS server's private key and its chain of certificates, checked and as clean PEM."""
    private = private_key(key).material
    try:
        chain = x509.load_pem_x509_certificates(_pem_bytes(certificate))
    except ValueError as error:
        raise UsageError(
            f"the certificate is not PEM (`-----BEGIN CERTIFICATE-----`){_advice(certificate)}"
        ) from error
    if chain[0].public_key() != private.public_key():
        raise UsageError("the key is not that of the certificate, which must come first in a chain")
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return (
        private.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain),
        b"".join(each.public_bytes(pem) for each in chain),
    )
