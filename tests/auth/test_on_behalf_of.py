"""Token exchange (RFC 8693), from a handler's client to our issuer and to one like Keycloak."""

import asyncio
import sqlite3
import time
from collections import Counter
from contextlib import AsyncExitStack, closing
from functools import partial
from types import SimpleNamespace

import jwt
import pytest
from aiohttp import encode_basic_auth, web

from a2a_aio import (
    A2AClient,
    ClientCredentials,
    InputRequired,
    JWTValidator,
    RemoteTaskError,
    Skills,
    TaskNotFoundError,
    durable,
)
from a2a_aio.auth import IssuerClient, TokenIssuer, TokenSigner, generate_key_pair, hash_secret
from a2a_aio.delegation import A2AAgentTool, Team, Teams
from a2a_aio.flow import UserMessage, flow_handler, remote_agent
from a2a_aio.testing import connect
from tests.durable.conftest import ended, shown_by, until
from tests.handlers import Held

PRIVATE, PUBLIC = generate_key_pair("ES256")
HASH = hash_secret("secret")
SIGNER = TokenSigner(PRIVATE, issuer="home")
UNCHECKED = {"verify_signature": False}
EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
ACCESS = "urn:ietf:params:oauth:token-type:access_token"


def user(name="ann", audience="front", scopes=("read", "write", "own"), **more):
    return SIGNER.mint(name, audience, scopes=scopes, **more)


def guard(audience):
    return JWTValidator(public_key=PUBLIC, issuer="home", audience=audience, leeway=0)


async def who(ctx):
    if ctx.text == "ask":
        raise InputRequired("?")
    caller = ctx.caller
    return f"{ctx.text}: {caller.subject} by {caller.actor} may {' '.join(sorted(caller.scopes))}"


@pytest.fixture
async def home(serve):
    """An issuer, and a way to get `front`'s or `middle`'s client for the agent after it."""
    forms = []

    @web.middleware
    async def note(request, handler):
        if request.method == "POST":
            forms.append(await request.text())
        return await handler(request)

    def client(name, audience, **more):
        scopes = ["read", "write", "admin"]
        return IssuerClient(id=name, secret_hash=HASH, audiences=[audience], scopes=scopes, **more)

    clients = [
        client("front", "middle", acts_for_users=True),
        client("middle", "back", acts_for_users=True),
        client("plain", "middle"),
        client("acme", "middle", acts_for_users=True, tenant="acme"),
    ]
    TokenIssuer(PRIVATE, issuer="home", clients=clients).setup(
        app := web.Application(middlewares=[note])
    )
    token_url = f"{await serve(app)}/oauth/token"
    async with AsyncExitStack() as stack:

        async def next_agent(handler=who, name="front"):
            audience = "back" if name == "middle" else "middle"
            url = await serve(handler, auth=guard(audience), store="memory://")
            login = ClientCredentials(name, "secret", token_url=token_url)
            return await stack.enter_async_context(A2AClient(url, credentials=login))

        yield SimpleNamespace(token_url=token_url, forms=forms, next_agent=next_agent)


async def test_three_agents_carry_the_user_to_the_last(home):
    tasks = []

    async def last(ctx):
        tasks.append(ctx.task_id)
        return [await who(ctx), ctx.caller.tenant, ctx.caller.claims["act"]]

    back = await home.next_agent(last, "middle")

    async def relay(ctx):
        return (await back.send(ctx.text, on_behalf_of=ctx)).data()

    middle = await home.next_agent(relay)

    async def front(ctx):
        return (await middle.send(ctx.text, on_behalf_of=ctx)).data()

    async with connect(front, auth=guard("front")) as client:
        answer = await client.send("hi", auth_token=user(tenant="t"))
    chain = {"sub": "middle", "act": {"sub": "front"}}
    assert answer.data() == ["hi: ann by middle may read write", "t", chain]
    assert await back.get_task(tasks[0], auth_token=user(audience="back", tenant="t"))
    with pytest.raises(TaskNotFoundError):
        await back.get_task(tasks[0])


