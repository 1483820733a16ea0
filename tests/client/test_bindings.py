"""Which binding is used, and what each one sends."""

import pytest
from aiohttp import web

from a2a_aio import (
    A2AClient,
    ClientCredentials,
    TaskNotFoundError,
    TransportError,
    UnsupportedOperationError,
    UsageError,
)
from tests.client.scripted import CARD, ScriptedRest, interface, message, task

REST = interface("/rest", binding="HTTP+JSON")
RPC, OLD_RPC = interface("/rpc"), interface("/old", "0.3")
OLD_GRPC, OLD_REST = interface("/g", "0.3", "GRPC"), interface("/rest", "0.3", "HTTP+JSON")


@pytest.fixture
async def peer(new_peer):
    return await new_peer(ScriptedRest)


@pytest.mark.parametrize(
    ("offers", "given", "options", "path"),
    [
        ([OLD_GRPC, REST, RPC], "", {}, "/rest/message:send"),
        ([RPC, REST], "", {}, "/rpc"),
        ([OLD_REST, OLD_RPC, REST], "", {}, "/old"),
        ([OLD_RPC, REST], "", {"version": "1.0"}, "/rest/message:send"),
        ([REST, OLD_RPC], "", {"version": "0.3"}, "/old"),
        ([RPC, REST], "", {"binding": "rest"}, "/rest/message:send"),
        ([REST, RPC], "", {"binding": "JSONRPC"}, "/rpc"),
        ([RPC, REST], "/rest", {}, "/rest/message:send"),
        ([REST | {"tenant": "a/b"}], "", {}, "/rest/a%2Fb/message:send"),
        (
            [RPC | {"tenant": "a"}, REST | {"tenant": "b"}],
            "",
            {"tenant": "b"},
            "/rest/b/message:send",
        ),
        ([], "", {"binding": "HTTP+JSON", "rpc_path": "/x"}, "/x/message:send"),
    ],
)
async def test_the_card_decides_what_the_user_has_not(serve, offers, given, options, path):
    paths = []

    async def answer(request):
        if request.path == CARD:
            return web.json_response({"supportedInterfaces": offers})
        if request.method == "GET":
            raise web.HTTPNotFound
        paths.append(request.raw_path)
        is_rpc = "jsonrpc" in await request.json()
        return web.json_response({"result": message("hi")} if is_rpc else message("hi"))

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with A2AClient(await serve(app) + given, **options) as client:
        assert (await client.send("hello")).text == "hi"
    assert paths == [path]


@pytest.mark.parametrize(
    ("offers", "options", "words"),
    [
        ([OLD_GRPC, OLD_REST], {}, r"only GRPC 0.3, HTTP\+JSON 0.3; this needs JSONRPC, or HTTP"),
        ([RPC], {"binding": "HTTP+JSON"}, r"only JSONRPC 1.0; this needs HTTP\+JSON 1.0"),
        ([REST], {"version": "0.3"}, "this needs JSONRPC$"),
    ],
)
async def test_nothing_in_common_is_named(peer, offers, options, words):
    peer.pages[CARD] = {"supportedInterfaces": offers}
    async with A2AClient(peer.url, **options) as client:
        with pytest.raises(UnsupportedOperationError, match=words):
            await client.send("hello")


@pytest.mark.parametrize("name", ["..", ".", "../../x", "a/b", "a?b#c", "%2F", "t:cancel", "é +"])
async def test_ids_stay_text(peer, client, name):
    peer.on("tasks/get", task("working"))
    peer.on("tasks/list", {"tasks": []})
    peer.on("tasks/pushNotificationConfig/delete", lambda: web.Response(status=204))
    await client.get_task(name, history_length=0)
    await client.delete_push_config(name, name)
    await client.list_tasks(context_id=name, include_artifacts=True, status="working")
    assert [call["params"] for call in peer.calls] == [
        {"id": name, "historyLength": "0"},
        {"taskId": name, "id": name},
        {"contextId": name, "includeArtifacts": "true", "status": "TASK_STATE_WORKING"},
    ]


