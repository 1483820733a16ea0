"""Mint a token, or show what one says."""

import argparse
import json
import os
import time

import jwt

from ..auth import TokenError, TokenSigner
from ..auth.credentials import expiry_of
from ..protocol.errors import UsageError
from . import auth_flags
from .auth_flags import setting
from .keys import PRIVATE_FILE
from .terminal import note, read_stdin
from .values import up_to

SECONDS = 3600
_ONLY_FOR_MINTING = ("private_key", "tenant", "seconds")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--subject", metavar="NAME", help="mint a token for this caller")
    job.add_argument(
        "--inspect", metavar="TOKEN", help="show this token, or with - the one on stdin"
    )
    parser.add_argument("--tenant", metavar="NAME")
    parser.add_argument("--seconds", type=up_to(10**10), help=f"how long it lasts ({SECONDS})")
    auth_flags.add_flags(parser, ("private_key", *auth_flags.CHECKING))


async def run(args: argparse.Namespace) -> None:
    is_minting = args.inspect is None
    for name in auth_flags.KEY_SOURCES if is_minting else _ONLY_FOR_MINTING:
        if getattr(args, name):
            job = "--subject" if is_minting else "--inspect"
            raise UsageError(f"{auth_flags.flag(name)} does not go with {job}")
    if is_minting:
        print(_mint(args))
    else:
        await _inspect((read_stdin() if args.inspect == "-" else args.inspect).strip(), args)


def _mint(args: argparse.Namespace) -> str:
    audience, issuer = setting(args, "audience"), setting(args, "issuer")
    if audience is None:
        raise UsageError("a token needs --audience, the agent that it is for")
    key, secret = setting(args, "private_key"), os.environ.get(auth_flags.SECRET)
    if secret and not key:
        signer = TokenSigner(secret=secret, issuer=issuer)
    else:
        signer = TokenSigner(auth_flags.pem(key or PRIVATE_FILE, "private_key"), issuer=issuer)
    scopes, seconds = setting(args, "scopes"), args.seconds or SECONDS
    return signer.mint(args.subject, audience, scopes=scopes, tenant=args.tenant, seconds=seconds)


async def _inspect(token: str, args: argparse.Namespace) -> None:
    try:
        decoded = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError) as error:
        raise TokenError("that is not a JWT") from error
    # ASCII, so that nothing in a token can drive the terminal.
    print(json.dumps({"header": decoded["header"], "claims": decoded["payload"]}, indent=2))
    if validator := auth_flags.validator(args):
        async with validator:
            await validator.validate(token)
        note("The token is valid.")
    else:
        expired = " It has expired." if expiry_of(token) <= time.time() else ""
        note(f"The signature was not checked; give --public-key and --audience for that.{expired}")
