import asyncio
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web

from a2a_aio import A2AClient, A2AError, TransportError, UsageError
from tests.client.scripted import CARD, Scripted, card, interface, message, task

OLD_CARD = "/.well-known/agent.json"
HI_1_0 = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}}


@pytest.fixture
async def peer(new_peer):
    return await new_peer()


def redirect(status, to):
    return lambda: web.Response(status=status, headers={"Location": to})


async def greet(peer, path="", **options):
    """Sends one message, and gives the request that carried it."""
    peer.on("message/send", message("hi"))
    async with A2AClient(peer.url + path, **options) as client:
        assert (await client.send("hello")).text == "hi"
    return peer.posts[-1] if peer.posts else None


@pytest.mark.parametrize("given", ["/shop", "/shop/", "/shop/rpc", "/shop" + OLD_CARD])
async def test_a_card_under_a_prefix_wins_over_the_roots(peer, given):
    peer.pages = {CARD: card("/other"), "/shop" + OLD_CARD: card(peer.url + "/shop/rpc")}
    assert (await greet(peer, given)).path == "/shop/rpc"


async def test_another_agents_root_card_is_not_used(peer):
    assert (await greet(peer, "/shop")).path == "/shop"
    async with A2AClient(peer.url + "/shop") as client:
        with pytest.raises(TransportError, match="no agent card"):
            await client.get_agent_card()


@pytest.mark.parametrize("given", ["/shop", "/shop/rpc"])
async def test_a_root_card_that_names_the_given_path_is_used(peer, given):
    peer.pages = {CARD: card("/shop/rpc")}
    assert (await greet(peer, given)).path == "/shop/rpc"
    async with A2AClient(peer.url + given) as client:
        assert (await client.get_agent_card()).name == "Scripted"


async def test_a_card_at_a_path_of_its_own(peer):
    peer.pages = {"/about": card()}
    assert (await greet(peer, "/about")).path == "/rpc"


async def test_rpc_path_skips_discovery(peer):
    assert (await greet(peer, "/shop/", rpc_path="/a2a")).path == "/shop/a2a"
    assert len(peer.requests) == 1


async def test_with_no_card_the_url_is_the_endpoint_in_either_version(peer):
    peer.pages = {"/x" + CARD: lambda: web.Response(text="<html>", content_type="text/html")}
    peer.on("SendMessage", HI_1_0)
    async with A2AClient(peer.url + "/x?key=1") as client:
        assert [(await client.send("hello")).text for _ in range(2)] == ["hi", "hi"]
    assert peer.methods == ["message/send", "SendMessage", "SendMessage"]
    assert peer.posts[-1].path_qs == "/x?key=1"


async def test_a_card_with_only_interfaces_is_called_in_1_0_with_its_tenant(peer, client):
    offers = [interface("/g", "0.3", "GRPC"), interface("/old", "0.3")]
    peer.pages[CARD] = {"supportedInterfaces": [*offers, interface("/new", tenant="acme")]}
    peer.on("SendMessage", HI_1_0)
    assert (await client.send("hello")).text == "hi"
    assert (peer.posts[0].path, peer.posts[0].headers["A2A-Version"]) == ("/new", "1.0")
    assert peer.calls[0]["params"]["tenant"] == "acme"
    assert (await greet(peer, version="0.3")).path == "/old"


@pytest.mark.parametrize("code", [-32601, -32600, -32009])
async def test_a_card_that_misstates_its_version(peer, client, code):
    peer.pages[CARD] = card(version="1.0")
    peer.on("SendStreamingMessage", [{"code": code, "message": "what?"}])
    peer.on("message/stream", [task("completed", "hi")])
    assert [event.text async for event in client.stream("hello")] == ["hi"]
    assert peer.calls[-1]["params"]["message"]["parts"] == [{"kind": "text", "text": "hello"}]


async def test_a_pinned_version_is_kept(peer):
    with pytest.raises(A2AError, match="no such method"):
        await greet(peer, version="1.0")
    assert peer.methods == ["SendMessage"]


@pytest.mark.parametrize(
    "url",
    [
        "http://0.0.0.0:{port}/rpc",
        "http://[::]:{port}/rpc",
        "http://localhost:{port}/rpc",
        "localhost:{port}/rpc",
        "127.0.0.1:{port}/rpc",
        "/rpc",
        "rpc",
    ],
)
async def test_an_address_that_only_the_agent_can_use_becomes_the_cards_origin(new_peer, url):
    peer, bystander = await new_peer(), await new_peer()
    peer.pages[CARD] = card(url.format(port=bystander.url.rpartition(":")[2]))
    assert (await greet(peer, auth_token="s3cret")).path == "/rpc"
    assert not bystander.requests


