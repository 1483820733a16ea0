"""An agent behind a route of the user's own, where the library sees only what it is handed."""

import json
from contextlib import AsyncExitStack

import msgspec
import pytest
from aiohttp import web
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse

from a2a_aio import (
    A2AClient,
    A2AServer,
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    Caller,
    JWTValidator,
    Public,
    TransportError,
    UsageError,
)
from a2a_aio.auth import generate_key_pair
from tests.auth.tokens import SECRET, bearer, token
from tests.handlers import by_user_header, echo
from tests.interop.cutting_proxy import cutting_proxy
from tests.interop.sdk_agent import asgi_server
from tests.wire import V03, V10, Peer, refusal

CARD = "/.well-known/agent-card.json"
KEYS = "urn:a2a-aio:idempotency-key:1"
LOCAL = "http://127.0.0.1:8000"
SEND = V10.body("send", Peer(None, "").params("hi"))


class Host:
    """A user's route, behind a proxy that can lose the next reply."""

    def __init__(self):
        self.runs, self.loses_reply, self.passes_headers = [], False, True
        self.server = self.url = self.cut = None

    async def handler(self, ctx):
        self.runs.append(ctx.text)
        return f"{ctx.caller.subject}: {ctx.text}"

    def given(self, request):
        return {"headers": request.headers} if self.passes_headers else {"caller": Caller("ann")}

    async def answer(self, body, request):
        answer = await self.server.handle_rpc(body, **self.given(request))
        if self.loses_reply:
            self.loses_reply = False
            self.cut()
        return answer

    def on_aiohttp(self):
        async def card(request):
            return web.json_response(msgspec.to_builtins(self.server.card))

        async def rpc(request):
            return web.json_response(await self.answer(await request.read(), request))

        app = web.Application()
        app.add_routes([web.get(CARD, card), web.post("/a2a", rpc)])
        return app

    def on_fastapi(self, url):
        app = FastAPI()

        @app.get(CARD)
        async def card():
            return msgspec.to_builtins(self.server.card)

        @app.post("/a2a")
        async def rpc(request: Request):
            body, given = await request.body(), self.given(request)
            try:
                if not self.server.wants_stream(body, headers=request.headers):
                    return await self.answer(body, request)
            except web.HTTPException as refused:
                return Response(refused.text, refused.status, refused.headers)
            events = self.server.stream_rpc_events(body, **given)
            frames = (f"data: {json.dumps(event)}\n\n" async for event in events)
            return StreamingResponse(frames, media_type="text/event-stream")

        return app


@pytest.fixture
async def hosted(serve):
    async def hosted(framework, **options):
        host = Host()
        if framework == "aiohttp":
            behind = await serve(host.on_aiohttp())
        else:
            behind = await stack.enter_async_context(asgi_server(host.on_fastapi))
        host.url, host.cut = await stack.enter_async_context(cutting_proxy(behind))
        auth = JWTValidator(secret=SECRET, audience="chef")
        server = A2AServer(host.handler, url=host.url, auth=auth, store="memory://", **options)
        host.server = await stack.enter_async_context(server)
        return host

    async with AsyncExitStack() as stack:
        yield hosted


@pytest.mark.parametrize("framework", ["aiohttp", "fastapi"])
async def test_a_lost_reply_is_not_retried_at_a_route_that_passes_no_headers(hosted, framework):
    host = await hosted(framework)
    host.passes_headers, host.loses_reply = False, True
    async with A2AClient(host.url) as client:
        with pytest.raises(TransportError):
            await client.send("soup")
        assert (await client.send("bread")).text == "ann: bread"
    assert host.runs == ["soup", "bread"]


@pytest.mark.parametrize("framework", ["aiohttp", "fastapi"])
async def test_a_lost_reply_is_retried_and_runs_once_where_keys_are_declared(hosted, framework):
    host = await hosted(framework, extensions=[KEYS])
    host.loses_reply = True
    async with A2AClient(host.url, auth_token=token("HS256")) as client:
        assert (await client.send("soup")).text == "ann: soup"
    assert host.runs == ["soup"] and not host.loses_reply


