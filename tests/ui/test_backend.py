"""Who may use the page's backend, and what it answers."""

import asyncio
import os
import sys

import pytest
from aiohttp import web

from a2a_aio import (
    A2AClient,
    A2AServer,
    AgentCard,
    Caller,
    JWTValidator,
    Public,
    UsageError,
    create_app,
)
from a2a_aio.auth import loopback
from a2a_aio.protocol.card import AgentCapabilities
from a2a_aio.ui import calls, page, remote_agent
from a2a_aio.ui.served_agent import add_pages
from tests.auth.tokens import SECRET, bearer, token
from tests.programs import free_port
from tests.ui.kitchen import kitchen

HI = {"text": "hi"}
PROXIED = {"X-Forwarded-For": "192.0.2.1"}
REBOUND = {"Host": "other.example", "Origin": "http://other.example"}


def validator():
    return JWTValidator(secret=SECRET, audience="chef")


def error_of(lines):
    return lines[-1]["error"]["message"]


@pytest.fixture(params=["serve --ui", "ui"])
async def either(request, served, opened, serve):
    if request.param == "ui":
        return await opened(await serve(kitchen()))
    return await served(kitchen())


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": None},
        {"Sec-Fetch-Site": "same-site"},
        REBOUND,
        PROXIED,
    ],
    ids=str,
)
async def test_only_the_page_itself_drives_a_local_agent(either, post, headers):
    assert (await post(either, "send", HI, headers))[0] == 403
    assert (await post(either, "send", HI))[1][-1]["text"] == "You said: hi"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who is calling")
async def test_another_user_of_the_machine_is_refused(either, post, monkeypatch):
    # Only the first connection is the visitor's. The backend's own would be let in.
    users = iter([os.geteuid() + 1])
    monkeypatch.setattr(loopback, "peer_uid", lambda _: next(users, os.geteuid()))
    assert (await post(either, "send", HI))[0] == 403


async def test_with_no_peer_check_the_address_has_a_secret(opened, serve, post, monkeypatch):
    monkeypatch.setattr(remote_agent, "HAS_PEER_CHECK", False)
    url = await opened(await serve(kitchen()))
    for wrong in (None, "guess", "é"):
        status, lines = await post(url, "card", headers={"X-Page-Secret": wrong})
        assert status == 403 and "whole address" in error_of(lines)
    assert (await post(url, "card"))[0] == 200


async def test_a_stranger_is_not_excused_as_a_local_caller(served, post, monkeypatch):
    monkeypatch.setenv("A2A_AUTH_REQUIRED", "false")
    url = await served(kitchen(), auth=validator())
    assert (await post(url, "send", HI))[1][-1]["text"] == "You said: hi"
    status, lines = await post(url, "send", HI, PROXIED)
    assert status == 401 and lines[0]["error"]["needsToken"]
    _, lines = await post(url, "send", HI, PROXIED | bearer(token("HS256")))
    assert lines[-1]["text"] == "ann said: hi"


@pytest.mark.parametrize("guard", ["function", "middleware"])
async def test_code_that_may_trust_loopback_keeps_strangers_out(served, post, guard):
    async def by_address(request):
        return Caller("admin" if request.remote == "127.0.0.1" else "guest")

    app = create_app(kitchen(), name="K", auth=by_address if guard == "function" else Public())
    if guard == "middleware":
        app.middlewares.append(web.normalize_path_middleware())
    url = await served(app)
    status, lines = await post(url, "send", HI, PROXIED)
    assert status == 403 and "only for local callers" in error_of(lines)
    assert (await post(url, "send", HI))[1][-1]["state"] == "completed"


async def test_a_token_reaches_only_its_own_tasks(served, post):
    url = await served(kitchen(), auth=validator())
    ann, bob = (bearer(token("HS256", sub=name)) for name in ("ann", "bob"))
    task = {"taskId": (await post(url, "send", {"text": "ask"}, ann))[1][-1]["taskId"]}
    assert [row["summary"] for row in (await post(url, "tasks", headers=ann))[1]] == ["ask"]
    assert (await post(url, "tasks", headers=bob))[1] == []
    for name in ("follow", "cancel"):
        assert (await post(url, name, task, bob))[1][0]["error"]["isTaskGone"]
        assert (await post(url, name, task))[0] == 401


async def test_the_pages_token_stands_before_the_commands(opened, serve, post):
    url = await opened(await serve(kitchen(), auth=validator()), auth_token=token("HS256"))
    bob = bearer(token("HS256", sub="bob"))
    assert (await post(url, "send", HI, bob))[1][-1]["text"] == "bob said: hi"
    assert (await post(url, "send", HI))[1][-1]["text"] == "ann said: hi"


