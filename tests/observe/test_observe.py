import logging
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from aiohttp import web
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families

from a2a_aio import A2AServer, Limits, PushNotifications, RemoteTaskError, TaskFailed, create_app
from a2a_aio.delegation import Team, Teams
from a2a_aio.observe import Metrics, Tracing
from a2a_aio.testing import Clock, FakeAgent, Pause, Tokens, connect
from tests.handlers import Held, echo
from tests.programs import free_port
from tests.wire import Peer, refusal, until


async def test_metrics_count_outcomes_latency_streams_and_store_lag(start, dialect):
    metrics, handler = Metrics(), Held()
    app = create_app(handler, name="Chef", observers=[metrics], **dialect.options)
    metrics.setup(app)
    agent = await start(app)

    async def value(name, **labels):
        text = await (await agent.http.get(agent.url + "/metrics")).text()
        samples = (
            each for family in text_string_to_metric_families(text) for each in family.samples
        )
        wanted = {"agent": "Chef", **labels}
        return next(each.value for each in samples if (each.name, each.labels) == (name, wanted))

    streams = [await agent.stream("hi") for _ in range(2)]
    first = await streams[0].next()
    assert (await value("a2a_open_streams"), await value("a2a_running_tasks")) == (2, 2)
    await agent.cancel(first.id)
    handler.release.set()
    for stream in streams:
        await stream.rest()
    await refusal(agent.get("absent"))

    assert (await value("a2a_open_streams"), await value("a2a_running_tasks")) == (0, 0)
    for outcome in ("completed", "canceled"):
        assert await value("a2a_tasks_total", outcome=outcome) == 1
    assert await value("a2a_task_seconds_sum") > 0
    assert await value("a2a_store_lag_seconds_sum", outcome="ok") > 0
    requests = "a2a_request_seconds_count"
    assert await value(requests, operation="SendStreamingMessage", outcome="ok") == 2
    assert await value(requests, operation="GetTask", outcome="TASK_NOT_FOUND") == 1


@pytest.mark.parametrize("streams", [False, True])
async def test_one_trace_runs_through_a_delegation(serve, streams):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    observers = [Tracing(provider)]
    inner = await serve(FakeAgent(TaskFailed("private words")), name="Inner", observers=observers)

    async def lead(ctx):
        async with Teams([Team(name="inner", url=inner, stream=streams)]) as teams:
            return (await teams.delegate_to_team("inner", ctx.text)).status

    outer = await serve(lead, name="Outer", observers=observers)
    async with Teams([Team(name="outer", url=outer)], observers=observers) as teams:
        result = await teams.delegate_to_team("outer", "private words")
    await until(lambda: len(exporter.get_finished_spans()) == 6)

    spans = sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)
    assert [span.kind.name for span in spans] == ["CLIENT", "SERVER", "INTERNAL"] * 2
    assert [span.parent for span in spans[:1]] == [None]
    assert [span.parent.span_id for span in spans[1:]] == [s.context.span_id for s in spans[:-1]]
    assert (spans[1].name, spans[2].attributes["a2a.task_id"]) == (
        "a2a SendMessage",
        result.task_id,
    )
    assert [span.status.is_ok for span in spans] == [True] * 5 + [False]
    assert not any("private words" in span.to_json() for span in spans)


def test_a_server_with_no_observers_loads_neither_library():
    code = """if True:
        import sys, a2a_aio, a2a_aio.observe
        async def echo(ctx): ...
        a2a_aio.create_app(echo)
        print({"opentelemetry", "prometheus_client", "jwt"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("rpc_path", ["/a2a", "/"])
async def test_health_is_public_and_leaves_the_hosts_routes_alone(serve, http, rpc_path):
    async def own(request):
        return web.Response(text="mine")

    app = web.Application()
    A2AServer(echo, auth=Tokens().validator, rpc_path=rpc_path).setup(app)
    app.add_routes([web.get("/health", own), web.get("/ready", own)])
    url = await serve(app)
    for name in ("health", "ready"):
        assert await (await http.get(f"{url}/{name}")).text() == "mine"
        assert await (await http.get(f"{url}/a2a/{name}")).json() == {"status": "ok"}


async def test_readiness_follows_the_store(serve, http):
    agent = Peer(http, await serve(echo, clock=Clock(speed=20)))

    async def statuses():
        return [(await http.get(f"{agent.url}/a2a/{name}")).status for name in ("health", "ready")]

    with closing(sqlite3.connect("a2a-tasks.db", isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        await refusal(agent.send("hi"))
        assert await statuses() == [200, 503]
    await agent.send("hi")
    assert await statuses() == [200, 200]


async def test_logs_hold_task_ids_and_no_text_or_credentials(caplog):
    caplog.set_level(logging.DEBUG, "a2a_aio")
    tokens, words = Tokens(), "private words"
    token, fake = tokens.mint(), FakeAgent([words, KeyError("bug")], [words, Pause(60)])
    hook = f"http://127.0.0.1:{free_port()}/{words.replace(' ', '-')}"
    async with connect(
        fake,
        auth=tokens.validator,
        auth_token=token,
        push=PushNotifications(["127.0.0.1"]),
        limits=Limits(shutdown_grace_seconds=0),
    ) as client:
        with pytest.raises(RemoteTaskError) as failed:
            await client.send(words)
        task = await client.send(words, push=hook, blocking=False)
        await until(lambda: task.id in caplog.text)
        await client.delete_push_config(task.id, "default")
    assert failed.value.task_id in caplog.text
    assert "private" not in caplog.text and token not in caplog.text
