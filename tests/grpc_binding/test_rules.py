"""What is particular to gRPC. The suites of the server and the client run over it as well."""

import asyncio
import gc
import os
import socket
import struct
import subprocess
import sys
import tracemalloc
from contextlib import nullcontext

import grpc
import pytest
import trustme
from a2a.types import StreamResponse
from aiohttp import web
from msgspec.structs import replace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from a2a_aio import (
    A2AClient,
    A2AServer,
    AgentCard,
    Artifact,
    Caller,
    InputRequired,
    InvalidAgentResponseError,
    Limits,
    Message,
    Part,
    Public,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TransportError,
    UsageError,
    create_app,
    durable,
)
from a2a_aio.client.transports.grpc.transport import request_bytes
from a2a_aio.engine.broadcast import Broadcast, Dispatcher
from a2a_aio.observe import Tracing
from a2a_aio.protocol.errors import ProtocolError
from a2a_aio.protocol.fold import TaskFold
from a2a_aio.protocol.operations import STREAM, SendMessageRequest
from a2a_aio.protocol.protobuf.events import PROTOBUF
from a2a_aio.protocol.wire import V1
from a2a_aio.testing import Tokens
from tests.client.scripted import CARD, Scripted, interface, message
from tests.interop.cutting_proxy import cutting_proxy
from tests.programs import free_port
from tests.wire import refusal, until

SEND_PATH = "/lf.a2a.v1.A2AService/SendMessage"


@pytest.fixture
def dialect(grpc_dialect):
    return grpc_dialect


async def echo(ctx):
    return ctx.message.parts


async def who(ctx):
    return ctx.caller.subject or "a stranger"


async def interfaces(http, url, **headers):
    async with http.get(url + CARD, headers=headers) as response:
        listed = (await response.json())["supportedInterfaces"]
    return {it["protocolBinding"]: it["url"] for it in listed}


async def test_the_card_lists_the_port_for_those_who_can_reach_it(serve, http):
    port = free_port()
    url = await serve(echo, grpc_port=port, auth=Public())
    listed = await interfaces(http, url)
    assert (list(listed), listed["GRPC"]) == (["JSONRPC", "HTTP+JSON", "GRPC"], f"127.0.0.1:{port}")
    assert "GRPC" not in await interfaces(http, url, Host="chef.example")
    with socket.socket() as other_address:
        other_address.bind(("127.0.0.2", port))
    url = await serve(echo, grpc_port=0, grpc_address="chef.example:443", auth=Public())
    assert (await interfaces(http, url))["GRPC"] == "chef.example:443"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"grpc_port": "50051"}, "from 0 to 65535"),
        ({"grpc_host": "0.0.0.0"}, "needs `grpc_port`"),
        ({"grpc_port": 1, "grpc_host": "unix:/tmp/a"}, "IP address"),
        ({"grpc_port": 1, "grpc_address": "http://a:1"}, "host:port"),
        ({"grpc_port": 1, "grpc_address": "chef.example:1"}, "no `auth`"),
        ({"grpc_port": 1, "grpc_key": "k"}, "both"),
        ({"grpc_port": 1, "versions": ["0.3"]}, "1.0 only"),
    ],
)
def test_options_that_cannot_work_are_refused(options, words):
    with pytest.raises(UsageError, match=words):
        create_app(echo, **options)


async def test_a_second_agent_cannot_take_the_same_port():
    async with A2AServer(echo, grpc_port=0) as first:
        with pytest.raises(UsageError, match="in use"):
            async with A2AServer(who, grpc_port=first.grpc_port):
                pass
        url = f"http://127.0.0.1:{first.grpc_port}"
        async with A2AClient(url, binding="GRPC", rpc_path="/") as client:
            assert (await client.send("hi")).text == "hi"


@pytest.mark.parametrize("guard", ["middleware", "parent", "route"])
async def test_it_will_not_go_around_what_may_guard_an_agent(serve, guard):
    @web.middleware
    async def refuse(request, handler):
        raise web.HTTPForbidden

    app = outer = web.Application(middlewares=[refuse] if guard == "middleware" else [])
    A2AServer(echo, auth=Tokens().validator, grpc_port=0).setup(app, routes=guard != "route")
    if guard == "parent":
        outer = web.Application(middlewares=[refuse])
        outer.add_subapp("/chef", app)
    with pytest.raises(UsageError, match="do not pass the middlewares"):
        await serve(outer)