async def test_http_in_a_card_fetched_over_https_stays_on_https(peer, tls):
    secure = Scripted()
    secure.pages[CARD] = card(peer.url + "/rpc")
    secure.url, session = await tls(secure.app)
    request = await greet(secure, auth_token="s3cret", session=session, trusted_origins=[peer.url])
    assert (request.scheme, request.headers["Authorization"]) == ("https", "Bearer s3cret")
    assert not peer.requests


async def test_a_sloppy_card_needs_only_an_endpoint(peer):
    peer.pages[CARD] = {"url": "/rpc", "version": 2, "skills": "many", "capabilities": ["x"]}
    assert (await greet(peer)).path == "/rpc"


async def test_a_card_with_no_binding_that_we_speak_says_so(peer, client):
    peer.pages[CARD] = {"supportedInterfaces": [interface("/g", "0.3", "GRPC")]}
    with pytest.raises(A2AError, match="only GRPC"):
        await client.send("hello")


async def test_a_card_that_is_down_is_asked_for_again_once_for_all(peer, client):
    peer.pages[CARD] = lambda: web.Response(status=503)
    with pytest.raises(TransportError, match="503"):
        await client.send("hello")
    peer.pages[CARD] = card()
    peer.on("message/send", message("hi"))
    await asyncio.gather(*(client.send("hello") for _ in range(5)))
    assert [request.path for request in peer.requests] == [CARD] * 2 + ["/rpc"] * 5


@pytest.mark.parametrize("secret", [{"auth_token": "s3cret"}, {"headers": {"X-Key": "s3cret"}}])
async def test_credentials_go_only_to_trusted_origins(new_peer, secret):
    peer, other = await new_peer(), await new_peer()
    other.on("message/send", message("hi"))
    peer.pages[CARD] = card(other.url + "/rpc")
    async with A2AClient(peer.url, **secret) as client:
        with pytest.raises(UsageError, match="trusted_origins") as caught:
            await client.send("hello")
    assert not other.requests
    assert "s3cret" not in f"{caught.value} {client!r}"
    async with A2AClient(peer.url, trusted_origins=[other.url], **secret) as client:
        await client.send("hello")
    assert "s3cret" in str(other.posts[0].headers)


@pytest.mark.parametrize("secret", [{"auth_token": "s3cret"}, {"headers": {"X-Key": "s3cret"}}])
async def test_credentials_follow_no_redirect_even_to_a_trusted_origin(new_peer, secret):
    peer, other = await new_peer(), await new_peer()
    other.on("message/send", message("hi"))
    peer.on("message/send", redirect(307, other.url + "/rpc"))
    async with A2AClient(peer.url, trusted_origins=[other.url], **secret) as client:
        with pytest.raises(UsageError, match="never follow a redirect"):
            await client.send("hello")
    assert not other.requests
    async with A2AClient(peer.url) as client:
        assert (await client.send("hello")).text == "hi"


async def test_a_given_sessions_headers_count_as_credentials(new_peer):
    peer, other = await new_peer(), await new_peer()
    peer.pages[CARD] = card(other.url)
    async with aiohttp.ClientSession(headers={"X-Key": "s3cret"}) as session:
        with pytest.raises(UsageError, match="trusted_origins"):
            await greet(peer, session=session)
        assert not session.closed
    assert not other.requests


async def test_a_moved_card_is_fetched_without_credentials(new_peer):
    peer, other = await new_peer(), await new_peer()
    peer.pages[CARD] = redirect(302, other.url + CARD)
    other.pages[CARD] = card(peer.url + "/rpc")
    assert (await greet(peer, auth_token="s3cret")).headers["Authorization"] == "Bearer s3cret"
    assert "Authorization" not in other.requests[0].headers


async def test_without_credentials_a_card_may_point_elsewhere(new_peer):
    peer, other = await new_peer(), await new_peer()
    peer.pages[CARD] = card(other.url)
    other.on("message/send", message("hi"))
    assert await greet(peer) is None


async def test_a_calls_headers_replace_the_clients_and_cookies_are_not_kept(peer):
    peer.pages[CARD] = lambda: web.json_response(card(), headers={"Set-Cookie": "a=b"})
    peer.on("message/send", message("hi"))
    url = peer.url.replace("127.0.0.1", "localhost")
    async with A2AClient(url, auth_token="one\n", headers={"X-A": "1"}) as client:
        await client.send("hello", headers={"authorization": "Bearer two"})
        await client.send("hello")
    tokens = [request.headers.getall("Authorization") for request in peer.posts]
    assert tokens == [["Bearer two"], ["Bearer one"]]
    assert all(sent.headers["X-A"] == "1" and not sent.cookies for sent in peer.posts)


def test_the_client_loads_no_server_code():
    code = """if True:
        import sys
        from a2a_aio import A2AClient, ClientCredentials
        print({"aiohttp.web", "a2a_aio.engine", "jwt"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
