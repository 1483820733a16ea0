import json

import pytest
from aiohttp import web
from yarl import URL

from a2a_aio import JWTValidator
from a2a_aio.client.card_problems import _address_flaw
from tests.interop.sdk_agent import sdk_agent

OLD = {
    "protocolVersion": "0.3.0",
    "name": "Chef",
    "description": "Cooks",
    "version": "1",
    "url": "https://chef.example/a2a",
    "capabilities": {},
    "defaultInputModes": [],
    "defaultOutputModes": [],
    "skills": [],
}


async def cook(ctx):
    """Cooks to order."""


@pytest.fixture
def problems(serve, run):
    async def problems(card):
        async def give(request):
            return web.json_response(card)

        app = web.Application()
        app.router.add_get("/.well-known/agent-card.json", give)
        code, out, err = await run("card", await serve(app), "--json")
        assert (code, json.loads(out)) == (0, card), err
        return [line.removeprefix("Problem: ") for line in err.splitlines()]

    return problems


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("is_closed", [False, True])
async def test_nothing_is_wrong_with_our_card(serve, run, version, is_closed):
    auth = JWTValidator(secret="0123456789abcdef" * 2, audience="chef")
    options = {"auth": auth, "token_url": "https://login.example/token"} if is_closed else {}
    url = await serve(cook, name="Chef", **options)
    code, out, err = await run("card", url, "--a2a-version", version)
    assert (code, err) == (0, "")
    for words in ("Chef", "Cooks to order.", f"{url}/a2a (JSONRPC 1.0)", "streaming"):
        assert words in out
    assert ("oauth2, or bearer" if is_closed else "none declared") in out


async def test_the_official_servers_card(run):
    async with sdk_agent() as url:
        code, out, err = await run("card", url)
    assert (code, "Official" in out) == (0, True)
    assert "`defaultInputModes` is missing, and A2A 1.0 requires it" in err


async def test_a_card_is_held_to_the_version_that_it_claims(problems):
    assert await problems(OLD) == []
    found = await problems(OLD | {"protocolVersion": "1.0"})
    assert "`skills` is empty, and A2A 1.0 requires a value." in found
    assert "`supportedInterfaces` is missing, and A2A 1.0 requires it." in found


async def test_each_flaw_is_named(problems):
    skill = {"id": "soup", "name": "Soup", "description": "Hot", "tags": []}
    flaws = {
        "version": 1,
        "url": "http://0.0.0.0:8000",
        "capabilities": {"streaming": "yes"},
        "skills": [skill, {"id": "soup", "name": "Soup", "tags": [], "security": [{"key": []}]}],
        "securitySchemes": {"odd": {"type": "magic"}},
    }
    assert await problems(OLD | flaws) == [
        "`version` must be a string.",
        "`capabilities.streaming` must be true or false.",
        "`skills[1].description` is missing, and A2A 0.3 requires it.",
        "the address http://0.0.0.0:8000 is one to listen on, and no caller can reach it.",
        "the skill `soup` requires the scheme `key`, which is not declared.",
        "the scheme `odd` is of no known kind, or lacks a required field.",
        "2 skills have the id `soup`.",
    ]


async def test_a_card_with_no_binding_that_we_speak(problems):
    [found] = await problems(OLD | {"url": "chef.example:443", "preferredTransport": "GRPC"})
    assert "offers only GRPC" in found


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("http://localhost:8000", "own machine"),
        ("http://chef.example", "not encrypted"),
        ("/a2a", "not a whole"),
        ("https://ann:secret@chef.example", "login"),
    ],
)
def test_addresses_in_a_card_from_another_machine(address, words):
    assert words in _address_flaw(address, URL("https://chef.example/card.json"))
