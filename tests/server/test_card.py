import pytest
from aiohttp import web

from a2a_aio import A2AServer, AgentCard, AgentInterface, AgentSkill, Public, UsageError, create_app
from tests.handlers import by_user_header, echo

PATH = "/.well-known/agent-card.json"


async def fetch(http, url, path=PATH, headers=None):
    async with http.get(url + path, headers=headers) as response:
        return await response.json()


async def test_one_derived_card_serves_both_versions_at_both_paths(serve, http):
    url = await serve(echo, card_path="/card")
    card = await fetch(http, url)
    assert (
        card == await fetch(http, url, "/.well-known/agent.json") == await fetch(http, url, "/card")
    )
    assert (card["name"], card["description"]) == ("echo", "Says it back.")
    assert (card["url"], card["protocolVersion"]) == (url + "/a2a", "0.3.0")
    assert card["supportedInterfaces"] == [
        {"url": url + "/a2a", "protocolBinding": binding, "protocolVersion": version}
        for binding, version in (("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"))
    ]
    assert {it["uri"]: it.get("params") for it in card["capabilities"].pop("extensions")} == {
        "urn:a2a-aio:idempotency-key:1": None,
        "urn:a2a-aio:server:1": {"heartbeatSeconds": 15},
    }
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False}
    assert "url" not in await fetch(http, url, headers={"A2A-Version": "1.0"})


async def test_an_unchanged_card_is_not_sent_again(serve, http):
    url = await serve(echo) + PATH
    async with http.get(url) as response:
        etag = response.headers["ETag"]
        assert "max-age" in response.headers["Cache-Control"]
    for known, status in ((etag, 304), (f'"x", W/{etag}', 304), ('"other"', 200)):
        async with http.get(url, headers={"If-None-Match": known}) as response:
            assert (response.status, response.headers["ETag"]) == (status, etag)


async def test_the_card_names_the_address_that_its_caller_used(serve, http):
    app = web.Application()
    A2AServer(echo).setup(app, prefix="/chef")
    url = await serve(app)
    proxy = {
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": "example.com, inner",
        "X-Forwarded-Prefix": "/shop/",
    }
    for headers, base in [
        ({}, url),
        (proxy, "https://example.com/shop"),
        ({"Forwarded": "proto=https;host=example.com"}, "https://example.com"),
        ({"Host": "0.0.0.0:80"}, url),
        ({"X-Forwarded-Host": 'a"b', "X-Forwarded-Prefix": "?x"}, url),
    ]:
        assert (await fetch(http, url + "/chef", headers=headers))["url"] == base + "/chef/a2a"


@pytest.mark.parametrize(
    ("configured", "named"),
    [
        ("https://example.com/shop/", "https://example.com/shop/a2a"),
        ("https://example.com/shop/a2a", "https://example.com/shop/a2a"),
        ("http://a2a", "http://a2a/a2a"),
    ],
)
async def test_a_configured_url_wins(serve, http, configured, named):
    card = AgentCard(supported_interfaces=[AgentInterface("https://old.example", "JSONRPC", "1.0")])
    for given in (None, card):
        url = await serve(echo, url=configured, auth=Public(), card=given)
        assert (await fetch(http, url, headers={"X-Forwarded-Host": "other"}))["url"] == named


async def test_a_given_card_is_completed(serve, http):
    given = AgentCard(name="Chef", version="2.1", skills=[AgentSkill(id="soup")])
    card = await fetch(http, await serve(echo, card=given, description="Cooks."))
    assert (card["name"], card["version"], card["description"]) == ("Chef", "2.1", "Cooks.")
    assert card["skills"] == [
        {"id": "soup", "name": "soup", "description": "soup", "tags": ["soup"]}
    ]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("url", "http://0.0.0.0:8000"),
        ("url", "example.com"),
        ("card", {"name": "Chef"}),
        ("auth", Public),
        ("heartbeat_interval", 0),
        ("limits", {"max_nesting": 5}),
        ("nmae", "Chef"),
    ],
)
def test_a_wrong_option_is_named_at_start(option, value):
    with pytest.raises(UsageError, match=option):
        create_app(echo, **{option: value})


@pytest.mark.parametrize(
    "options",
    [
        {"skills": [{"id": "s", "oops": ["Make soup"]}]},
        {"skills": [{"id": "s", "securityRequirements": [{"oops": {"bearer": {}}}]}]},
        {"skills": [{"id": "s", "security": [{"schemes": {"bearer": {"oops": ["cook"]}}}]}]},
        {"skills": [AgentSkill("s", security_requirements=[{"schemes": {}, "oops": 1}])]},
        {"extensions": [{"uri": "urn:x", "oops": True}]},
        {"card": AgentCard(skills=[{"id": "s", "oops": 1}])},
        {"card": AgentCard(provider={"oops": "Inn", "url": "https://inn.example"})},
        {"card": AgentCard(capabilities={"extensions": [{"uri": "urn:x", "oops": True}]})},
        {"card": AgentCard(security_schemes={"key": {"mtlsSecurityScheme": {"oops": 1}}})},
        {"extended_card": AgentCard(skills=[{"id": "s", "oops": 1}]), "auth": by_user_header},
    ],
)
def test_an_unknown_key_is_named_at_start(options):
    with pytest.raises(UsageError, match=r"unknown key 'oops'"):
        create_app(echo, **options)


async def test_dicts_take_either_spelling_and_keep_free_form_keys(serve, http):
    skills = [
        {"id": "a", "input_modes": ["image/*"], "security": [{"bearer": ["cook"]}]},
        {"name": "b", "inputModes": ["image/*"], "securityRequirements": [{"bearer": ["cook"]}]},
    ]
    extension = {"uri": "urn:x", "params": {"any_key": {"at_all": None}}}
    given = AgentCard(capabilities={"streaming": False, "push_notifications": False})
    url = await serve(echo, card=given, skills=skills, extensions=[extension], auth=by_user_header)
    card = await fetch(http, url, headers={"A2A-Version": "1.0"})
    assert [skill["id"] for skill in card["skills"]] == ["a", "b"]
    for skill in card["skills"]:
        assert skill["inputModes"] == ["image/*"]
        assert skill["securityRequirements"] == [{"schemes": {"bearer": {"list": ["cook"]}}}]
    assert card["capabilities"]["extensions"][0] == extension
    assert card["capabilities"]["streaming"] is False
