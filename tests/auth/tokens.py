"""Keys and tokens made with PyJWT and cryptography alone, so that tests share no code with ours."""

import json
import time
from functools import cache

import jwt
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

SECRET = "0123456789abcdef" * 4
ISSUER = "https://issuer.example"
_CURVES = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1, "ES512": ec.SECP521R1}


@cache
def _rsa(name):
    return rsa.generate_private_key(65537, 2048)


@cache
def key(algorithm="RS256", name="main"):
    if algorithm in _CURVES:
        return ec.generate_private_key(_CURVES[algorithm]())
    return ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else _rsa(name)


def public_pem(private):
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return private.public_key().public_bytes(serialization.Encoding.PEM, form).decode()


def jwk(name="main", algorithm="RS256", /, **fields):
    public = key(algorithm, name).public_key()
    members = jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True)
    return members | {"kid": name} | fields


def claims(**changes):
    """A claim that is changed to None is left out."""
    good = {"iss": ISSUER, "aud": "chef", "sub": "ann", "scope": "a2a.invoke"}
    merged = good | {"exp": int(time.time()) + 600} | changes
    return {name: value for name, value in merged.items() if value is not None}


def token(algorithm="RS256", name="main", /, **changes):
    signer = SECRET if algorithm.startswith("HS") else key(algorithm, name)
    payload = json.dumps(claims(**changes)).encode()
    return jwt.PyJWS().encode(payload, signer, algorithm, headers={"kid": name})


def bearer(value):
    return {"Authorization": f"Bearer {value}"}


class Endpoint:
    """A stand-in service that answers with `reply` and keeps what it was asked."""

    def __init__(self, reply):
        self.reply, self.status, self.asked = reply, 200, []

    async def start(self, serve, path):
        app = web.Application()
        app.router.add_route("*", path, self._handle)
        self.base = await serve(app)
        self.url = self.base + path
        return self

    async def _handle(self, request):
        self.asked.append((request.headers, await request.text()))
        reply = self.reply() if callable(self.reply) else self.reply
        return web.json_response(reply, status=self.status, headers={"Location": "/moved"})