async def test_tokens_are_kept_for_each_user_and_never_for_a_weaker_login(home):
    other = await home.next_agent()

    async def front(ctx):
        return (await other.send("hi", on_behalf_of=ctx)).text

    logins = [user(), user(), user("bob"), user(scopes=["read"]), user()]
    async with connect(front, auth=guard("front")) as client:
        answers = await asyncio.gather(*(client.send("go", auth_token=it) for it in logins))
    full = "by front may read write"
    assert [answer.text.removeprefix("hi: ") for answer in answers] == [
        *[f"ann {full}"] * 2,
        f"bob {full}",
        "ann by front may read",
        f"ann {full}",
    ]
    assert len(home.forms) == 3
    assert (await other.send("hi")).text == "hi: front by  may admin read write"


WAYS = ["stream", "conversation", "team", "streamed team", "tool", "teams tool", "node"]


@pytest.mark.parametrize("way", WAYS)
async def test_every_kind_of_caller_can(home, way, monkeypatch):
    other = await home.next_agent()
    monkeypatch.setenv("FRONT_SECRET", "secret")
    login = {"client_id": "front", "client_secret_env": "FRONT_SECRET", "token_url": home.token_url}
    team = Team(name="t", url=other.url, stream=way == "streamed team", **login)

    async def front(ctx):
        match way:
            case "stream":
                return "".join([it.text async for it in other.stream("hi", on_behalf_of=ctx)])
            case "conversation":
                conversation = other.conversation(on_behalf_of=ctx)
                await conversation.send("ask")
                return (await conversation.send("hi")).text
            case "tool":
                return await A2AAgentTool(other)({"message": "hi"}, on_behalf_of=ctx)
            case "teams tool":
                return await teams.tool(on_behalf_of=ctx)({"team": "t", "message": "hi"})
        asked = await teams.delegate_to_team("t", "ask", on_behalf_of=ctx)
        done = await teams.delegate_to_team("t", "hi", task_id=asked.task_id, on_behalf_of=ctx)
        return done.text

    handler = relaying_flow(other) if way == "node" else front
    async with Teams([team]) as teams, connect(handler, auth=guard("front")) as client:
        assert (
            await client.send("hi", auth_token=user())
        ).text == "hi: ann by front may read write"


class Reply(UserMessage):
    pass


def relaying_flow(other, **options):
    consumes = [(UserMessage, lambda message: type(message) is UserMessage)]
    node = remote_agent("next", other, consumes=consumes, output_type=Reply, on_behalf_of=True)
    return flow_handler([node], **options)


@pytest.mark.parametrize("text", ["hold", "ask"])
async def test_a_cancel_reaches_the_users_task(home, text):
    held = Held()
    other = await home.next_agent(held if text == "hold" else who)
    as_user = {"auth_token": user(audience="middle")}
    async with connect(relaying_flow(other), auth=guard("front"), auth_token=user()) as client:
        task = await client.send(text, blocking=text == "ask")
        await until(lambda: held.started or text == "ask")
        await asyncio.sleep(0.1)
        await client.cancel_task(task.id)
        await until(lambda: held.cancelled or text == "ask")
        await asyncio.sleep(0.1)
    assert [it.state.label for it in await other.list_tasks(**as_user)] == ["canceled"]


async def expired(ctx):
    while time.time() <= ctx.caller.claims["exp"] < time.time() + 5:
        await asyncio.sleep(0.05)


async def test_an_expired_token_pauses_the_task_until_a_new_one_comes(home):
    other = await home.next_agent()

    async def front(ctx):
        await expired(ctx)
        return (await other.send(ctx.history[0].text, on_behalf_of=ctx)).text

    async with connect(front, auth=guard("front")) as client:
        asked = await client.send("hi", auth_token=user(seconds=2))
        assert asked.state.label == "auth-required" and "new token" in asked.question
        done = await client.send("again", task_id=asked.id, auth_token=user())
    assert done.text == "hi: ann by front may read write"


