import asyncio
import hmac
import json
import logging
import time
from pathlib import Path

import pytest
from aiohttp import web
from jwt.utils import base64url_encode

from a2a_aio import (
    A2AClient,
    A2AServer,
    AuthServiceValidator,
    Caller,
    JWTValidator,
    Public,
    TokenError,
    UsageError,
    create_app,
)
from tests.auth.tokens import ISSUER, Endpoint, bearer, claims, key, public_pem, token
from tests.handlers import Held, echo
from tests.wire import DIALECTS, V10, Peer, http_only, refusal


def validator():
    return JWTValidator(
        public_key=public_pem(key()), audience="chef", issuer=ISSUER, required_scopes=["a2a.invoke"]
    )


async def who(ctx):
    return f"{ctx.caller.tenant}/{ctx.caller.subject}"


def handmade(header, sign):
    signed = b".".join(base64url_encode(json.dumps(part).encode()) for part in (header, claims()))
    return (signed + b"." + base64url_encode(sign(signed))).decode()


def tampered():
    header, _, signature = token().split(".")
    return ".".join((header, token(sub="root").split(".")[1], signature))


BAD_TOKENS = {
    "wrong key": (401, lambda: token("RS256", "other")),
    "wrong algorithm": (401, lambda: token("ES256")),
    "public key as an HMAC secret": (
        401,
        lambda: handmade(
            {"alg": "HS256"}, lambda data: hmac.digest(public_pem(key()).encode(), data, "sha256")
        ),
    ),
    "unsigned": (401, lambda: handmade({"alg": "none"}, lambda _: b"")),
    "no signature": (401, lambda: handmade({"alg": "RS256"}, lambda _: b"")),
    "odd algorithm": (401, lambda: handmade({"alg": ["RS256"]}, lambda _: b"x")),
    "odd key id": (401, lambda: handmade({"alg": "RS256", "kid": {}}, lambda _: b"x")),
    "tampered": (401, tampered),
    "wrong audience": (401, lambda: token(aud="chef2")),
    "no audience": (401, lambda: token(aud=None)),
    "wrong issuer": (401, lambda: token(iss=ISSUER[:-1])),
    "no issuer": (401, lambda: token(iss=None)),
    "expired": (401, lambda: token(exp=int(time.time()) - 10)),
    "no expiry": (401, lambda: token(exp=None)),
    "endless expiry": (401, lambda: token(exp=float("inf"))),
    "early": (401, lambda: token(nbf=int(time.time()) + 60)),
    "issued later": (401, lambda: token(iat=int(time.time()) + 60)),
    "no subject": (401, lambda: token(sub=None)),
    "empty subject": (401, lambda: token(sub="")),
    "numeric subject": (401, lambda: token(sub=7)),
    "broken subject": (401, lambda: token(sub="\ud800")),
    "odd tenant": (401, lambda: token(tenant_id=["a"])),
    "not a JWT": (401, lambda: "soup"),
    "not ASCII": (401, lambda: "é.é.é"),
    "empty": (401, lambda: ""),
    "no scope": (403, lambda: token(scope=None)),
    "longer scope": (403, lambda: token(scope="a2a.invoke2 xa2a.invoke a2a.invoke.all")),
    "scope in another case": (403, lambda: token(scope="A2A.INVOKE")),
    "scope inside a list's item": (403, lambda: token(scope=["x a2a.invoke"])),
    "scope as a key": (403, lambda: token(scope={"a2a.invoke": False})),
}