@pytest.mark.parametrize("name", ["", None, "\ud800"], ids=range(3))
async def test_an_unusable_id_is_not_sent(peer, client, name):
    with pytest.raises(UsageError):
        await client.get_task(name)
    assert not peer.calls


@pytest.mark.parametrize("url", ["http://0.0.0.0:1/rest", "localhost:1/rest/", "/rest"])
async def test_a_sloppy_card_under_a_prefix(peer, url):
    offer = interface(url, 1, "http+json")
    peer.pages = {"/shop/.well-known/agent.json": {"supportedInterfaces": [offer], "skills": 3}}
    peer.on("message/send", message("hi"))
    async with A2AClient(peer.url + "/shop/", auth_token="s3cret") as client:
        assert [event.text async for event in client.stream("hello")] == ["hi"]


async def test_a_server_that_takes_a_subscription_only_as_a_get(serve):
    async def subscribe(request):
        return web.json_response(task("completed", a="soup"))

    app = web.Application()
    app.router.add_get("/rest/tasks/t1:subscribe", subscribe)
    async with A2AClient(await serve(app), binding="HTTP+JSON", rpc_path="/rest") as client:
        assert [event.text async for event in client.subscribe("t1")] == ["soup"]


async def test_a_404_is_a_missing_task_only_if_it_says_so(peer, client):
    bare = {"error": {"code": 404, "status": "NOT_FOUND", "message": "no such route"}}
    gone = {"code": -32001, "message": "gone"}
    late = b"   " + peer.body(gone)
    peer.on("tasks/get", lambda: web.json_response(bare, status=404), gone)
    with pytest.raises(TransportError, match="no such route"):
        await client.get_task("t1")
    with pytest.raises(TaskNotFoundError):
        await client.get_task("t1")
    peer.on("message/send", lambda: web.json_response(body=late))
    with pytest.raises(TaskNotFoundError):
        await client.send("hello")


async def test_a_get_carries_credentials_and_takes_them_nowhere_else(peer, new_peer, serve):
    async def issue(request):
        return web.json_response({"access_token": "s3cret", "token_type": "Bearer"})

    issuer, other = web.Application(), await new_peer()
    issuer.router.add_post("/", issue)
    credentials = ClientCredentials("me", "mine", token_url=await serve(issuer))
    peer.on("tasks/get", lambda: web.Response(status=307, headers={"Location": other.url}))
    async with A2AClient(peer.url, credentials=credentials) as client:
        with pytest.raises(UsageError, match="never follow a redirect"):
            await client.get_task("t1")
    assert peer.requests[-1].headers["Authorization"] == "Bearer s3cret"
    assert not other.requests


@pytest.mark.parametrize("name", ["A2A-Extensions", "X-A2A-Extensions"])
async def test_extensions_go_under_both_names_and_come_back_under_either(peer, name):
    peer.on("message/send", lambda: web.json_response(message("hi"), headers={name: "urn:a, "}))
    async with A2AClient(peer.url, extensions=["urn:a", "urn:b"]) as client:
        await client.send("hello")
        assert client.active_extensions == {"urn:a"}
    assert peer.posts[0].headers[name] == "urn:a,urn:b"


@pytest.mark.parametrize(
    "options",
    [
        {"binding": "SOAP"},
        {"binding": "GRPC", "version": "0.3"},
        {"binding": "HTTP+JSON", "version": "0.3"},
        {"tenant": "acme", "version": "0.3"},
        {"tenant": ""},
        {"extensions": ["urn:a,urn:b"]},
        {"extensions": ["urn:a\r\nX-Admin: 1"]},
    ],
)
def test_options_that_cannot_work_are_refused_at_once(options):
    with pytest.raises(UsageError):
        A2AClient("http://localhost", **options)
