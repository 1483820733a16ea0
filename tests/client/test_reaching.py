"""Cards as people publish them, agents that move, and clients on several event loops."""

import asyncio
import gc
import warnings

import psutil
import pytest
from aiohttp import web

from a2a_aio import A2AClient, A2AError, ClientCredentials
from tests.client.scripted import CARD, card, interface, message
from tests.handlers import echo
from tests.programs import free_port, run_send

ARN = "/runtimes/arn%3Aaws%3Aagent%2Fsoup%7E/invocations"


class Host:
    """Serves `card` under any prefix, and answers a send at the paths in `agents`."""

    def __init__(self):
        self.card, self.agents, self.posted = {}, {}, []

    async def answer(self, request):
        if request.method == "GET" and request.path.endswith(CARD):
            return web.json_response(self.card)
        if request.method == "POST":
            self.posted.append(request.raw_path)
        if (refusal := self.agents.get(request.raw_path, 404)) == 404:
            raise web.HTTPNotFound
        if refusal:
            return web.json_response({"jsonrpc": "2.0", "id": 1, "error": refusal})
        is_rpc = "jsonrpc" in await request.json()
        return web.json_response({"result": message("hi")} if is_rpc else message("hi"))

    def offers(self, *interfaces):
        self.card = {"supportedInterfaces": list(interfaces)}


@pytest.fixture
async def host(serve):
    host, app = Host(), web.Application()
    app.router.add_route("*", "/{path:.*}", host.answer)
    host.url = await serve(app)
    return host


def rest(url, version="1.0"):
    return interface(url, version, "HTTP+JSON")


TOO_OLD = {"code": -32009, "message": "no such version"}


@pytest.mark.parametrize(
    ("given", "offers", "refusals", "posted"),
    [
        ("", [rest("/v1/message:send")], {}, ["/v1/message:send"]),
        ("", [rest("/gone"), interface("/rpc")], {}, ["/gone/message:send", "/rpc"]),
        ("", [interface("/a"), interface("/b")], {"/a": TOO_OLD}, ["/a", "/b"]),
        ("", [interface("/a"), rest("/b")], {}, ["/a", "/b/message:send"]),
        ("", [interface("/new", "1.1"), interface("/rpc")], {}, ["/rpc"]),
        ("", [rest("/new", "1.1"), interface("/rpc")], {}, ["/rpc"]),
        ("/a?qualifier=staging", [interface("/a")], {}, ["/a?qualifier=staging"]),
        ("/a?qualifier=staging", [interface("/a/?v=2")], {}, ["/a/?qualifier=staging&v=2"]),
        ("/a?q=1", [rest("/a")], {}, ["/a/message:send?q=1"]),
        ("/a?q=1", [rest("/a/message:send")], {}, ["/a/message:send?q=1"]),
        (f"/a{CARD}?q=1", [interface("/a")], {}, ["/a?q=1"]),
        ("/a?key=s3cret", [interface("/b")], {}, ["/b"]),
        (ARN + "?q=a%2Fb", [interface(ARN)], {}, [ARN + "?q=a%2Fb"]),
        (ARN, [interface(ARN.replace("%3A", ":"))], {}, [ARN]),
        ("", [interface(ARN)], {}, [ARN]),
        ("", [interface("{host}" + ARN)], {}, [ARN]),
        ("", [interface("http://0.0.0.0:1" + ARN)], {}, [ARN]),
        ("", [rest(ARN)], {}, [ARN + "/message:send"]),
        (ARN, [], {}, [ARN]),
        ("/a/b", [interface("/a%2Fb")], {}, ["/a%2Fb"]),
        ("/a?s=%2F&f", [rest("/a/message:send?v=%FF")], {}, ["/a/message:send?s=%2F&f&v=%FF"]),
    ],
)
async def test_a_send_reaches_the_agent(host, given, offers, refusals, posted):
    host.offers(*(each | {"url": each["url"].format(host=host.url)} for each in offers))
    host.agents = refusals | {posted[-1]: None}
    async with A2AClient(host.url + given) as client:
        assert [(await client.send("hello")).text for _ in range(2)] == ["hi", "hi"]
    assert host.posted == [*posted, posted[-1]]


async def test_the_command_reaches_an_agent_whose_first_interface_is_gone(host):
    host.offers(rest("/gone/message:send"), interface(ARN))
    host.agents = {ARN + "?qualifier=staging": None}
    assert await run_send(host.url + ARN + "?qualifier=staging") == (0, "hi\n")


