"""An issuer and three agents that check its tokens. Each calls the next on the guest's behalf.

    a2a-aio keys
    a2a-aio serve closed_deployment:app &
    export A2A_TOKEN=$(a2a-aio token --subject me --audience waiter --issuer home --scopes order)
    a2a-aio send http://127.0.0.1:8000/waiter soup

They share a process only to keep this short: each finds the others by URL, and only the issuer
has the signing key.
"""

import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from a2a_aio import A2AClient, A2AServer, ClientCredentials, Context, JWTValidator
from a2a_aio.auth import IssuerClient, TokenIssuer, hash_secret

BASE = os.environ.get("BASE_URL", "http://127.0.0.1:8000")
TOKEN_URL = f"{BASE}/oauth/token"
# Who may call whom.
NEXT = {"waiter": "chef", "chef": "pantry"}
# In a real deployment each agent has its own secret, and the issuer only the hashes.
SECRETS = {name: secrets.token_urlsafe(32) for name in NEXT}

clients = {
    name: A2AClient(
        f"{BASE}/{NEXT[name]}",
        credentials=ClientCredentials(name, SECRETS[name], token_url=TOKEN_URL),
    )
    for name in NEXT
}


async def pantry(ctx: Context) -> str:
    """Gives out food, and knows for whom."""
    return f"The {ctx.caller.actor} made {ctx.text} for {ctx.caller.subject}"


async def chef(ctx: Context) -> str:
    """Cooks what the pantry gives."""
    return (await clients["chef"].send(ctx.text, on_behalf_of=ctx)).text


async def waiter(ctx: Context) -> AsyncIterator[str]:
    """Takes orders."""
    async for event in clients["waiter"].stream(ctx.text, on_behalf_of=ctx):
        yield event.text
    yield ", and the waiter brings it."


async def close_clients(app: web.Application) -> None:
    for client in clients.values():
        await client.close()


app = web.Application()
app.on_cleanup.append(close_clients)
staff = [
    IssuerClient(
        id=name,
        secret_hash=hash_secret(SECRETS[name]),
        audiences=[NEXT[name]],
        scopes=["order"],
        acts_for_users=True,
    )
    for name in NEXT
]
TokenIssuer(Path("a2a-private.pem"), issuer="home", clients=staff).setup(app)
for handler in (waiter, chef, pantry):
    tokens = JWTValidator(
        jwks_url=f"{BASE}/.well-known/jwks.json",
        issuer="home",
        audience=handler.__name__,
        required_scopes=["order"],
    )
    A2AServer(handler, auth=tokens).setup(app, prefix=f"/{handler.__name__}")
