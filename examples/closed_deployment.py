"""An issuer and two agents that check its tokens. The waiter calls the chef as itself.

    a2a-aio keys
    a2a-aio serve closed_deployment:app &
    export A2A_TOKEN=$(a2a-aio token --subject me --audience waiter --issuer home --scopes order)
    a2a-aio send http://127.0.0.1:8000/waiter soup

They share a process only to keep this short: each finds the others by URL.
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
# In a real deployment the waiter has the secret, and the issuer only its hash.
WAITER_SECRET = secrets.token_urlsafe(32)


def tokens_for(audience: str, scope: str) -> JWTValidator:
    jwks_url = f"{BASE}/.well-known/jwks.json"
    return JWTValidator(
        jwks_url=jwks_url, issuer="home", audience=audience, required_scopes=[scope]
    )


async def chef(ctx: Context) -> AsyncIterator[str]:
    """Cooks for the staff."""
    yield f"The chef made {ctx.text} for {ctx.caller.subject}"


kitchen = A2AClient(
    f"{BASE}/chef", credentials=ClientCredentials("waiter", WAITER_SECRET, token_url=TOKEN_URL)
)


async def waiter(ctx: Context) -> AsyncIterator[str]:
    """Takes orders."""
    async for event in kitchen.stream(ctx.text):
        yield event.text
    yield f", who brings it to {ctx.caller.subject}."


async def close_kitchen(app: web.Application) -> None:
    await kitchen.close()


app = web.Application()
app.on_cleanup.append(close_kitchen)
staff = IssuerClient(
    id="waiter", secret_hash=hash_secret(WAITER_SECRET), audiences=["chef"], scopes=["cook"]
)
TokenIssuer(Path("a2a-private.pem"), issuer="home", clients=[staff]).setup(app)
A2AServer(chef, auth=tokens_for("chef", "cook"), token_url=TOKEN_URL).setup(app, prefix="/chef")
A2AServer(waiter, auth=tokens_for("waiter", "order")).setup(app, prefix="/waiter")
