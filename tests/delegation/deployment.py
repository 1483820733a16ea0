"""One process of a deployment with auth on: `$ROLE` is `issuer`, `lead` or `chef`."""

import os

from aiohttp import web

from a2a_aio import ClientCredentials, JWTValidator, Message, create_app
from a2a_aio.auth import IssuerClient, TokenIssuer, generate_key_pair, hash_secret
from a2a_aio.delegation import ConnectivityCheck

ROLE, ISSUER, CHEF = (os.environ[name] for name in ("ROLE", "ISSUER_URL", "CHEF_URL"))


async def greet(ctx):
    return Message.agent(f"{ctx.text} from {ctx.caller.subject}")


if ROLE == "issuer":
    clients = [
        IssuerClient(id=name, secret_hash=hash_secret(f"{name}'s"), audiences=[audience])
        for name, audience in (("operator", "lead"), ("lead", "chef"))
    ]
    app = web.Application()
    TokenIssuer(generate_key_pair("EdDSA")[0], issuer=ISSUER, clients=clients).setup(app)
else:
    auth = JWTValidator(jwks_url=f"{ISSUER}/.well-known/jwks.json", audience=ROLE, issuer=ISSUER)
    app = create_app(greet, name=ROLE, auth=auth)
if ROLE == "lead":
    login = ClientCredentials("lead", "lead's", token_url=f"{ISSUER}/oauth/token")
    ConnectivityCheck([CHEF], credentials=login).setup(app)