@pytest.mark.parametrize("where", ["step", "inner step", "stream", "handler"])
async def test_a_durable_task_whose_token_is_gone_keeps_its_steps(home, where, tmp_path):
    other, calls = await home.next_agent(), Counter()

    @durable
    async def front(ctx):
        async def call():
            return (await other.send(ctx.text, on_behalf_of=ctx)).text

        async def outer():
            return await ctx.step("inner", call)

        async def stream():
            async for event in other.stream(ctx.text, on_behalf_of=ctx):
                yield event.text

        yield await ctx.step("paid", lambda: calls.update(["paid"]) or "Paid. ")
        if where == "stream":
            async for text in ctx.step("call", stream):
                yield text
        elif where == "handler":
            yield await call()
        else:
            yield await ctx.step("call", call if where == "step" else outer)

    token, store = user(), f"sqlite:///{tmp_path}/tasks.db"
    options = {"auth": guard("front"), "auth_token": token, "store": store}
    async with connect(front, crash_after=["paid"], **options) as client:
        asked = await client.send("hi")
        assert (asked.state.label, asked.text) == ("auth-required", "Paid. ")
        with closing(sqlite3.connect(tmp_path / "tasks.db")) as database:
            rows = database.execute("SELECT body FROM a2a_pieces").fetchall()
        assert rows and token.rpartition(".")[2] not in repr(rows)
        done = await client.send("again", task_id=asked.id)
    assert (done.text, calls) == ("hi: ann by front may read write", {"paid": 1})


@pytest.mark.parametrize("is_durable", [False, True])
async def test_a_flow_sends_its_nodes_own_message_after_a_new_sign_in(home, is_durable):
    async def seed(run, text):
        await expired(run.context)
        return run.create(UserMessage(text)).id

    flow = relaying_flow(await home.next_agent(), create_message=seed, durable=is_durable)
    async with connect(flow, auth=guard("front")) as client:
        asked = await client.send("hi", auth_token=user(seconds=2))
        assert asked.state.label == "auth-required"
        done = await client.send("again", task_id=asked.id, auth_token=user())
    assert done.text == "hi: ann by front may read write"


async def test_a_process_keeps_the_token_of_a_task_that_it_queues_or_puts_aside(home):
    other = await home.next_agent()

    @durable
    async def front(ctx):
        await ctx.sleep("nap", 1.1)
        return (await ctx.step("call", other.send, "hi", on_behalf_of=ctx)).text

    async with connect(front, auth=guard("front"), auth_token=user(), concurrency=1) as client:
        tasks = [await client.send("go", blocking=False) for _ in range(3)]
        assert {(await ended(client, task.id)).state.label for task in tasks} == {"completed"}


def exchange(token, **more):
    return {"grant_type": EXCHANGE, "subject_token": token, "subject_token_type": ACCESS} | more


FORGED = TokenSigner(generate_key_pair("ES256")[0], issuer="home").mint("ann", "front")


@pytest.mark.parametrize(
    ("client", "form", "error"),
    [
        ("plain", exchange(user(audience="plain")), "unauthorized_client"),
        ("front", exchange(user(audience="middle")), "invalid_request"),
        ("front", exchange(user(seconds=-1)), "invalid_request"),
        ("front", exchange(FORGED), "invalid_request"),
        ("front", exchange(TokenSigner(PRIVATE, issuer="x").mint("a", "front")), "invalid_request"),
        ("front", exchange("junk"), "invalid_request"),
        ("front", exchange(user(), subject_token_type="other"), "invalid_request"),
        ("front", exchange(user(), actor_token=user("bob")), "invalid_request"),
        ("front", exchange(user(), scope="admin"), "invalid_scope"),
        ("front", exchange(user(), scope="own"), "invalid_scope"),
        ("front", exchange(user(), audience="back"), "invalid_target"),
        ("acme", exchange(user(audience="acme", tenant="other")), "invalid_request"),
    ],
)
async def test_the_issuer_refuses(home, http, client, form, error):
    login = {"client_id": client, "client_secret": "secret"}
    async with http.post(home.token_url, data=form | login) as response:
        assert (response.status, (await response.json())["error"]) == (400, error)