async def test_it_serves_beside_middlewares_when_told_to(start):
    middlewares = [web.normalize_path_middleware()]
    app = web.Application(middlewares=middlewares)
    A2AServer(echo, grpc_port=0, grpc_skips_middlewares=True).setup(app)
    assert (await (await start(app)).send("hi")).texts == ["hi"]


async def test_readers_that_stall_hold_up_no_large_request(start):
    agent = await start(who, limits=Limits(max_bytes_in_flight=8_000_000))
    address = (await interfaces(agent.http, agent.url))["GRPC"]
    request = request_bytes(STREAM, SendMessageRequest(Message.user("x" * 6_000_000)))
    # With a window that does not grow, the first event is never written whole.
    async with grpc.aio.insecure_channel(address, [("grpc.http2.bdp_probe", 0)]) as channel:
        call = channel.unary_stream("/lf.a2a.v1.A2AService/SendStreamingMessage")(request)
        await call.initial_metadata()
        assert (await agent.send("x" * 6_000_000)).state == "completed"


async def test_large_requests_that_cannot_all_wait_in_memory_are_refused(start):
    runs = []

    async def note(ctx):
        runs.append(ctx.task_id)

    agent = await start(note, limits=Limits(max_bytes_in_flight=300_000))
    sends = (agent.send("x" * 600_000) for _ in range(40))
    outcomes = await asyncio.gather(*sends, agent.send("hi"), return_exceptions=True)
    refused = [each for each in outcomes if isinstance(each, Exception)]
    assert {(it.status, "max_bytes_in_flight" in it.message) for it in refused} == {
        ("UNAVAILABLE", True)
    }
    assert outcomes[-1].state == "completed"
    assert len(runs) == len(outcomes) - len(refused) > 4


async def test_a_refused_request_is_freed_at_once():
    request = request_bytes(STREAM, SendMessageRequest(Message.user("x" * 2**21, task_id="none")))
    async with (
        A2AServer(who, grpc_port=0) as server,
        grpc.aio.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel,
    ):
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(10):
                code = await channel.unary_unary(SEND_PATH)(request).code()
                assert code is grpc.StatusCode.NOT_FOUND
            assert tracemalloc.get_traced_memory()[0] < 3 * len(request)
        finally:
            tracemalloc.stop()
            gc.enable()


async def test_a_caller_may_send_little_before_it_has_been_let_in():
    async with A2AServer(who, grpc_port=0) as server:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.grpc_port)
        # A server begins with a SETTINGS frame, in which 4 is a stream's window (RFC 9113, 6.5).
        header = await reader.readexactly(9)
        settings = await reader.readexactly(int.from_bytes(header[:3]))
        writer.close()
    assert dict(struct.iter_unpack("!HI", settings))[4] == 256 * 1024


async def test_a_start_up_hook_that_calls_its_own_agent_is_told_why_it_cannot(serve):
    async def warm_up(app):
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
            call = channel.unary_unary(SEND_PATH)(b"", timeout=20)
            assert await call.code() is grpc.StatusCode.UNAVAILABLE
            assert "start-up hooks" in await call.details()
            assert (await call.trailing_metadata())["retry-after"] == "1"

    app = create_app(who, grpc_port=(port := free_port()))
    app.on_startup.append(warm_up)
    await serve(app)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_call_waits_until_the_app_has_started(serve, is_nested):
    port, kitchen, calls = free_port(), {}, []

    async def cook(ctx):
        return kitchen.get("dish", "nothing yet")

    async def stock_up(app):
        calls.append(asyncio.create_task(client.send("hi")))
        await asyncio.sleep(0.3)
        kitchen["dish"] = "soup"

    app = outer = create_app(cook, grpc_port=port, grpc_skips_middlewares=True)
    if is_nested:
        outer = web.Application()
        outer.add_subapp("/chef", app)
    outer.on_startup.append(stock_up)
    async with A2AClient(f"http://127.0.0.1:{port}", binding="GRPC", rpc_path="/") as client:
        await serve(outer)
        assert (await calls[0]).text == "soup"


