from base64 import b64encode

import pytest
from aiohttp import web

from a2a_aio import UsageError
from a2a_aio.auth import IssuerClient, TokenIssuer, generate_key_pair, hash_secret


async def test_basic_credentials_may_come_encoded_or_as_they_are(serve, http):
    client = IssuerClient(id="me", secret_hash=hash_secret("a+b/%41="), audiences=["chef"])
    app = web.Application()
    TokenIssuer(generate_key_pair("EdDSA")[0], issuer="home", clients=[client]).setup(app)
    url = f"{await serve(app)}/oauth/token"
    for login, status in [(b"me:a+b/%41=", 200), (b"me:a%2Bb%2F%2541%3D", 200), (b"me:a+b", 401)]:
        headers = {"Authorization": f"Basic {b64encode(login).decode()}"}
        form = {"grant_type": "client_credentials"}
        async with http.post(url, data=form, headers=headers) as response:
            assert response.status == status


def test_a_key_with_escaped_crlf_loads_and_tokens_must_last():
    key = generate_key_pair("EdDSA")[0].replace("\n", r"\r\n")
    TokenIssuer(key, issuer="home", clients=[])
    with pytest.raises(UsageError, match="token_seconds"):
        TokenIssuer(key, issuer="home", clients=[], token_seconds=0)