@pytest.mark.parametrize(
    ("given", "offers"),
    [
        ("", [interface("/a", tenant="ours"), interface("/b", tenant="theirs")]),
        ("", [interface("/a", tenant="ours"), interface("/b", "0.3")]),
        ("/a?qualifier=staging", [interface("/a"), interface("/b")]),
    ],
)
async def test_an_interface_that_leads_to_other_tasks_is_not_tried(host, given, offers):
    host.offers(*offers)
    host.agents = {"/b": None}
    async with A2AClient(host.url + given) as client:
        with pytest.raises(A2AError, match="404"):
            await client.send("hello")
    assert host.posted == [given or "/a"]


async def test_a_card_that_offers_nothing_usable_is_not_kept(host):
    host.offers(interface("/g", "0.3", "GRPC"))
    host.agents = {"/a": None}
    async with A2AClient(host.url) as client:
        with pytest.raises(A2AError, match="only GRPC"):
            await client.send("hello")
        host.offers(interface("/a"))
        assert (await client.send("hello")).text == "hi"


async def test_a_stream_may_be_stepped_from_one_event_loop_after_another(serve):
    client = A2AClient(await serve(echo))
    stream = client.stream("soup")

    async def step():
        return await anext(stream, None)

    while await asyncio.to_thread(lambda: asyncio.run(step())):
        pass
    assert stream.text == "soup"


async def test_calls_follow_a_card_that_is_fetched_again(host):
    host.offers(interface("/old"))
    host.agents = {"/old": None, "/new": None}
    async with A2AClient(host.url) as client:
        await client.send("hello")
        host.offers(interface("/new"))
        await client.send("hello")
        await client.get_agent_card(refresh=True)
        await client.send("hello")
    assert host.posted == ["/old", "/old", "/new"]


@pytest.mark.parametrize("old", ["/old", "http://127.0.0.1:{port}/old"], ids=["404", "refused"])
async def test_the_card_is_fetched_again_when_its_endpoint_is_gone(host, old):
    host.offers(interface(old.format(port=free_port())))
    host.agents = {"/new": None}
    async with A2AClient(host.url) as client:
        await client.get_agent_card()
        host.offers(interface("/new"))
        answers = await asyncio.gather(*(client.send("hello") for _ in range(5)))
    assert [answer.text for answer in answers] == ["hi"] * 5


@pytest.mark.parametrize(
    "document",
    [{"name": "Shop", "description": "A plug-in", "api": {}}, {"schema_version": "v1"}, ["a"]],
)
async def test_a_document_that_is_no_card_is_named(host, document):
    host.card = document
    async with A2AClient(host.url) as client:
        with pytest.raises(A2AError, match=r"agent-card\.json.*names no endpoint"):
            await client.send("hello")


async def test_a_card_at_the_old_path_wins_over_a_document_that_is_none(new_peer):
    peer = await new_peer()
    peer.pages = {CARD: {"name": "A plug-in"}, "/.well-known/agent.json": card("/rpc")}
    peer.on("message/send", message("hi"))
    async with A2AClient(peer.url) as client:
        await client.send("hello")
    assert peer.posts[0].path == "/rpc"


async def test_one_client_serves_many_event_loops_and_leaves_nothing_open(serve):
    async def issue(request):
        await asyncio.sleep(0.05)
        return web.json_response({"access_token": "s3cret", "expires_in": 0.05})

    issuer = web.Application()
    issuer.router.add_post("/", issue)
    url, credentials = (
        await serve(echo),
        ClientCredentials("me", "x", token_url=await serve(issuer)),
    )
    client = A2AClient(url, credentials=credentials)

    async def ask(text):
        sent = await asyncio.gather(client.send(text), client.send(text))
        return [sent[0].text, "".join([event.text async for event in client.stream(text)])]

    def on_a_new_loop(text):
        return asyncio.to_thread(lambda: asyncio.run(ask(text)))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        for _ in range(2):
            answers = await asyncio.gather(*map(on_a_new_loop, "abc"))
            assert answers == [["a", "a"], ["b", "b"], ["c", "c"]]
        assert await ask("d") == ["d", "d"]
        await client.close()
        gc.collect()
    port = int(url.rpartition(":")[2])
    assert not [it for it in psutil.Process().net_connections() if port in it.raddr]
    assert not [it for it in caught if "session" in str(it.message)]