async def test_with_no_auth_a_forwarded_call_is_refused(start):
    agent = await start(echo)
    error = await refusal(agent.with_headers(**{"X-Forwarded-For": "192.0.2.1"}).send("hi"))
    assert (error.status, "only direct loopback" in error.message) == ("PERMISSION_DENIED", True)


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs a second user")
async def test_with_no_auth_another_user_of_the_machine_is_refused():
    program = """
import os, sys, grpc
for uid in (0, 1):
    os.setuid(uid)
    try:
        with grpc.insecure_channel(sys.argv[1]) as channel:
            channel.unary_unary("/lf.a2a.v1.A2AService/GetTask")(b"\\x12\\x01a")
    except grpc.RpcError as error:
        print(error.code().name)
"""
    async with A2AServer(echo, grpc_port=0) as server:
        command = [sys.executable, "-c", program, f"127.0.0.1:{server.grpc_port}"]
        said = await asyncio.to_thread(subprocess.check_output, command)
    assert said.split() == [b"NOT_FOUND", b"PERMISSION_DENIED"]


async def test_an_auth_function_reads_metadata_as_headers(start):
    async def by_key(request):
        if request.headers.get("X-Key") == "busy":
            raise web.HTTPTooManyRequests(headers={"Retry-After": "3"})
        if request.headers.get("X-Key") == "unusual":
            return request.app["callers"]
        return Caller(request.remote) if request.headers.get("X-Key") == "k" else None

    agent = await start(who, auth=by_key)
    assert (await agent.with_headers(**{"x-key": "k"}).send("hi")).texts == ["127.0.0.1"]
    statuses = [
        (await refusal(agent.with_headers(**{"x-key": key}).send("hi"))).status
        for key in ("", "busy", "unusual")
    ]
    assert statuses == ["UNAUTHENTICATED", "RESOURCE_EXHAUSTED", "UNAVAILABLE"]


async def test_a_stranger_is_refused_before_any_message_is_read(start, dialect):
    agent = await start(who, auth=Tokens().validator)
    channel = await dialect.channels.to(agent)
    call = channel.stream_unary("/lf.a2a.v1.A2AService/SendMessage")()
    assert await asyncio.wait_for(call.code(), 5) is grpc.StatusCode.UNAUTHENTICATED
    assert (await call.trailing_metadata())["www-authenticate"] == 'Bearer realm="a2a"'


@pytest.mark.parametrize("version", ["0.3", "2.0"])
async def test_only_1_0_is_served(start, version):
    agent = await start(echo)
    assert (await refusal(agent.with_headers(**{"A2A-Version": version}).send("a"))).code == -32009
    agent.headers = {}
    assert (await agent.send("a")).texts == ["a"]


async def test_limits_on_size_and_nesting(serve):
    url = await serve(echo, grpc_port=0, limits=Limits(max_body_bytes=5_000_000, max_nesting=8))
    async with A2AClient(url, binding="GRPC") as client:
        file = os.urandom(4_900_000)
        assert (await client.send(file)).files[0].raw == file
        with pytest.raises(TransportError, match="larger than") as refused:
            await client.send(file * 2)
        assert refused.value.status == 413
        for depth, words in [(9, "max_nesting"), (60, "nests deeper than the 30 or so")]:
            data = 1
            for _ in range(depth):
                data = {"a": data}
            with pytest.raises(ProtocolError, match=words):
                await client.send(data)