async def test_an_exchange_does_not_stretch_a_sign_in_or_remember_a_wrong_secret(home, http):
    form = exchange(token := user(seconds=30), scope="read", client_id="front")
    async with http.post(home.token_url, data=form | {"client_secret": "secret"}) as response:
        answer = await response.json()
    assert (answer["issued_token_type"], answer["scope"]) == (ACCESS, "read")
    expiries = [jwt.decode(it, options=UNCHECKED)["exp"] for it in (token, answer["access_token"])]
    assert expiries[0] == expiries[1]
    async with http.post(home.token_url, data=form | {"client_secret": "wrong"}) as response:
        assert response.status == 401


@pytest.mark.parametrize(
    ("status", "error", "description", "state"),
    [
        (200, None, None, "completed"),
        (400, "invalid_request", "Invalid token", "auth-required"),
        (400, "invalid_request", "Standard token exchange is not enabled", "failed"),
        (403, "access_denied", "Client is not within the token audience", "failed"),
    ],
)
async def test_the_request_is_the_one_that_keycloak_documents(
    serve, status, error, description, state
):
    """From its guide "Configuring and using token exchange". The errors are its source's."""
    requests = []

    async def keycloak(request):
        requests.append((request.headers.get("Authorization"), dict(await request.post())))
        if error:
            refusal = {"error": error, "error_description": description}
            return web.json_response(refusal, status=status)
        answer = {"access_token": user(audience="target"), "expires_in": 300, "scope": "default"}
        return web.json_response(answer | {"token_type": "Bearer", "issued_token_type": ACCESS})

    (app := web.Application()).router.add_post("/realms/r/protocol/openid-connect/token", keycloak)
    token_url = f"{await serve(app)}/realms/r/protocol/openid-connect/token"
    login = ClientCredentials("front", "pw", token_url=token_url, audience="target", scopes="more")
    async with A2AClient(await serve(who, auth=guard("target")), credentials=login) as other:

        async def front(ctx):
            return (await other.send("hi", on_behalf_of=ctx)).text

        async with connect(front, auth=guard("front"), auth_token=(token := user())) as client:
            task = await client.send("go", blocking=False)
            assert (await ended(client, task.id)).state.label == state
    form = exchange(token, requested_token_type=ACCESS, audience="target", scope="more")
    assert requests[0] == (encode_basic_auth("front", "pw"), form)


@pytest.mark.parametrize(
    ("has_login", "has_credentials", "words"),
    [(False, True, "a caller who has logged in"), (True, False, "a client with `credentials`")],
)
async def test_misuse_never_falls_back_to_another_identity(
    home, has_login, has_credentials, words, caplog
):
    held = Held()
    other = await home.next_agent(held)

    async def front(ctx):
        async with A2AClient(other.url, auth_token=user(audience="middle")) as fixed:
            await (other if has_credentials else fixed).send("hi", on_behalf_of=ctx)

    options = {"auth": guard("front"), "auth_token": user()} if has_login else {}
    async with connect(front, **options) as client:
        with pytest.raises(RemoteTaskError):
            await client.send("go")
    assert words in caplog.text and not held.started


async def test_credentials_from_the_card_ask_for_a_skills_scope_when_it_is_needed(home, serve):
    skills = Skills()
    skills.skill(who, default=True)
    skills.skill(who, id="purge", scopes=["admin"])
    skills.skill(who, id="beyond", scopes=["root"])
    auth = JWTValidator(public_key=PUBLIC, audience="middle", required_scopes=["read"])
    url = await serve(skills, auth=auth, token_url=home.token_url)
    login = ClientCredentials("plain", "secret")
    async with A2AClient(url, credentials=login, trusted_origins=[home.token_url]) as client:
        assert (await client.send("a")).text.endswith("may read")
        for _ in range(2):
            assert (await client.send("a", skill="purge")).text.endswith("may admin read")
        assert len(home.forms) == 2
        with pytest.raises(Exception, match="needs the scope root"):
            await client.send("a", skill="beyond")
        assert await client.send("a")


