import asyncio

import pytest
from aiohttp import web

from a2a_aio import A2AClient, AuthServiceValidator, JWTValidator
from a2a_aio.auth import TokenSigner, generate_key_pair


@pytest.mark.parametrize("kind", ["jwks", "service"])
async def test_closing_one_client_does_not_disturb_others_that_share_its_validator(serve, kind):
    signer = TokenSigner(generate_key_pair("EdDSA")[0])
    asked, may_answer = asyncio.Event(), asyncio.Event()

    async def answer(request):
        asked.set()
        await may_answer.wait()
        return web.json_response({"keys": [signer.key.public().jwk()], "valid": True, "sub": "me"})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    url = await serve(app)
    auth = JWTValidator(jwks_url=url, audience="a") if kind == "jwks" else AuthServiceValidator(url)
    checking = asyncio.create_task(auth.validate(signer.mint("me", "a")))
    await asked.wait()
    await A2AClient(url, token_validator=auth).close()
    may_answer.set()
    assert (await checking).subject == "me"