async def test_a_number_is_never_changed(serve):
    runs = []

    async def count(ctx):
        runs.append(ctx.data())
        return {"id": 2**53 + 1}

    url = await serve(count, grpc_port=0)
    async with A2AClient(url, binding="GRPC") as client:
        with pytest.raises(UsageError, match="9007199254740993"):
            await client.send({"n": 2**53 + 1})
        with pytest.raises(InvalidAgentResponseError, match=r"in task \S+, .* 9007199254740993"):
            await client.send({"n": 3})
        with pytest.raises(InvalidAgentResponseError, match="9007199254740993"):
            async for _ in (stream := client.stream({"n": 3})):
                pass
    assert repr(runs) == "[{'n': 3}, {'n': 3}]"
    async with A2AClient(url) as client:
        assert (await client.get_task(stream.task.id)).data() == {"id": 2**53 + 1}


async def test_streams_that_are_written_together_do_not_share_their_trouble(serve):
    tick, words = asyncio.Event(), [f"{number} " for number in range(40)]

    async def count(ctx):
        for word in words:
            await tick.wait()
            yield {"id": 2**53 + 1} if (ctx.text, word) == ("fail", "20 ") else word

    async def keep_time():
        while True:
            await asyncio.sleep(0.003)
            tick.set()
            tick.clear()

    async def read(plan):
        async with A2AClient(url, binding="GRPC") as client:
            stream = client.stream(plan)
            with pytest.raises(InvalidAgentResponseError) if plan == "fail" else nullcontext():
                async for _ in stream:
                    if plan == "leave" and "10" in stream.text:
                        return None
            return stream.text

    url, clock = await serve(count, grpc_port=0), asyncio.create_task(keep_time())
    texts = await asyncio.gather(*map(read, ["stay", "fail", "leave"] * 5))
    clock.cancel()
    assert texts[::3] == ["".join(words)] * 5


async def test_an_event_that_protobuf_cannot_carry_stops_no_reader_on_another_binding(serve):
    subscribed = asyncio.Event()

    async def handler(ctx):
        yield "one\n"
        await subscribed.wait()
        yield "two\n"
        yield {"id": 2**53 + 1}
        yield "three"

    url = await serve(handler, grpc_port=0)
    async with A2AClient(url) as sender, A2AClient(url, binding="GRPC") as watcher:
        sent = sender.stream("go")
        await anext(aiter(sent))
        watched = watcher.subscribe(sent.task.id)
        with pytest.raises(InvalidAgentResponseError, match="JSON-RPC or REST only"):
            async for _ in watched:
                subscribed.set()
        async for _ in sent:
            pass
    assert watched.text == "one\ntwo\n"
    assert (sent.text, sent.task.data()) == ("one\ntwo\nthree", {"id": 2**53 + 1})


async def test_a_readers_lag_is_counted_in_its_own_form():
    """A small number takes five times as much in protobuf as in JSON."""
    task = Task(id="t", context_id="c", status=TaskStatus(TaskState.WORKING))
    broadcast = Broadcast(TaskFold(task), Dispatcher())
    readers = [broadcast.reader(wire, None) for wire in (V1, PROTOBUF)]
    for reader in readers:
        reader.take()
    for _ in range(3):
        artifact = Artifact(parts=[Part(data=[0] * 100)])
        broadcast.publish(TaskArtifactUpdateEvent(task_id="t", context_id="c", artifact=artifact))
        broadcast.flush()
    for reader in readers:
        lag = reader.lag_bytes
        assert lag == len(reader.take().replace(reader.wire.separator, b""))
        assert reader.lag_bytes == 0


async def test_a_reader_that_stalls_is_cut_and_the_task_goes_on(start):
    async def pour(ctx):
        for _ in range(400):
            yield Part(raw=bytes(100_000))
            await asyncio.sleep(0.002)

    agent = await start(pour, limits=Limits(reader_stall_seconds=0.2))
    stream = await agent.stream("go")
    task = await stream.next()
    await asyncio.sleep(2)
    error = await refusal(stream.rest())
    assert (error.status, "fell behind" in error.message) == ("UNAVAILABLE", True)
    await agent.reaches(task.id, "completed")


