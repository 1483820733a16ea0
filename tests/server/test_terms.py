"""What a card declares is what the server holds requests to."""

import pytest
from aiohttp import web

from a2a_aio import A2AServer, AgentCard, AgentExtension, AgentSkill, Public, UsageError, create_app
from tests.handlers import by_user_header, echo
from tests.wire import REST, V03, V10, Peer, http_only, refusal

CARD = "/.well-known/agent-card.json"


async def card_of(agent):
    return await (await agent.http.get(agent.url + CARD)).json()


@http_only
async def test_the_extended_card_is_for_callers_that_log_in(serve, start):
    async def for_caller(caller):
        return AgentCard(skills=[AgentSkill(f"secret of {caller.subject}")])

    app = web.Application()
    A2AServer(echo, auth=by_user_header, extended_card=for_caller).setup(app, prefix="/chef")
    agent = await start(app)
    agent.url += "/chef"
    public, extended = await card_of(agent), await agent.with_headers(User="ann").call("card", {})
    assert (
        public["capabilities"]["extendedAgentCard"] and public["supportsAuthenticatedExtendedCard"]
    )
    assert [skill["id"] for skill in extended["skills"]] == ["secret of ann"]
    assert (extended["name"], extended["supportedInterfaces"]) == (
        "echo",
        public["supportedInterfaces"],
    )
    for stranger in (agent, agent.with_headers(User="")):
        assert (await stranger.request("card", {})).status == 401
    with pytest.raises(UsageError, match="auth"):
        create_app(echo, auth=Public(), extended_card=AgentCard(name="x"))


async def test_an_extended_card_that_is_not_set_gets_the_error_of_its_version(start, dialect):
    refused = await refusal((await start(echo)).call("card", {}))
    assert refused.code == {"1.0": -32004, "0.3": -32007}[dialect.version]


@pytest.mark.parametrize("header", ["A2A-Extensions", "X-A2A-Extensions"])
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_extensions_are_required_activated_and_echoed(start, header, operation):
    async def active(ctx):
        return " ".join(sorted(ctx.extensions))

    declared = [AgentExtension("urn:must", required=True), "urn:may", "urn:unused"]
    agent = await start(active, extensions=declared)
    assert len((await card_of(agent))["capabilities"]["extensions"][:-2]) == 3
    refused = await refusal(agent.with_headers(**{header: "urn:may"}).send("hi"))
    assert (refused.code, "urn:must" in refused.message) == (-32008, True)

    agent = agent.with_headers(**{header: "urn:must , urn:unknown,urn:may"})
    response = await agent.request(operation, agent.params("hi"))
    assert "urn:may urn:must" in await response.text()
    echoed = [response.headers[name] for name in ("A2A-Extensions", "X-A2A-Extensions")]
    assert echoed == ["urn:may, urn:must"] * 2


async def tenant(ctx):
    return f"[{ctx.tenant}]"


@pytest.mark.parametrize("dialect", ["1.0", "rest"], indirect=True)
async def test_a_tenant_divides_a_callers_tasks(start):
    agent = await start(tenant)
    task = agent.dialect.event(await agent.call("send", agent.params("hi") | {"tenant": "inn"}))
    assert (await agent.get(task.id, tenant="inn")).texts == ["[inn]"]
    for other in ({}, {"tenant": "pub"}):
        assert (await refusal(agent.get(task.id, **other))).code == -32001
    assert (await agent.list(tenant="inn"))["tasks"] == []


@pytest.mark.parametrize("dialect", ["1.0", "rest"], indirect=True)
async def test_a_declared_tenant_is_the_only_one(start):
    agent = await start(tenant, tenant="inn")
    assert (await card_of(agent))["supportedInterfaces"][0]["tenant"] == "inn"
    task = await agent.send("hi")
    assert (await agent.get(task.id, tenant="inn")).texts == ["[inn]"]
    assert (await refusal(agent.get(task.id, tenant="pub"))).code == -32602


