"""The flags of every command that calls an agent, and the client that they describe."""

import argparse
from typing import Any

from ..client import A2AClient
from ..client.discovery import find_card
from ..client.transports.http import Http
from ..protocol.card import AgentCard
from . import auth_flags
from .values import not_empty, up_to


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not (colon and name.isascii() and name.replace("-", "").replace("_", "").isalnum()):
        raise argparse.ArgumentTypeError("a header is written 'Name: value'")
    return name, value.strip()


def add_agent_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("agent").add_argument
    add("--a2a-version", metavar="VERSION", help="1.0 or 0.3; default: from the card")
    add("--binding", help="JSONRPC, HTTP+JSON or GRPC; default: from the card")
    add("--tenant", type=not_empty, help="default: from the card")
    add("--header", type=_header, action="append", default=[], metavar="'NAME: VALUE'")
    add(
        "--trusted-origin",
        action="append",
        default=[],
        metavar="URL",
        help="another origin that may get the token and the headers",
    )
    auth_flags.add_flags(parser, auth_flags.CALLING)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the agent's base, card or endpoint URL")
    seconds = up_to(10**9, float)
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=seconds, help="a call's; default: none"
    )
    add_agent_flags(parser)


def login(args: argparse.Namespace) -> dict[str, Any]:
    """What the caller shows, and to whom."""
    options = {"auth_token": None, "credentials": None} | auth_flags.client_options(args)
    return options | {"headers": dict(args.header), "trusted_origins": args.trusted_origin}


def http(args: argparse.Namespace) -> Http:
    """For the commands that work below the client."""
    http = Http(args.url, token_validator=None, session=None, extensions=(), **login(args))

    async def get_card() -> AgentCard:
        return (await find_card(http, None)).card

    http.login.get_card = get_card
    return http


def client(args: argparse.Namespace) -> A2AClient:
    return A2AClient(
        args.url,
        version=args.a2a_version,
        binding=args.binding,
        tenant=args.tenant,
        timeout=args.timeout,
        **login(args),
    )