async def test_our_client_hears_heartbeats_while_a_task_is_paused(serve):
    async def ask(ctx):
        if not ctx.resumed:
            raise InputRequired("Sure?")
        return "Done"

    calls = []

    class Counting:
        def observe(self, activity):
            calls.append(activity.name)
            return nullcontext()

    url = await serve(ask, grpc_port=0, heartbeat_interval=0.05)
    async with A2AClient(url, binding="GRPC", observers=[Counting()]) as client:
        task = await client.send("go")
        reading = asyncio.ensure_future(_text_of(client.subscribe(task.id)))
        await asyncio.sleep(1.6)
        await client.send("Yes", task_id=task.id)
        assert (await reading, calls.count("SubscribeToTask")) == ("Done", 1)


async def _text_of(stream):
    return "".join([event.text async for event in stream])


async def test_work_goes_on_through_another_node_when_one_goes_silent(serve):
    release, started = asyncio.Event(), []

    async def held(ctx):
        started.append(ctx.task_id)
        yield "a"
        await release.wait()
        yield "b"

    ports = [free_port(), free_port()]
    async with cutting_proxy(lambda: f"http://127.0.0.1:{ports[0]}") as (proxy, cut):
        options = {"heartbeat_interval": 0.1, "grpc_address": proxy.removeprefix("http://")}
        url, _ = [await serve(held, grpc_port=port, **options) for port in ports]
        async with A2AClient(url, binding="GRPC", timeout=20) as client:
            calls = asyncio.gather(client.send("hello"), _text_of(client.stream("hello")))
            await until(lambda: len(started) == 2)
            ports.reverse()
            cut(silently=True)
            release.set()
            sent, streamed = await calls
    assert (sent.text, streamed, len(started)) == ("ab", "ab", 2)


async def test_a_shutdown_lets_calls_finish_and_a_durable_one_outlives_it(serve):
    begun = []

    @durable
    async def work(ctx):
        begun.append(ctx.text)
        yield "a"
        if ctx.text == "long":
            await ctx.sleep("nap", 1.5)
        await asyncio.sleep(0.3)
        yield "b"

    options = {"grpc_port": free_port(), "limits": Limits()}
    url = await serve(work, **options)
    async with A2AClient(url, binding="GRPC", timeout=20) as client:
        short = asyncio.ensure_future(client.send("short"))
        long = asyncio.gather(client.send("long"), _text_of(client.stream("long")))
        await until(lambda: len(begun) == 3)
        await serve.stop(url)
        assert (await short).text == "ab"
        await asyncio.sleep(0.3)
        await serve(work, port=int(url.rpartition(":")[2]), **options)
        sent, streamed = await long
    assert (sent.text, streamed) == ("ab", "ab")


async def test_tls(serve, tmp_path, monkeypatch):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    # As an editor on Windows saves it.
    chain = b"\xef\xbb\xbf" + issued.cert_chain_pems[0].bytes().replace(b"\n", b"\r\n")
    (certificate := tmp_path / "cert.pem").write_bytes(chain)
    options = {"grpc_port": 0, "grpc_certificate": certificate}
    with pytest.raises(UsageError, match="not that of the certificate"):
        create_app(echo, grpc_key=authority.private_key_pem.bytes(), **options)
    url = await serve(echo, grpc_key=issued.private_key_pem.bytes(), **options)
    async with A2AClient(url, binding="GRPC", retries=0) as client:
        with pytest.raises(TransportError, match=r"(?i)certificate|handshake"):
            await client.send("hi")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with A2AClient(url, binding="GRPC") as client:
        assert (await client.send("hi")).text == "hi"


async def test_the_cards_order_decides_and_a_token_stays_on_the_cards_host(serve, http):
    tokens, peer = Tokens(), Scripted()
    peer.on("SendMessage", message("over HTTP"))
    url = await serve(peer.app)

    async def answer(host, **options):
        offers = [interface(f"{host}:{server.grpc_port}", binding="GRPC"), interface("/rpc")]
        peer.pages[CARD] = {"supportedInterfaces": offers}
        async with A2AClient(url, auth_token=tokens.mint("ann"), **options) as client:
            return (await client.send("hi")).text

    async with A2AServer(who, grpc_port=0, auth=tokens.validator) as server:
        assert await answer("127.0.0.1") == await answer("0.0.0.0") == "ann"
        assert await answer("127.0.0.1", session=http) == "over HTTP"
        assert await answer("elsewhere.invalid") == "over HTTP"
        with pytest.raises(UsageError, match="trusted_origins"):
            await answer("elsewhere.invalid", binding="GRPC")
    assert await answer("127.0.0.1") == "over HTTP"


