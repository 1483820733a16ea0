from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from a2a_aio import A2AServer, ClientCredentials, Limits, UsageError, create_app
from a2a_aio.delegation import ConnectivityCheck
from tests.auth.tokens import Endpoint, bearer
from tests.handlers import Held, echo
from tests.programs import free_port, serving

PATH = "/api/v1/a2a/test-client"


async def test_one_agent_process_calls_another_with_auth_on(http):
    ports = {role: free_port() for role in ("issuer", "lead", "chef")}
    issuer, lead, chef = (f"http://127.0.0.1:{port}" for port in ports.values())
    question = {
        "target_base_url": chef,
        "target_rpc_url": f"{chef}/a2a",
        "message": "Hello",
        "timeout": 20,
    }
    async with AsyncExitStack() as stack:
        for role, port in ports.items():
            env = {"ROLE": role, "ISSUER_URL": issuer, "CHEF_URL": chef}
            await stack.enter_async_context(
                serving(port, "tests.delegation.deployment:app", env=env)
            )
        assert (await http.post(lead + PATH, json=question)).status == 401
        login = ClientCredentials("operator", "operator's", token_url=f"{issuer}/oauth/token")
        response = await http.post(lead + PATH, json=question, headers=bearer(await login.token()))
        answer = await response.json()
    assert (answer["status"], answer["agent_card_name"]) == ("success", "chef")
    assert answer["rpc_response"]["result"]["kind"] == "message"
    assert answer["rpc_response"]["result"]["parts"][0]["text"] == "Hello from lead"


@pytest.fixture
def checker(serve, http):
    async def start(*allowed):
        app = create_app(echo, store="memory://")
        ConnectivityCheck(allowed).setup(app)
        url = await serve(app) + PATH

        async def check(target, **more):
            response = await http.post(url, json={"target_base_url": target} | more)
            return response.status, response.status != 404 and await response.json()

        return check

    return start


async def test_it_is_off_without_targets_and_needs_an_agents_auth(checker, serve):
    assert await (await checker())(await serve(echo)) == (404, False)
    with pytest.raises(UsageError, match="server="):
        ConnectivityCheck(["http://127.0.0.1"]).setup(web.Application())


async def test_only_allowed_targets_are_called(checker, serve):
    app = web.Application()
    for name in ("chef", "chef2"):
        A2AServer(echo, name=name).setup(app, prefix=name)
    url, elsewhere = await serve(app), await Endpoint({}).start(serve, "/{path:.*}")
    check = await checker(f"{url}/chef")
    assert (await check(f"{url}/chef/"))[1]["rpc_response"]["result"]["kind"] == "task"
    disguised = elsewhere.base.replace("//", f"//{url.removeprefix('http://')}@") + "/chef"
    for other in (url, f"{url}/chef2", f"{url}/chef/../chef2", f"{url}/chef/..%2fchef2", disguised):
        assert (await check(other))[0] == 403
        assert (await check(f"{url}/chef", target_rpc_url=other))[0] == 403
    assert not elsewhere.asked


@pytest.mark.parametrize("by", ["card", "redirect"])
async def test_an_allowed_target_cannot_send_the_check_elsewhere(checker, serve, by):
    elsewhere = await Endpoint({}).start(serve, "/{path:.*}")

    async def card(request):
        if by == "redirect":
            raise web.HTTPFound(elsewhere.base)
        return web.json_response({"name": "x", "url": elsewhere.base})

    app = web.Application()
    app.router.add_get("/.well-known/agent-card.json", card)
    url = await serve(app)
    _, answer = await (await checker(url))(url)
    assert (answer["status"], "not among" in answer["error"]) == ("error", True)
    assert not elsewhere.asked


async def test_failures_are_answers(checker, serve):
    slow = await serve(Held(), limits=Limits(shutdown_grace_seconds=0))
    absent = f"http://127.0.0.1:{free_port()}"
    check = await checker(slow, absent)
    assert "within 0.1 s" in (await check(slow, timeout=0.1))[1]["error"]
    assert "no answer" in (await check(absent))[1]["error"]
    status, answer = await check(slow, timeout="soon")
    assert (status, answer["status"], "timeout" in answer["error"]) == (400, "error", True)