@pytest.mark.parametrize("case", BAD_TOKENS)
async def test_a_bad_token_is_refused_on_every_route(grpc_dialect, serve, http, case, caplog):
    caplog.set_level(logging.DEBUG)
    status, make = BAD_TOKENS[case]
    bad, handler = make(), Held()
    own = A2AServer(handler, name="Own", auth=validator())

    async def unary(request):
        return web.json_response(await own.handle_rpc(await request.read(), request=request))

    async def streaming(request):
        events = own.stream_rpc_events(await request.read(), request=request)
        return web.json_response([event async for event in events])

    app = create_app(handler, name="Chef", auth=validator(), grpc_port=0)
    own.setup(app, routes=False)
    app.add_routes([web.post("/unary", unary), web.post("/streaming", streaming)])
    url = await serve(app)

    responses = []
    for dialect in DIALECTS.values():
        agent = Peer(http, url, dialect).with_headers(**bearer(bad))
        # gRPC has no place for another method's fields, or for a header that is not ASCII.
        params = {} if dialect is grpc_dialect else agent.params("hi") | {"id": "t", "taskId": "t"}
        if params or bad.isascii():
            responses += [await agent.request(operation, params) for operation in dialect.methods]
    send = V10.body("send", Peer(http, url).params("hi"))
    for path in ("/", "/a2a/", "/unary", "/streaming"):
        responses.append(await http.post(url + path, json=send, headers=bearer(bad)))

    error = "invalid_token" if status == 401 else "insufficient_scope"
    for response in responses:
        assert response.status == status
        assert response.headers["WWW-Authenticate"].startswith("Bearer ")
        assert f'error="{error}"' in response.headers["WWW-Authenticate"]
        assert len(bad) < 10 or bad not in await response.text() + caplog.text
    assert not handler.started


async def test_no_token_gets_a_bare_challenge_before_the_body_is_read(serve):
    url = await serve(echo, auth=validator())
    reader, writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
    writer.write(b"POST /a2a HTTP/1.1\r\nHost: x\r\nContent-Length: 1000\r\n\r\n")
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    writer.close()
    assert head.startswith("HTTP/1.1 401")
    assert 'WWW-Authenticate: Bearer realm="a2a"\r\n' in head


@pytest.mark.parametrize(
    "granted",
    [
        {"scope": "read a2a.invoke"},
        {"scope": None, "scp": ["a2a.invoke"]},
        {"scope": None, "scp": "a2a.invoke"},
        {"scope": "read", "permissions": ["a2a.invoke"]},
        {"aud": ["waiter", "chef"], "iat": int(time.time()) + 2},
    ],
    ids=["scope", "scp as a list", "scp as text", "permissions", "audiences and a fast clock"],
)
async def test_a_good_token_names_its_caller(start, granted):
    agent = await start(who, auth=validator())
    good = token(tenant_id="inn", **granted)
    for scheme in ("Bearer", "bearer "):
        task = await agent.with_headers(Authorization=f"{scheme} {good}").send("hi")
        assert task.texts == ["inn/ann"]


@pytest.mark.parametrize(
    "other",
    [{"sub": "bob"}, {"tenant_id": "inn"}, {"iss": "https://other.example"}, {"sub": "Ann"}],
    ids=str,
)
async def test_tasks_running_and_stored_exist_only_for_their_caller(start, other):
    handler = Held()
    agent = await start(handler, auth=JWTValidator(public_key=public_pem(key()), audience="chef"))
    ann, stranger = (agent.with_headers(**bearer(token(**who))) for who in ({}, other))
    task = await ann.send("hi", wait=False)
    for state in ("working", "completed"):
        await ann.reaches(task.id, state)
        for call in (stranger.get, stranger.cancel, stranger.watch):
            assert (await refusal(call(task.id))).code == -32001
        assert (await refusal(stranger.send("hi", taskId=task.id))).code == -32001
        assert (await stranger.list())["tasks"] == []
        assert (await stranger.list(contextId=task["contextId"]))["totalSize"] == 0
        assert (await ann.list())["totalSize"] == 1
        handler.release.set()


async def test_no_token_reaches_the_store(serve):
    good = token()
    async with A2AClient(await serve(echo, auth=validator()), auth_token=good) as client:
        await client.send("findable")
    stored = b"".join(path.read_bytes() for path in Path().glob("a2a-tasks.db*"))
    assert b"findable" in stored
    assert good.rpartition(".")[2].encode() not in stored


async def test_the_card_is_public_and_declares_the_schemes_in_both_versions(serve, http):
    url = await serve(echo, auth=validator(), token_url="https://issuer.example/token")
    card_url = url + "/.well-known/agent-card.json"
    card = await (await http.get(card_url)).json()
    flows = {
        "clientCredentials": {
            "tokenUrl": "https://issuer.example/token",
            "scopes": {"a2a.invoke": "a2a.invoke"},
        }
    }
    assert card["security"] == [{"oauth2": ["a2a.invoke"]}, {"bearer": ["a2a.invoke"]}]
    oauth2, plain = card["securitySchemes"].values()
    assert (oauth2["type"], oauth2["flows"]) == ("oauth2", flows)
    assert (plain["type"], plain["scheme"]) == ("http", "bearer")

    card = await (await http.get(card_url, headers=V10.headers)).json()
    assert card["securitySchemes"] == {
        "oauth2": {"oauth2SecurityScheme": {"flows": flows}},
        "bearer": {"httpAuthSecurityScheme": {"scheme": "bearer", "bearerFormat": "JWT"}},
    }
    assert card["securityRequirements"][1] == {"schemes": {"bearer": {"list": ["a2a.invoke"]}}}