async def test_closing_the_client_fails_its_calls_and_cancels_no_task(serve):
    async def wait(ctx):
        await asyncio.Event().wait()

    client = A2AClient(await serve(wait, grpc_port=0), binding="GRPC")
    calls = asyncio.gather(client.send("a"), _text_of(client.stream("a")), return_exceptions=True)
    await asyncio.sleep(0.3)
    await client.close()
    assert [str(error) for error in await calls] == ["the client is closed"] * 2


async def test_a_header_that_grpc_cannot_carry_is_named(serve):
    async with A2AClient(await serve(echo, grpc_port=0), binding="GRPC") as client:
        await client.get_agent_card()
        with pytest.raises(UsageError, match="'x-name' cannot go over gRPC"):
            await client.send("hi", headers={"X-Name": "Zoë"})


async def test_a_reader_that_never_reads_does_not_hold_up_shutdown(start, serve):
    async def pour(ctx):
        for _ in range(40):
            yield Part(raw=bytes(1_000_000))

    agent = await start(pour, store="memory://")
    address = (await interfaces(agent.http, agent.url))["GRPC"]
    request = request_bytes(STREAM, SendMessageRequest(Message.user("go")))
    # A window that grew could take in the whole answer, though no one reads it.
    async with grpc.aio.insecure_channel(address, [("grpc.http2.bdp_probe", 0)]) as channel:
        call = channel.unary_stream("/lf.a2a.v1.A2AService/SendStreamingMessage")(request)
        await agent.reaches(StreamResponse.FromString(await call.read()).task.id, "completed")
        await asyncio.wait_for(serve.stop(agent.url), 20)
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            while await call.read() is not grpc.aio.EOF:
                pass
    assert caught.value.code() is grpc.StatusCode.UNAVAILABLE


async def test_the_extended_card_is_whole_and_only_for_callers_that_log_in(start):
    tokens, token_url = Tokens(), "https://login.example/token"
    extended = AgentCard(name="Chef, extended")
    agent = await start(echo, auth=tokens.validator, token_url=token_url, extended_card=extended)
    assert (await refusal(agent.call("card", {}))).status == "UNAUTHENTICATED"
    cards = []
    for binding in ("GRPC", "JSONRPC"):
        async with A2AClient(agent.url, binding=binding, auth_token=tokens.mint("a")) as client:
            cards.append(await client.get_extended_agent_card())
    assert [it.protocol_binding for it in cards[0].supported_interfaces] == ["GRPC"]
    assert replace(cards[0], supported_interfaces=cards[1].supported_interfaces) == cards[1]


async def test_a_trace_runs_from_the_caller_to_the_handler(serve):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    url = await serve(echo, grpc_port=0, observers=[Tracing(provider)])
    async with A2AClient(url, binding="GRPC", observers=[Tracing(provider)]) as client:
        await client.send("hi")
    spans = exporter.get_finished_spans()
    assert {"CLIENT", "SERVER"} <= {span.kind.name for span in spans}
    assert len({span.context.trace_id for span in spans}) == 1


def test_a_client_works_from_one_event_loop_after_another():
    port = free_port()
    client = A2AClient(f"http://127.0.0.1:{port}", binding="GRPC", rpc_path="/")

    async def ask():
        async with A2AServer(echo, grpc_port=port):
            return (await client.send("hi")).text

    assert [asyncio.run(ask()) for _ in range(2)] == ["hi", "hi"]


async def test_a_call_whose_message_never_comes_is_ended(start, dialect):
    agent = await start(echo, limits=Limits(upload_stall_seconds=0.1, max_body_bytes=1000))
    call = (await dialect.channels.to(agent)).stream_unary("/lf.a2a.v1.A2AService/SendMessage")()
    assert await asyncio.wait_for(call.code(), 5) is grpc.StatusCode.DEADLINE_EXCEEDED