async def test_neither_the_card_nor_the_host_header_moves_the_calls(served, post):
    elsewhere = f"127.0.0.1:{free_port()}"
    url = await served(kitchen(), auth=Public(), url=f"http://{elsewhere}")
    _, lines = await post(url, "send", HI, {"Host": elsewhere, "Origin": f"http://{elsewhere}"})
    assert lines[-1]["text"] == "You said: hi"


async def test_a_visitor_sees_the_card_for_their_own_address(served, post):
    _, [card] = await post(await served(kitchen(), auth=Public()), "card", headers=REBOUND)
    assert ["Interface", "http://other.example/a2a (JSONRPC 1.0)"] in card["facts"]
    assert card["problems"] == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "cannot be read"),
        ({"url": "http://127.0.0.1:1"}, "unknown field `url`"),
        ({"text": 1}, "$.text"),
        ({"text": ""}, "needs some content"),
        ({"data": "{"}, "the data is not JSON"),
        ({"data": '{"guests": 2}', "skill": "order"}, "dish"),
        ({"text": "a" * 2000}, "at most"),
    ],
    ids=lambda it: str(it)[:20],
)
async def test_bad_input_is_told_its_cause(served, post, monkeypatch, body, cause):
    monkeypatch.setattr(page, "MAX_BODY_BYTES", 1000)
    assert cause in error_of((await post(await served(kitchen()), "send", body))[1])


async def test_an_agent_that_is_down_is_named(opened, post):
    agent = f"http://127.0.0.1:{free_port()}"
    assert f"no answer from {agent}" in error_of((await post(await opened(agent), "card"))[1])


async def test_a_visitor_who_leaves_frees_their_place(served, post, http, monkeypatch):
    monkeypatch.setattr(page, "MAX_OPEN_CALLS", 1)
    monkeypatch.setattr(page, "KEEPALIVE_SECONDS", 0.01)
    url = await served(kitchen())
    own = {"Sec-Fetch-Site": "same-origin"}
    async with http.post(url + "api/send", json={"text": "slow"}, headers=own) as response:
        await response.content.readline()
        assert (await post(url, "card"))[0] == 503
    async with asyncio.timeout(10):
        while (await post(url, "card"))[0] == 503:
            await asyncio.sleep(0.01)


async def test_an_agent_that_cannot_stream_names_its_task_early(opened, serve, http):
    go_on, card = asyncio.Event(), AgentCard(capabilities=AgentCapabilities(streaming=False))
    url, _, secret = (await opened(await serve(kitchen(go_on), card=card))).partition("#")
    own = {"Sec-Fetch-Site": "same-origin", "X-Page-Secret": secret}
    async with http.post(url + "api/send", json={"text": "slow"}, headers=own) as response:
        assert b'"taskId"' in await response.content.readline()
        go_on.set()
        assert b"First half, second half." in (await response.read()).splitlines()[-1]


async def test_a_pause_just_before_the_subscription_is_not_missed(serve):
    async with A2AClient(await serve(kitchen())) as client:
        running, *_ = [event.event async for event in client.stream("ask")]
        assert not running.state.is_paused
        async with asyncio.timeout(10):
            lines = [line async for line in calls._rest_of_turn(client, None, running)]
    assert lines[-1].question == "For how many?"


async def test_the_files_come_under_a_strict_policy(served, http):
    url = await served(kitchen())
    async with http.get(url.rstrip("/")) as response:
        policy = response.headers["Content-Security-Policy"]
        assert (str(response.url), response.content_type) == (url, "text/html")
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


async def test_each_agent_of_an_app_has_a_page(served, post):
    app, inner = web.Application(), web.Application()
    A2AServer(kitchen(), name="First", versions=["0.3"]).setup(app, prefix="/first")
    A2AServer(kitchen(), name="Second", rpc_path="/").setup(inner, prefix="/second")
    app.add_subapp("/inner", inner)
    root = (await served(app)).removesuffix("/ui/")
    for prefix, name in {"": "First", "/first": "First", "/inner/second": "Second"}.items():
        assert (await post(f"{root}{prefix}/ui/", "card"))[1][0]["name"] == name
        assert (await post(f"{root}{prefix}/ui/", "send", HI))[1][-1]["text"] == "You said: hi"


def test_an_app_with_no_agent_or_no_room_is_refused():
    with pytest.raises(UsageError, match="no agent"):
        add_pages(web.Application())
    app = create_app(kitchen(), name="Kitchen")
    app.router.add_static("/ui", ".")
    with pytest.raises(UsageError, match="needs the path /ui"):
        add_pages(app)
