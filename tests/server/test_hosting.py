"""An agent inside an app of the user's own, and behind a route of the user's own."""

import asyncio
import json
from contextlib import aclosing, suppress

import pytest
from aiohttp import web

from a2a_aio import A2AServer, Caller, Limits, UsageError
from tests.handlers import Held, by_user_header, echo, interview
from tests.wire import Peer, briefs, http_only, json_rpc_only, refusal, until

NO_GRACE = Limits(shutdown_grace_seconds=0)


def body(dialect, operation, text):
    return dialect.body(operation, Peer(None, "", dialect).params(text))


def event(dialect, payload):
    return dialect.event(dialect.result(payload))


@http_only
async def test_agents_share_an_app_with_its_routes_and_middlewares(serve, http, dialect):
    bodies = []

    @web.middleware
    async def audit(request, handler):
        bodies.append(await request.read())
        return await handler(request)

    async def health(request):
        return web.Response(text="ok")

    app, inner = web.Application(middlewares=[audit]), web.Application()
    app.router.add_get("/health", health)
    A2AServer(echo).setup(app, prefix="/one/")
    A2AServer(interview).setup(app, prefix="two")
    A2AServer(echo, name="Inner").setup(inner)
    app.add_subapp("/three", inner)
    url = await serve(app)
    one, two, three = (Peer(http, url + path, dialect) for path in ("/one", "/two", "/three"))
    task = await one.send("hi")
    assert task.texts == (await three.send("hi")).texts == ["hi"] and b'"hi"' in bodies[0]
    assert briefs(await two.events("done"))[2:] == ["heard done", "status:completed"]
    assert (await refusal(two.get(task.id))).code == -32001
    assert await (await http.get(url + "/health")).text() == "ok"
    card = await (await http.get(three.url + "/.well-known/agent.json")).json()
    assert card["url"] == three.url + "/a2a"


def test_one_app_refuses_a_namespace_or_a_path_used_twice():
    app = web.Application()
    A2AServer(echo).setup(app)
    with pytest.raises(UsageError, match="namespace"):
        A2AServer(echo).setup(app, prefix="/other")
    with pytest.raises(UsageError, match="prefix"):
        A2AServer(interview).setup(app)


@json_rpc_only
async def test_a_route_of_the_users_own(start):
    async def route(request):
        rpc = await request.json()
        if not server.wants_stream(rpc, request=request):
            return web.json_response(await server.handle_rpc(rpc, request=request))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        async for payload in server.stream_rpc_events(rpc, request=request):
            await response.prepare(request)
            await response.write(f"data: {json.dumps(payload)}\n\n".encode())
        return response

    app, server = web.Application(), A2AServer(echo, auth=by_user_header)
    server.setup(app, routes=False)
    app.router.add_post("/a2a", route)
    stranger = await start(app)
    agent = stranger.with_headers(User="u")
    events = await agent.events("hi")
    assert briefs(events) == ["task:submitted", "status:working", "hi", "status:completed"]
    assert (await agent.get(events[0].id)).texts == ["hi"]
    assert (await refusal(stranger.with_headers(User="v").get(events[0].id))).code == -32001
    assert (await stranger.request("get", {"id": "t"})).status == 401


@json_rpc_only
async def test_a_pulled_stream_ends_when_its_caller_hangs_up(start):
    ended = []

    async def route(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            async for payload in server.stream_rpc_events(await request.read(), request=request):
                await response.prepare(request)
                await response.write(f"data: {json.dumps(payload)}\n\n".encode())
        ended.append(True)
        return response

    app, server = web.Application(), A2AServer(interview)
    server.setup(app, routes=False)
    app.router.add_post("/a2a", route)
    agent = await start(app)
    # A paused task has no events, so no failed write can tell the route.
    paused = await server.handle_rpc(body(agent.dialect, "send", "one"))
    watcher = await agent.subscribe(event(agent.dialect, paused).id)
    assert (await watcher.next()).state == "input-required" and not ended
    watcher.hang_up()
    await until(lambda: ended)


@json_rpc_only
async def test_with_no_app(dialect):
    async def handler(ctx):
        return ctx.caller.subject

    server, caller = A2AServer(handler, auth=by_user_header), Caller("u")
    send, stream = body(dialect, "send", "hi"), body(dialect, "stream", "hi")
    with pytest.raises(UsageError, match="not running"):
        await server.handle_rpc(send, caller=caller)
    async with server:
        assert event(dialect, await server.handle_rpc(send, caller=caller)).texts == ["u"]
        [only] = [payload async for payload in server.stream_rpc_events(send, caller=caller)]
        assert event(dialect, only).texts == ["u"]
        for bad, code in ((stream, -32004), (b"{", -32700), ({"id": object()}, -32700)):
            assert (await server.handle_rpc(bad, caller=caller))["error"]["code"] == code
        with pytest.raises(UsageError, match="caller="):
            await server.handle_rpc(send)


@json_rpc_only
async def test_pulled_events_have_heartbeats_and_leaving_stops_nothing(dialect):
    held = Held()
    async with A2AServer(held, limits=NO_GRACE) as server:
        pulled = server.stream_rpc_events(body(dialect, "stream", "go"), heartbeat_interval=0.02)
        async with aclosing(pulled):
            task, *_, beat = [event(dialect, await anext(pulled)) for _ in range(4)]
        assert beat["metadata"]["heartbeat"] is True
        held.release.set()
        rest = server.stream_rpc_events(dialect.body("subscribe", {"id": task.id}))
        assert [event(dialect, payload) async for payload in rest][-1].state == "completed"


async def test_a_puller_that_stalls_gets_an_error_and_no_clean_end(dialect):
    held, limits = Held(), Limits(reader_stall_seconds=0.01, shutdown_grace_seconds=0)
    async with A2AServer(held, limits=limits) as server:
        pulled = server.stream_rpc_events(body(dialect, "stream", "go"), heartbeat_interval=0.02)
        await anext(pulled)
        held.release.set()
        await asyncio.sleep(0.15)
        assert "fell behind" in [payload async for payload in pulled][-1]["error"]["message"]


@json_rpc_only
async def test_shutdown_tells_a_puller_of_a_paused_task_to_subscribe_again(dialect, caplog):
    async with A2AServer(interview) as server:
        task = event(dialect, await server.handle_rpc(body(dialect, "send", "one")))
        pulled = server.stream_rpc_events(dialect.body("subscribe", {"id": task.id}))
        await anext(pulled)
        waiting = asyncio.ensure_future(anext(pulled))
    await until(waiting.done)
    assert "subscribe again" in waiting.result()["error"]["message"] and not caplog.text
    await pulled.aclose()


@json_rpc_only
async def test_a_server_that_is_stopping_starts_nothing_and_still_answers(dialect):
    held = Held()
    server = await A2AServer(held).__aenter__()
    sending = asyncio.create_task(server.handle_rpc(body(dialect, "send", "go")))
    await until(lambda: held.started)
    stopping = asyncio.create_task(server.__aexit__())
    await asyncio.sleep(0)
    refused = await server.handle_rpc(body(dialect, "send", "go"))
    assert "shutting down" in refused["error"]["message"] and len(held.started) == 1
    held.release.set()
    assert event(dialect, await sending).texts == ["ab"]
    await stopping


@http_only
async def test_a_prefix_may_have_a_placeholder_of_the_hosts_own(serve, http, dialect):
    app = web.Application()
    A2AServer(echo).setup(app, prefix="/{region}")
    agent = Peer(http, await serve(app) + "/north", dialect)
    task = await agent.send("hi")
    assert (await agent.get(task.id)).state == "completed"