@pytest.mark.parametrize("auth", [None, Public()])
def test_a_token_url_needs_something_that_checks_tokens(auth):
    with pytest.raises(UsageError, match="auth"):
        create_app(echo, auth=auth, token_url="https://issuer.example/token")


async def status_of(agent, **headers):
    return (await agent.with_headers(**headers).request("send", agent.params("hi"))).status


async def test_the_switch_excuses_only_direct_loopback_with_no_token(start, monkeypatch, caplog):
    monkeypatch.setenv("A2A_AUTH_REQUIRED", "false")
    agent = await start(who, auth=validator())
    assert "A2A_AUTH_REQUIRED" in caplog.text
    assert (await agent.send("hi")).texts == ["/"]
    assert (await agent.with_headers(**bearer(token())).send("hi")).texts == ["/ann"]
    for headers in (bearer("bad"), {"Authorization": "Basic eA=="}, {"Via": "1.1 proxy"}):
        assert await status_of(agent, **headers) == 401


@http_only
async def test_a_function_of_ones_own_admits_refuses_and_never_fails_open(start):
    async def by_api_key(request):
        match request.headers.get("Key"):
            case "right":
                return Caller("bob")
            case "wrong":
                raise TokenError('no "such"\r\nkey')
            case "teapot":
                raise web.HTTPPaymentRequired
            case "truthy":
                return True
            case "bug":
                raise KeyError("boom")

    agent = await start(who, auth=by_api_key)
    assert (await agent.with_headers(Key="right").send("hi")).texts == ["/bob"]
    expected = {"wrong": 401, "unknown": 401, "teapot": 402, "truthy": 503, "bug": 503}
    assert {name: await status_of(agent, Key=name) for name in expected} == expected


@pytest.mark.parametrize("caller", [None, Caller(""), "ann"])
async def test_an_own_route_cannot_skip_auth_by_accident(caller):
    async with A2AServer(echo, auth=validator()) as server:
        with pytest.raises(UsageError, match="caller"):
            await server.handle_rpc({}, caller=caller)
        with pytest.raises(UsageError, match="caller"):
            await anext(server.stream_rpc_events({}, caller=caller))


VALID = {"valid": True, "permissions": ["a2a.invoke"], "user_id": "ann", "organization_id": "inn"}


@pytest.fixture
async def service(serve):
    return await Endpoint(VALID).start(serve, "/base/api/v1/auth/verify-token")


@pytest.fixture
async def served(start, service):
    auth = AuthServiceValidator(service.base + "/base/", required_scopes=["a2a.invoke"])
    return (await start(who, auth=auth)).with_headers(**bearer("opaque"))


async def test_an_auth_service_names_the_caller(served, service):
    assert (await served.send("hi")).texts == ["inn/ann"]
    assert json.loads(service.asked[0][1]) == {"token": "opaque", "provider": "isa_user"}
    service.reply = {"valid": True, "permissions": ["a2a.invoke"], "sub": "bob", "tenant_id": "t"}
    assert (await served.send("hi")).texts == ["t/bob"]


async def test_an_auth_service_that_refuses_or_is_down_never_gives_entry(served, service, serve):
    for service.status, service.reply, expected in [
        (200, VALID | {"valid": False}, 401),
        (401, {}, 401),
        (200, VALID | {"user_id": ""}, 401),
        (200, VALID | {"permissions": ["a2a"]}, 403),
        (200, VALID | {"valid": "false"}, 503),
        (200, "<html>", 503),
        (500, VALID, 503),
        (307, VALID, 503),
    ]:
        assert await status_of(served) == expected
    await serve.stop(service.base)
    assert await status_of(served) == 503


def test_an_auth_service_needs_https_off_loopback():
    with pytest.raises(UsageError, match="https"):
        AuthServiceValidator("http://auth.example")
