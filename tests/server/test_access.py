import aiohttp
import pytest

from a2a_aio import Public, UsageError, create_app
from tests.handlers import by_user_header, echo
from tests.wire import Peer, refusal


async def status_of(agent):
    async with await agent.request("send", agent.params("hi")) as response:
        return response.status, await response.text()


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Forwarded-For": "203.0.113.9"},
        {"Forwarded": "for=203.0.113.9"},
        {"Host": "example.com"},
        {"Origin": "https://example.com"},
        {"Origin": "null"},
    ],
    ids=str,
)
async def test_only_direct_loopback_callers_are_served_until_it_is_public(serve, http, headers):
    closed = Peer(http, await serve(echo)).with_headers(**headers)
    status, text = await status_of(closed)
    assert status == 403 and "Public()" in text and "auth=" in text
    async with http.get(closed.url + "/.well-known/agent.json", headers=headers) as response:
        assert response.status == 200
    public = Peer(http, await serve(echo, auth=Public())).with_headers(**headers)
    assert (await public.send("hi")).texts == ["hi"]


async def test_a_local_page_is_served(start):
    agent = (await start(echo)).with_headers(Host="localhost:80", Origin="http://[::1]:3000")
    assert (await agent.send("hi")).texts == ["hi"]


async def test_http_1_0_counts_as_a_proxy_and_can_stream(serve):
    async with aiohttp.ClientSession(version=aiohttp.HttpVersion10) as old:
        assert (await status_of(Peer(old, await serve(echo))))[0] == 403
        events = await Peer(old, await serve(echo, auth=Public())).events("hi")
        assert events[-1].state == "completed"


def test_a_closed_agent_with_an_outside_url_fails_at_start():
    with pytest.raises(UsageError, match="Public"):
        create_app(echo, url="https://example.com")


async def test_an_authenticator_refuses_even_loopback(start):
    assert (await status_of(await start(echo, auth=by_user_header)))[0] == 401


@pytest.mark.parametrize("auth", [Public(), by_user_header])
async def test_strangers_may_not_choose_a_guessable_context(start, auth):
    agent = (await start(echo, auth=auth)).with_headers(User="")
    assert (await refusal(agent.send("hi", contextId="c" * 15))).code == -32602
    assert (await agent.send("hi", contextId="c" * 16))["contextId"] == "c" * 16