async def test_a_later_turns_token_is_kept_under_what_it_says(home):
    other = await home.next_agent()

    @durable
    async def front(ctx):
        if ctx.text == "ask":
            await ctx.ask("more", "?")
        return (await ctx.step("call", other.send, "hi", on_behalf_of=ctx)).text

    narrow = user(scopes=["read"])
    async with connect(front, auth=guard("front"), auth_token=narrow) as client:
        asked = await client.send("ask")
        wide = await client.send("yes", task_id=asked.id, auth_token=user())
        assert wide.text.endswith("may read write")
        assert (await client.send("go")).text.endswith("may read")


async def test_a_short_sign_in_does_not_get_a_longer_ones_token(home):
    async def expiry(ctx):
        return ctx.caller.claims["exp"] - time.time()

    other = await home.next_agent(expiry)

    async def front(ctx):
        return (await other.send("hi", on_behalf_of=ctx)).data()

    async with connect(front, auth=guard("front")) as client:
        tokens = [user(seconds=seconds) for seconds in (800, 10)]
        left = [(await client.send("go", auth_token=token)).data() for token in tokens]
    assert left[0] > 700 and left[1] <= 10


@pytest.mark.parametrize("way", ["send", "stream", "tool", "flow", "durable flow"])
@pytest.mark.parametrize("is_middle_durable", [True, False])
async def test_a_token_that_expires_further_down_pauses_the_first_task(
    home, way, is_middle_durable
):
    back, begun = await home.next_agent(who, "middle"), Counter()

    async def relay(ctx):
        begun[ctx.task_id] += 1
        yield "First. "
        await (ctx.step("wait", expired, ctx) if is_middle_durable else expired(ctx))
        call = partial(back.send, ctx.text, on_behalf_of=ctx)
        yield (await (ctx.step("call", call) if is_middle_durable else call())).text

    middle = await home.next_agent(durable(relay) if is_middle_durable else relay)

    @durable
    async def front(ctx):
        async def call():
            if way == "tool":
                return await A2AAgentTool(middle)({"message": ctx.text}, on_behalf_of=ctx)
            if way == "send":
                return (await middle.send(ctx.text, on_behalf_of=ctx)).text
            shown, _ = await shown_by(stream := middle.stream(ctx.text, on_behalf_of=ctx))
            assert shown == stream.text
            return shown

        return await ctx.step("call", call)

    handler = relaying_flow(middle, durable=way != "flow") if "flow" in way else front
    async with connect(handler, auth=guard("front")) as client:
        asked = await client.send("hi", auth_token=user(seconds=2))
        assert asked.state.label == "auth-required"
        done = await client.send("again", task_id=asked.id, auth_token=user())
    assert done.state.label == "completed" and len(begun) == 1
    assert done.text.replace("\n", "") == "First. hi: ann by middle may read write"


async def test_a_flow_keeps_an_answer_that_it_could_not_deliver(home, http):
    flow = relaying_flow(await home.next_agent())
    lenient = JWTValidator(public_key=PUBLIC, audience="front", leeway=60)
    async with connect(flow, auth=lenient, auth_token=user()) as client:
        asked = await client.send("ask")
        # Our own client would not send a token that has expired.
        message = {"messageId": "1", "taskId": asked.id, "role": 1, "parts": [{"text": "NO"}]}
        headers = {"Authorization": f"Bearer {user(seconds=-1)}"}
        await http.post(
            f"{client.url}/a2a/message:send", json={"message": message}, headers=headers
        )
        assert (await client.get_task(asked.id)).state.label == "auth-required"
        assert (await client.send("signed in", task_id=asked.id)).text.startswith("NO: ann")


async def test_a_cancel_uses_the_cancellers_token(home):
    held = Held()
    async with connect(relaying_flow(await home.next_agent(held)), auth=guard("front")) as client:
        task = await client.send("go", blocking=False, auth_token=(token := user(seconds=2)))
        await until(lambda: time.time() > jwt.decode(token, options=UNCHECKED)["exp"])
        await client.cancel_task(task.id, auth_token=user())
        await until(lambda: held.cancelled)
