"""The flags and environment variables by which commands check tokens and send them."""

import argparse
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..protocol.errors import UsageError
from .values import not_empty

# Only a command that checks or fetches tokens loads cryptography.
lazy from ..auth import ClientCredentials, JWTValidator

# Secrets have no flag, since anyone on the machine can read a command line.
SECRET = "A2A_JWT_SECRET"
CLIENT_SECRET = "A2A_CLIENT_SECRET"

_FLAGS = {
    "public_key": ("FILE", "check tokens with this PEM key"),
    "jwks_url": ("URL", "check tokens with this JWK set"),
    "jwks_file": ("FILE", "check tokens with this JWK set"),
    "private_key": ("FILE", "sign with this PEM key"),
    "audience": ("NAME", "the agent that tokens are for"),
    "issuer": ("NAME", "who tokens are from"),
    "scopes": ("NAMES", "scopes, with spaces between"),
    "token_url": ("URL", "where clients get tokens"),
    "token": ("TOKEN", "a bearer token"),
    "client_id": ("ID", f"get tokens as this client, with ${CLIENT_SECRET}"),
}
_EXTENSION = re.compile(r"\.\w{1,8}\Z")
KEY_SOURCES = ("public_key", "jwks_url", "jwks_file")
CHECKING = (*KEY_SOURCES, "audience", "issuer", "scopes")
SERVING = (*CHECKING, "token_url")
_TOKEN_REQUEST = ("audience", "scopes")
CALLING = ("token", "client_id", "token_url", *_TOKEN_REQUEST)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_flags(parser: argparse.ArgumentParser, names: tuple[str, ...]) -> None:
    group = parser.add_argument_group("auth")
    for name in names:
        metavar, summary = _FLAGS[name]
        explained = f"{summary} ($A2A_{name.upper()})"
        group.add_argument(flag(name), type=not_empty, metavar=metavar, help=explained)


def setting(args: argparse.Namespace, name: str) -> str | None:
    return getattr(args, name) or os.environ.get(f"A2A_{name.upper()}") or None


def pem(value: str, name: str) -> str | Path:
    """A variable often holds the key itself, so only what looks like a file's name is shown."""
    if "-----BEGIN" in value:
        return value
    if not (os.path.exists(os.path.expanduser(value)) or _EXTENSION.search(value)):
        raise UsageError(
            f"{flag(name)} or $A2A_{name.upper()} must be a file, or a PEM key with its "
            "-----BEGIN line"
        )
    return Path(value)


def first_given(args: argparse.Namespace, names: Iterable[str]) -> str | None:
    """The first of these flags that is on the command line."""
    return next((flag(name) for name in names if getattr(args, name)), None)


def key_sources(args: argparse.Namespace) -> dict[str, Any]:
    """A key in a flag stands before any in the environment."""
    keys: dict[str, Any] = {name: value for name in KEY_SOURCES if (value := getattr(args, name))}
    if not keys:
        found = {name: setting(args, name) for name in KEY_SOURCES} | {"secret": os.getenv(SECRET)}
        keys = {name: value for name, value in found.items() if value}
    return keys


def validator(args: argparse.Namespace) -> JWTValidator | None:
    """None if no key is given."""
    keys = key_sources(args)
    if not keys:
        return None
    if "public_key" in keys:
        keys["public_key"] = pem(keys["public_key"], "public_key")
    audience = setting(args, "audience")
    if audience is None:
        raise UsageError("checking tokens needs --audience, the name that they are made out to")
    return JWTValidator(
        audience=audience,
        issuer=setting(args, "issuer"),
        required_scopes=setting(args, "scopes"),
        **keys,
    )


def server_options(args: argparse.Namespace) -> dict[str, Any]:
    if auth := validator(args):
        return {"auth": auth, "token_url": setting(args, "token_url")}
    if given := first_given(args, SERVING):
        raise UsageError(f"{given} needs a key: --public-key, --jwks-url, --jwks-file or ${SECRET}")
    return {}


def client_options(args: argparse.Namespace) -> dict[str, Any]:
    if args.token and args.client_id:
        raise UsageError("give --token or --client-id, not both")
    token, client_id = setting(args, "token"), setting(args, "client_id")
    if client_id is None or (token and not args.client_id):
        if given := first_given(args, _TOKEN_REQUEST):
            raise UsageError(f"{given} says what token to fetch, so it needs --client-id")
        return {"auth_token": token}
    if not (secret := os.environ.get(CLIENT_SECRET)):
        raise UsageError(f"a client id needs its secret in ${CLIENT_SECRET}")
    credentials = ClientCredentials(
        client_id,
        secret,
        token_url=setting(args, "token_url"),
        scopes=setting(args, "scopes"),
        audience=setting(args, "audience"),
    )
    return {"credentials": credentials}
