"""A shutdown hands durable tasks over, and their callers notice only a pause."""

import asyncio
from collections import Counter
from dataclasses import dataclass

import pytest
from aiohttp import web

from a2a_aio import A2AClient, InputRequired, Limits, PushNotifications, PushReceiver, Task, durable
from a2a_aio.delegation import Team, Teams
from a2a_aio.flow import UserMessage, agent, flow_handler, remote_agent
from a2a_aio.protocol.fold import TaskFold
from a2a_aio.testing import Tokens, connect
from tests.durable.conftest import ended, shown_by, until
from tests.handlers import Held, echo
from tests.interop.cutting_proxy import cutting_proxy
from tests.programs import free_port
from tests.wire import DIALECTS, Peer


@pytest.fixture
async def fleet(node, durable_url):
    """One address, behind which `deploy(handler)` starts a server and stops the one before."""
    nodes = []
    async with (
        cutting_proxy(lambda: nodes[-1].url) as (url, _),
        A2AClient(url, timeout=20) as client,
    ):

        async def deploy(handler, **options):
            nodes.append(await node(handler, store=durable_url, **options))
            if len(nodes) > 1:
                await nodes.pop(0).stop()
            return client

        yield deploy


async def test_steps_in_flight_finish_and_no_new_one_starts(fleet):
    log = []

    def version(name):
        async def work(step):
            log.append(f"{name} began {step}")
            await asyncio.sleep(0.3)
            return name

        @durable
        async def handler(ctx):
            try:
                for step in "ab":
                    yield await ctx.step(step, work, step)
            except asyncio.CancelledError:
                log.append("cancelled")
                raise

        return handler

    client = await fleet(version("old "), grace=5)
    calls = asyncio.gather(client.send("go"), shown_by(client.stream("go")))
    await until(lambda: len(log) == 2)
    await fleet(version("new"))
    sent, streamed = await calls
    assert (sent.text, streamed, sent.metadata) == ("old new", ("old new", 0), {"attempt": 2})
    assert log == ["old  began a"] * 2 + ["new began b"] * 2


async def test_a_half_streamed_step_is_replaced_once_for_every_kind_of_caller(fleet, serve, http):
    folds, takes = {}, Counter()

    async def note(event):
        if isinstance(event, Task):
            folds[event.id] = TaskFold(event)
        else:
            folds[event.task_id].apply(event)

    async def write(task_id):
        takes[task_id] += 1
        yield "Take "
        yield f"{takes[task_id]}, "
        await asyncio.sleep(60 if takes[task_id] == 1 else 0)
        yield "done."

    @durable
    async def handler(ctx):
        async for token in ctx.step("write", write, ctx.task_id):
            yield token

    receiver, hooks = PushReceiver(note, token="t"), web.Application()
    hooks.router.add_post("/", receiver.handle)
    push = PushNotifications(allow_hosts=["127.0.0.1"])
    client = await fleet(handler, push=push)
    hooked = await client.send("go", blocking=False, push=receiver.config(await serve(hooks)))
    official = Peer(http, client.url, DIALECTS["1.0"])
    calls = asyncio.gather(client.send("go"), shown_by(client.stream("go")), official.send("go"))
    await until(lambda: len(takes) == 4)
    await fleet(handler, push=push)
    sent, streamed, cut_short = await calls
    assert (sent.text, streamed) == ("Take 2, done.", ("Take 2, done.", 1))
    assert cut_short["status"]["state"] == "TASK_STATE_WORKING"
    assert (await ended(client, cut_short["id"])).text == "Take 2, done."
    await until(lambda: folds[hooked.id].status.state.is_final)
    assert folds[hooked.id].snapshot().text == "Take 2, done."


@pytest.mark.parametrize(
    ("new", "text"),
    [("abc", "ABC"), ("axbc", "AxBC"), ("bc", "BC"), ("cba", "CBA")],
    ids=["the same", "a step added", "a step dropped", "steps moved"],
)
async def test_changed_code_finishes_old_tasks(fleet, new, text):
    def version(steps, work, waits):
        @durable
        async def handler(ctx):
            for name in steps:
                yield await ctx.step(name, work, name)
            if waits:
                await asyncio.sleep(60)

        return handler

    client = await fleet(version("abc", str.upper, waits=True))
    stream = client.stream("go")
    reading = asyncio.create_task(shown_by(stream))
    await until(lambda: stream.text == "ABC")
    await fleet(version(new, str.lower, waits=False))
    assert (await reading)[0] == (await client.get_task(stream.task.id)).text == text


async def test_code_that_no_longer_asks_still_answers(fleet):
    def version(asks):
        @durable
        async def handler(ctx):
            yield "Noted. "
            if asks:
                await ctx.ask("sure", "Sure?")
            yield "Soup."

        return handler

    conversation = (await fleet(version(asks=True))).conversation()
    await conversation.send("go")
    await fleet(version(asks=False))
    assert (await conversation.send("Yes")).text == "Soup."


