"""Make a key pair for signing and checking tokens."""

import argparse
import os
from functools import partial
from pathlib import Path

from ..auth.keys import GENERATORS, generate_key_pair
from ..protocol.errors import UsageError
from .terminal import note

PRIVATE_FILE = "a2a-private.pem"
PUBLIC_FILE = "a2a-public.pem"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FOLDER", type=Path, default=Path(), help="default: .")
    parser.add_argument("--algorithm", choices=GENERATORS, default="RS256", help="default: RS256")


async def run(args: argparse.Namespace) -> None:
    private, public = args.out / PRIVATE_FILE, args.out / PUBLIC_FILE
    for path in (private, public):
        if os.path.lexists(path):
            raise UsageError(f"{path} exists, and a key is never replaced; choose another --out")
    if args.out.is_file():
        raise UsageError(f"--out takes a folder, and {args.out} is a file")
    args.out.mkdir(parents=True, exist_ok=True)
    private_pem, public_pem = generate_key_pair(args.algorithm)
    with open(private, "x", opener=partial(os.open, mode=0o600)) as file:
        file.write(private_pem)
    public.write_text(public_pem)
    note(f"Wrote {private}, which signs tokens and is secret, and {public}, which checks them.")