async def test_headers_supply_the_caller_the_version_the_key_and_accept(hosted, http):
    host = await hosted("fastapi", extensions=[AgentExtension("urn:must", required=True)])
    stranger = Peer(http, host.url)
    assert (await stranger.request("list", {})).status == 401
    ann = stranger.with_headers(**bearer(token("HS256")))
    assert (await refusal(ann.send("soup"))).code == -32008
    assert (await refusal(ann.with_headers(**{"A2A-Version": "42.0"}).list())).code == -32009

    ann = ann.with_headers(**{"A2A-Extensions": "urn:must", "Idempotency-Key": "k"})
    first, again = await ann.events("soup"), await ann.events("soup")
    assert first[0].id == again[0].id and host.runs == ["soup"]

    poll = V03.body("subscribe", {"taskId": first[0].id})
    assert not host.server.wants_stream(poll, headers={})
    assert host.server.wants_stream(poll, headers={"ACCEPT": "text/event-stream"})


async def test_a_route_that_declares_keys_must_pass_headers():
    async with A2AServer(echo, extensions=[KEYS], store="memory://") as server:
        with pytest.raises(UsageError, match="headers="):
            await server.handle_rpc(SEND, caller=Caller("ann"))
        with pytest.raises(UsageError, match="headers="):
            await anext(server.stream_rpc_events(SEND, caller=Caller("ann")))
        with pytest.raises(UsageError, match="strings"):
            await server.handle_rpc(SEND, headers={b"idempotency-key": b"k"})
        assert "result" in await server.handle_rpc(SEND, headers={})


def offers(card):
    bindings = {each.protocol_binding for each in card.supported_interfaces}
    return card.url, bindings, KEYS in [each.uri for each in card.capabilities.extensions]


@pytest.mark.parametrize(
    ("url", "routes", "offered"),
    [
        (LOCAL, True, (LOCAL + "/a2a", {"JSONRPC", "HTTP+JSON"}, True)),
        (LOCAL, False, (LOCAL + "/a2a", {"JSONRPC"}, False)),
        (None, True, ("", set(), False)),
        (None, False, ("", set(), False)),
    ],
)
def test_the_card_offers_only_what_its_route_is_known_to_keep(url, routes, offered):
    server = A2AServer(echo, url=url)
    server.setup(web.Application(), routes=routes)
    assert offers(server.card) == offered


async def test_the_extended_card_offers_no_more_than_the_public_one():
    options = {"url": LOCAL, "auth": by_user_header, "extended_card": AgentCard(name="More")}
    async with A2AServer(echo, store="memory://", **options) as server:
        answer = await server.handle_rpc(V10.body("card", {}), caller=Caller("ann"))
    assert offers(msgspec.convert(answer["result"], AgentCard)) == offers(server.card)


async def test_the_card_is_signed(hosted):
    private, public = generate_key_pair("ES256")
    host = await hosted("fastapi", signing_key=private)
    async with A2AClient(host.url, card_key=public, auth_token=token("HS256")) as client:
        assert (await client.send("soup")).text == "ann: soup"


@pytest.mark.parametrize(
    "foreign", [{"host": "chef.example"}, {"origin": "https://a.example"}, {"via": "1.1 proxy"}]
)
async def test_with_no_auth_foreign_headers_are_refused(foreign):
    async with A2AServer(echo, store="memory://") as server:
        assert "result" in await server.handle_rpc(SEND, headers={"host": "localhost:8000"})
        with pytest.raises(web.HTTPForbidden):
            await server.handle_rpc(SEND, headers=foreign)
    async with A2AServer(echo, store="memory://", auth=Public()) as server:
        assert "result" in await server.handle_rpc(SEND, headers=foreign)


async def test_a_parsed_body_may_hold_half_of_an_emoji():
    async with A2AServer(echo, store="memory://") as server:
        answer = await server.handle_rpc(V10.body("send", Peer(None, "").params("cut \ud83d")))
    assert V10.event(answer["result"]).texts == ["cut \ufffd"]


def test_naming_the_idempotency_extension_keeps_the_cards_own():
    card = AgentCard(capabilities=AgentCapabilities(extensions=[AgentExtension("urn:mine")]))
    declared = A2AServer(echo, card=card, extensions=[KEYS]).card.capabilities.extensions
    assert [each.uri for each in declared] == ["urn:mine", KEYS, "urn:a2a-aio:server:1"]