@pytest.mark.parametrize("way", ["send", "stream", "team", "streamed team"])
async def test_a_rerun_rejoins_its_sub_agents_task(fleet, serve, way):
    helper = Held()
    url = await serve(helper, store="memory://")
    team = Team(name="helper", url=url, stream=way == "streamed team")
    async with A2AClient(url) as other, Teams([team]) as teams:

        async def streamed(text):
            stream = other.stream(text)
            async with stream.cancel_if_abandoned():
                await shown_by(stream)
            return stream.task

        async def ask_twice():
            ask = {"send": other.send, "stream": streamed}.get(way)
            ask = ask or (lambda text: teams.delegate_to_team("helper", text))
            return [it.text for it in await asyncio.gather(ask("help"), ask("help"))]

        @durable
        async def lead(ctx):
            return "+".join(await ctx.step("help", ask_twice))

        tokens = Tokens()
        client = await fleet(lead, auth=tokens.validator)
        sending = asyncio.create_task(client.send("go", auth_token=tokens.mint()))
        await until(lambda: len(helper.started) == 2)
        await fleet(lead, auth=tokens.validator)
        await asyncio.sleep(0.3)
        helper.release.set()
        assert (await sending).text == "ab+ab"
    assert (len(helper.started), helper.cancelled) == (2, [])


async def test_a_step_waits_for_a_sub_agent_that_is_not_up_yet(node, serve):
    async with A2AClient(f"http://127.0.0.1:{(port := free_port())}") as other:

        @durable
        async def lead(ctx):
            return (await ctx.step("help", other.send, "soup")).text

        sending = asyncio.create_task((await node(lead)).client.send("go"))
        await asyncio.sleep(0.3)
        await serve(echo, store="memory://", port=port)
        assert (await sending).text == "soup"


async def test_a_cancel_still_reaches_a_steps_sub_agent(node, serve):
    helper = Held()
    async with Teams([Team(name="helper", url=await serve(helper, store="memory://"))]) as teams:

        @durable
        async def lead(ctx):
            await ctx.step("help", teams.delegate_to_team, "helper", "help")

        client = (await node(lead)).client
        task = await client.send("go", blocking=False)
        await until(lambda: helper.started)
        await client.cancel_task(task.id)
        await until(lambda: helper.cancelled)


@dataclass
class Part:
    text: str


@dataclass
class Answer:
    text: str


def kitchen(calls, url):
    @agent(consumes=[UserMessage], produces=[Part])
    async def split(message, run):
        calls["split"] += 1
        return [Part(word) for word in message.text.split()]

    @agent(consumes=[Part], produces=[Answer])
    async def check(part, run):
        calls[part.text] += 1
        if part.text == "salt" and not run.resumed:
            raise InputRequired("How much?")
        return Answer(run.answer or part.text)

    remote = remote_agent("remote", url, consumes=[UserMessage], output_type=Answer)

    def reply(run, _):
        return " ".join(sorted(held.data.text for held in run.all(Answer)))

    return flow_handler([split, check, remote], reply=reply, durable=True)


async def test_a_flow_resumes_where_it_was_and_rejoins_its_remote_node(fleet, serve):
    calls, helper = Counter(), Held()
    url = await serve(helper, store="memory://")
    client = await fleet(kitchen(calls, url))
    sending = asyncio.create_task(client.send("leek salt"))
    await until(lambda: helper.started and calls["salt"])
    await asyncio.sleep(0.1)
    await fleet(kitchen(calls, url))
    await asyncio.sleep(0.3)
    helper.release.set()
    asked = await sending
    assert (await client.send("plenty", task_id=asked.id)).text == "ab leek plenty"
    assert (calls, len(helper.started)) == ({"split": 1, "leek": 1, "salt": 2}, 1)


async def test_a_flow_may_be_stopped_after_any_node(serve):
    calls, helper = Counter(), Held()
    helper.release.set()
    flow = kitchen(calls, await serve(helper, store="memory://"))
    async with connect(flow, crash_after=True) as client:
        conversation = client.conversation()
        assert (await conversation.send("leek salt")).text == "How much?"
        assert (await conversation.send("plenty")).text == "ab leek plenty"
    assert (calls, len(helper.started)) == ({"split": 1, "leek": 1, "salt": 2}, 1)


@pytest.mark.parametrize("way", ["team", "flow"])
async def test_a_cancel_reaches_the_sub_agent_of_a_task_that_was_handed_over(
    node, serve, tmp_path, way
):
    helper, store = Held(), f"sqlite:///{tmp_path}/tasks.db"
    url = await serve(helper, store="memory://")
    async with Teams([Team(name="helper", url=url)]) as teams:
        flow = kitchen(Counter(), url)

        @durable
        async def lead(ctx):
            if ctx.text == "busy":
                await asyncio.Event().wait()
            if way == "flow":
                return await flow(ctx)
            return await ctx.step("help", teams.delegate_to_team, "helper", "help")

        old = await node(lead, store=store)
        task = await old.client.send("leek", blocking=False)
        await until(lambda: helper.started)
        new = await node(lead, store=store, concurrency=1)
        await new.client.send("busy", blocking=False)
        await old.stop()
        assert not helper.cancelled
        await new.client.cancel_task(task.id)
        await until(lambda: helper.cancelled)
        await flow.aclose()
    assert helper.cancelled == helper.started


async def test_a_flows_nodes_may_take_steps_and_change_the_tasks_state():
    @agent(consumes=[UserMessage, Part], produces=[Part, Answer])
    async def count(made, run):
        state, number = run.context.state, len(run.all(Part))
        state.pop("gone", None) if number else state.update(gone=True)
        state[str(number)] = await run.context.step("think", lambda: "x" * 1000)
        return Part("") if number < 50 else Answer(f"{len(state)} {'gone' in state}")

    limits = Limits(max_step_bytes=200_000)
    flow = flow_handler([count], durable=True)
    async with connect(flow, crash_after=["count"], limits=limits) as client:
        assert (await client.send("go")).text == "51 False"