@pytest.mark.parametrize("dialect", ["1.0", "rest"], indirect=True)
async def test_declared_input_modes_are_enforced(start):
    skills = [{"id": "look", "inputModes": ["image/*"]}]
    agent = await start(echo, input_modes=["text/plain"], skills=skills)
    await agent.send({"text": "hi", "mediaType": "Text/Plain; charset=utf-8"})
    await agent.send("hi", {"raw": "AA==", "mediaType": "image/png"})
    for part in ({"data": {}}, {"raw": "AA=="}, {"url": "u:1", "mediaType": "application/pdf"}):
        refused = await refusal(agent.send("hi", part))
        assert (refused.code, "image/*, text/plain" in refused.message) == (-32005, True)


async def test_a_handler_gets_only_its_callers_referenced_tasks(start):
    async def quote(ctx):
        return ctx.text + "".join(task.text for task in await ctx.referenced_tasks())

    agent = await start(quote, auth=by_user_header)
    ann, bob = (agent.with_headers(User=name) for name in ("ann", "bob"))
    ids = [(await ann.send("a")).id, (await bob.send("b")).id, "no-such"]
    assert (await ann.send(">", referenceTaskIds=ids)).texts == [">a"]


async def test_one_version_can_be_served_alone(serve, http):
    new, old = [await serve(echo, versions=[version]) for version in ("1.0", "0.3")]
    card = await card_of(Peer(http, new))
    assert "url" not in card
    assert {each["protocolVersion"] for each in card["supportedInterfaces"]} == {"1.0"}
    assert len((await card_of(Peer(http, old)))["supportedInterfaces"]) == 1
    for url, served, refused in ((new, V10, V03), (old, V03, V10)):
        assert (await Peer(http, url, served).send("hi")).texts == ["hi"]
        assert (await refusal(Peer(http, url, refused).send("hi"))).code == -32009
    assert (await Peer(http, old, REST).request("list", {})).status == 404


@http_only
async def test_cors_is_opt_in_and_only_for_the_agents_routes(start, http):
    async def own(request):
        return web.Response()

    app, page = web.Application(), {"Origin": "https://page.example"}
    A2AServer(echo, cors=["https://page.example/"]).setup(app)
    app.router.add_get("/own", own)
    agent, allow = await start(app), "Access-Control-Allow-Origin"
    asking = page | {"Access-Control-Request-Headers": "authorization, a2a-version"}
    preflight = await http.options(
        agent.url + agent.dialect.request("stream", {})[1], headers=asking
    )
    assert (preflight.status, preflight.headers[allow]) == (204, page["Origin"])
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization, a2a-version"
    assert (await agent.with_headers(**page).stream("hi")).response.headers[allow] == page["Origin"]

    other = await agent.with_headers(Origin="https://evil.example").request("list", {})
    assert (other.status, allow in other.headers) == (403, False)
    assert allow not in (await http.get(agent.url + "/own", headers=page)).headers
    public = (await start(echo, auth=Public())).with_headers(**page)
    assert allow not in (await public.request("list", {})).headers
    with pytest.raises(UsageError, match="any web page"):
        create_app(echo, cors="*")


async def test_rest_mirrors_the_media_type_and_gives_errors_their_status(serve, http):
    url = await serve(echo) + "/a2a"
    for accept in ("application/json", "application/a2a+json"):
        response = await http.post(f"{url}/tasks/absent%3Acancel", headers={"Accept": accept})
        assert (response.status, response.content_type) == (404, accept)
        assert (await response.json())["error"]["details"][0]["reason"] == "TASK_NOT_FOUND"
    for path, body in (
        ("/message:send", b"{"),
        ("/message:send", b"[]"),
        ("/tasks/t:cancel", b"1"),
    ):
        headers = {"Content-Type": "application/json"}
        assert (await http.post(url + path, data=body, headers=headers)).status == 400
    response = await http.get(f"{url}/tasks?pageSize=many")
    assert (response.status, "pageSize" in await response.text()) == (400, True)


async def test_a_skill_of_the_extended_card_may_take_another_mode(start):
    extended = AgentCard(skills=[AgentSkill(id="sums", input_modes=["application/json"])])
    options = {"input_modes": ["text/plain"], "auth": by_user_header, "extended_card": extended}
    agent = (await start(echo, **options)).with_headers(User="ann")
    assert (await agent.send({"data": {"a": 1}})).state == "completed"
