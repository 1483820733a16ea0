import asyncio
import contextvars
import functools
import sqlite3
import threading
from contextlib import closing
from uuid import UUID

import msgspec
import pytest
from aiohttp import web

from a2a_aio import (
    A2AClient,
    Artifact,
    Caller,
    InputRequired,
    Limits,
    Message,
    Part,
    PushNotifications,
    PushReceiver,
    TaskArtifactUpdateEvent,
    UsageError,
    create_app,
)
from tests.handlers import echo
from tests.wire import V03, briefs, http_only, refusal, streamed_text, text_of, until


class Order(msgspec.Struct):
    boxes: int


def returning(value):
    async def handler(ctx):
        return value

    return handler


async def test_the_context_describes_the_request(start):
    seen = []

    async def handler(ctx):
        seen.append(ctx)

    agent = await start(handler)
    file = {"file": {"bytes": "AAE="}} if agent.dialect is V03 else {"raw": "AAE="}
    params = agent.params("one", "two", file, messageId="m1", metadata={"a": 1, "b": 1})
    task = agent.dialect.event(await agent.call("send", params | {"metadata": {"b": 2}}))
    [ctx] = seen
    assert (ctx.text, ctx.message.message_id, ctx.history) == ("one\ntwo", "m1", [ctx.message])
    assert (ctx.task_id, ctx.context_id) == (task.id, task["contextId"])
    assert [part.raw for part in ctx.files] == [b"\0\1"]
    assert (ctx.metadata, ctx.resumed, ctx.state) == ({"a": 1, "b": 2}, False, {})
    assert ctx.caller.is_anonymous


async def test_data_is_validated_and_a_misfit_rejects_the_task(start):
    async def handler(ctx):
        return repr(ctx.data(Order).boxes)

    agent = await start(handler)
    assert (await agent.send({"data": {"boxes": 3.0}})).texts == ["3"]
    task = await agent.send({"data": {"boxes": "many"}})
    assert task.state == "rejected" and "boxes" in task.note
    assert (await agent.send("no data")).state == "rejected"


async def test_changing_its_input_leaves_the_history_alone(start):
    async def handler(ctx):
        ctx.data()["lock"] = ctx.metadata["inner"]["lock"] = object()

    agent = await start(handler)
    [message] = (await agent.send({"data": {"a": 1}}, metadata={"inner": {}}))["history"]
    assert (message["parts"][0]["data"], message["metadata"]) == ({"a": 1}, {"inner": {}})


async def test_state_outlives_a_restart_and_is_never_shown(start, serve):
    async def handler(ctx):
        if not ctx.resumed:
            ctx.state["dish"] = "secret soup"
            raise InputRequired("For how many?")
        return f"{ctx.state['dish']}: {[message.text for message in ctx.history]}"

    agent = await start(handler)
    task = await agent.send("go")
    assert "secret" not in str(await agent.get(task.id))
    await serve.stop(agent.url)
    task = await (await start(handler)).send("4", taskId=task.id)
    assert task.texts == ["secret soup: ['go', 'For how many?', '4']"]


async def test_state_that_is_not_json_fails_the_task(start, caplog):
    async def handler(ctx):
        ctx.state["lock"] = object()
        raise InputRequired("And?")

    assert (await (await start(handler)).send("go")).state == "failed"
    assert "ctx.state cannot be stored" in caplog.text


async def test_conversation_holds_earlier_tasks_replies_and_turns(start):
    async def handler(ctx):
        if ctx.text == "hello":
            return Message.agent("hi")
        if ctx.text == "ask":
            raise InputRequired("What?")
        if ctx.text == "recall":
            said = [await ctx.conversation(), await ctx.conversation(max_tasks=1)]
            return "|".join(" ".join(message.text for message in each) for each in said)
        return ctx.text.upper()

    agent = await start(handler)
    for text in ("hello", "soup", "ask"):
        task = await agent.send(text, contextId="c1")
    task = await agent.send("recall", taskId=task.id)
    assert task.texts == ["hello hi soup SOUP ask What?|soup SOUP ask What?"]


async def test_progress_is_streamed_from_the_loop_and_from_a_thread(start):
    async def handler(ctx):
        ctx.progress("Chopping")
        await asyncio.to_thread(ctx.progress, "Boiling")
        yield Message.agent("Plating")
        yield "soup"
        yield Message.agent("Tasting")
        raise InputRequired("More?")

    asyncio.get_running_loop().set_debug(True)
    events = await (await start(handler)).events("go")
    notes = [event.note for event in events[2:] if event.kind == "status"]
    assert notes == ["Chopping", "Boiling", "Plating", "Tasting", "More?"]


async def test_progress_from_a_thread_keeps_its_place_if_the_loop_has_not_turned(start):
    """`await asyncio.to_thread` does not let the loop turn if the call is over by then."""

    async def handler(ctx):
        def from_a_thread(text):
            thread = threading.Thread(target=ctx.progress, args=[text])
            thread.start()
            thread.join()

        from_a_thread("Chopping")
        ctx.progress("Boiling")
        from_a_thread("Pouring")
        yield "soup"
        from_a_thread("Counting")
        yield {"bowls": 2}
        from_a_thread("Tasting")

    events = await (await start(handler)).events("go")
    seen = [event.note if event.kind == "status" else event.kind for event in events[2:-1]]
    assert seen == ["Chopping", "Boiling", "Pouring", "artifact", "Counting", "artifact", "Tasting"]


@http_only
async def test_each_turn_has_the_context_variables_of_its_own_request(start):
    user = contextvars.ContextVar("user")

    @web.middleware
    async def remember(request, handler):
        user.set(request.headers["User"])
        return await handler(request)

    async def handler(ctx):
        raise InputRequired(user.get())

    async def talk(name):
        caller = agent.with_headers(User=name)
        return (await caller.send("two", taskId=(await caller.send("one")).id)).note

    app = create_app(handler)
    app.middlewares.append(remember)
    agent = await start(app)
    assert await asyncio.gather(*map(talk, "abcdefgh")) == list("abcdefgh")


@pytest.mark.parametrize(
    ("output", "in_10", "in_03"),
    [
        ("hi", {"text": "hi"}, {"kind": "text", "text": "hi"}),
        (Part("hi"), {"text": "hi"}, {"kind": "text", "text": "hi"}),
        (
            {"a": None},
            {"data": {"a": None}, "mediaType": "application/json"},
            {"kind": "data", "data": {"a": None}},
        ),
        (
            Order(3),
            {"data": {"boxes": 3}, "mediaType": "application/json"},
            {"kind": "data", "data": {"boxes": 3}},
        ),
        (
            b"\0\1",
            {"raw": "AAE=", "mediaType": "application/octet-stream"},
            {"kind": "file", "file": {"bytes": "AAE=", "mimeType": "application/octet-stream"}},
        ),
        (
            Artifact(parts=[Part(url="https://example.com/a", filename="a")]),
            {"url": "https://example.com/a", "filename": "a"},
            {"kind": "file", "file": {"uri": "https://example.com/a", "name": "a"}},
        ),
    ],
)
async def test_each_kind_of_output(start, output, in_10, in_03):
    agent = await start(returning(output))
    task, _, update, _ = await agent.events("go")
    assert update["artifact"]["parts"] == [in_03 if agent.dialect is V03 else in_10]
    assert update["lastChunk"] is True
    assert (await agent.get(task.id))["artifacts"] == [update["artifact"]]


@pytest.mark.parametrize("output", [object(), "\ud800", Artifact(parts=[]), Part(text=5)], ids=type)
async def test_output_that_cannot_be_sent_fails_the_task(start, output):
    assert (await (await start(returning(output))).send("go")).state == "failed"


async def test_a_returned_async_iterable_is_streamed(start):
    async def tokens():
        yield "a"
        yield "b"

    assert briefs(await (await start(returning(tokens()))).events("go"))[2:4] == ["a", "b"]


async def test_chunks_for_an_artifact_never_opened_open_it(start):
    async def handler(ctx):
        for text in ("ab", "cd", "ef"):
            chunk = Artifact(artifact_id="poem", parts=[Part(text)])
            yield TaskArtifactUpdateEvent(artifact=chunk, append=True)

    agent = await start(handler)
    events = await agent.events("go")
    assert [event.get("append") for event in events[2:5]] == [None, True, True]
    assert (await agent.get(events[0].id)).texts == ["abcdef"]


async def test_a_message_is_a_direct_reply_with_no_task(start):
    agent = await start(returning(Message.agent("hi")))
    replies = [await agent.send("go", contextId="c1", wait=wait) for wait in (True, False)]
    replies += await agent.events("go", contextId="c1")
    assert briefs(replies) == ["message:hi"] * 3
    assert all(reply["contextId"] == "c1" and "taskId" not in reply for reply in replies)
    assert (await agent.list(contextId="c1"))["tasks"] == []


async def test_a_message_closes_a_task_that_was_shown(start):
    async def handler(ctx):
        await asyncio.sleep(0.02)
        return Message.agent("hi")

    agent = await start(handler)
    closing = (await agent.events("go"))[-1]
    assert (closing.state, closing.note) == ("completed", "hi")
    assert text_of(await agent.send("go")) == "hi"


async def test_a_handler_that_never_awaits_lets_others_run(start):
    async def handler(ctx):
        while True:
            yield "x"

    agent = await start(handler)
    task = await agent.send("go", wait=False)
    assert (await agent.cancel(task.id)).state == "canceled"


async def test_a_long_blocking_send_is_listed_however_often_it_reports(start):
    async def handler(ctx):
        while True:
            ctx.progress("busy")
            await asyncio.sleep(0.005)

    agent = await start(handler)
    sending = asyncio.create_task(agent.send("go", contextId="c1"))
    async with asyncio.timeout(5):
        while not (tasks := (await agent.list(contextId="c1"))["tasks"]):
            await asyncio.sleep(0.02)
    await agent.cancel(tasks[0].id)
    await until(sending.done)
    assert sending.result().state == "canceled"


async def test_output_and_history_have_limits(start):
    async def handler(ctx):
        while ctx.text == "flood":
            yield "x" * 100
        raise InputRequired("And?")

    agent = await start(handler, limits=Limits(max_output_bytes=250, max_history_bytes=2000))
    events = await agent.events("flood")
    assert streamed_text(events) == "x" * 200 and "max_output_bytes" in events[-1].note
    task = await agent.send("one")
    assert "max_history_bytes" in (await refusal(agent.send("x" * 2000, taskId=task.id))).message
    assert await agent.get(task.id) == task


def test_a_plain_def_or_a_wrong_signature_is_refused_at_start():
    def blocking(ctx):
        return "hi"

    async def needs_two(greeting, ctx):
        return greeting

    with pytest.raises(UsageError, match="async def"):
        create_app(blocking)
    with pytest.raises(UsageError, match="one argument"):
        create_app(needs_two)
    create_app(functools.partial(needs_two, "hi"))


async def test_a_context_id_is_stable_and_belongs_to_one_caller(start):
    async def handler(ctx):
        return f"{ctx.context_id} {ctx.message.context_id} {len(await ctx.conversation())}"

    async def anyone(request):
        return Caller(request.headers.get("User", ""))

    async def seen_by(caller, context_id):
        task = await caller.send("hi", contextId=context_id)
        assert task["contextId"] == context_id
        return task.texts[0].split()

    one, two = [await start(handler, auth=anyone) for _ in range(2)]
    key, on_the_wire, earlier = await seen_by(one.with_headers(User="ann"), "default")
    assert (on_the_wire, earlier, str(UUID(key))) == ("default", "0", key)
    assert await seen_by(two.with_headers(User="ann"), "default") == [key, "default", "2"]
    others = [
        await seen_by(one.with_headers(User="ann"), "another"),
        await seen_by(one.with_headers(User="bob"), "default"),
        await seen_by(one.with_headers(User="bob"), key),
        await seen_by(one, key),
    ]
    assert len({key, *(other[0] for other in others)}) == 5


@pytest.mark.parametrize("ending", ["complete", "clear", "crash", "cancel", "cancel running"])
async def test_state_is_gone_from_the_store_once_the_task_has_ended(start, serve, ending):
    async def handler(ctx):
        if not ctx.resumed:
            ctx.state["key"] = "hunter2"
            raise InputRequired("And?")
        if ending == "clear":
            ctx.state.clear()
        if ending == "cancel running":
            await asyncio.Event().wait()
        return {"complete": "done", "clear": "done"}[ending]

    def is_stored():
        with closing(sqlite3.connect("a2a-tasks.db")) as db:
            return b"hunter2".hex().upper() in "".join(db.iterdump())

    agent = await start(handler)
    task = await agent.send("go")
    assert is_stored()
    if ending != "cancel":
        await agent.send("on", taskId=task.id, wait=ending != "cancel running")
    if ending.startswith("cancel"):
        await agent.cancel(task.id)
    assert not is_stored()


@pytest.mark.parametrize("kind", [list, tuple])
async def test_a_list_with_a_file_in_it_is_parts_and_plain_json_is_data(start, kind):
    pdf = Part(raw=b"%PDF", filename="a.pdf")

    async def handler(ctx):
        if ctx.text == "ask":
            raise InputRequired(kind(["see this", pdf]))
        return {
            "parts": kind(["see this", pdf, b"more", {"n": 1}]),
            "artifacts": kind([Artifact(parts=[Part("see this")]), Artifact(parts=[pdf])]),
            "data": kind(["a", {"n": 1}]),
        }[ctx.text]

    agent = await start(handler)
    async with A2AClient(agent.url, version=agent.dialect.version) as client:
        reply = await client.send("parts")
        assert (reply.text, reply.data()) == ("see this", {"n": 1})
        assert [part.raw for part in reply.files] == [b"%PDF", b"more"]
        for text in ("artifacts", "ask"):
            reply = await client.send(text)
            assert (reply.text, reply.files) == ("see this", [pdf])
        assert (await client.send("data")).data() == ["a", {"n": 1}]


@pytest.mark.parametrize("key", ["timeoutSeconds", "delegationDepth"])
@pytest.mark.parametrize("value", ["30", 0, -1, True, {"a": 1}, [], 10**400], ids=range(7))
@http_only
async def test_only_a_positive_number_is_a_hint(start, key, value):
    async def handler(ctx):
        await asyncio.sleep(0.005)
        return repr(ctx.metadata)

    agent = await start(handler)
    task = await agent.call("send", agent.params("go") | {"metadata": {key: value}})
    assert agent.dialect.event(task).texts == [repr({key: value})]


@http_only
async def test_half_of_an_emoji_reads_as_the_replacement_character(start):
    agent = await start(echo)
    task = await agent.send("cut \ud83d", "\ude00 \\ud83d 😀", metadata={"\ud83d": 1})
    assert task.texts == ["cut \ufffd\n\ufffd \\ud83d 😀"]
    assert task["history"][0]["metadata"] == {"\ufffd": 1}


async def test_a_webhook_gets_the_marks_of_joined_chunks(serve):
    async def handler(ctx):
        for text in "abc":
            marks = {"last_chunk": True, "metadata": {"tokens": 3}} if text == "c" else {}
            artifact = Artifact(artifact_id="poem", parts=[Part(text)])
            yield TaskArtifactUpdateEvent(artifact=artifact, append=True, **marks)

    heard = asyncio.Queue()
    receiver, app = PushReceiver(heard.put, token="t"), web.Application()
    app.router.add_post("/", receiver.handle)
    async with A2AClient(await serve(handler, push=PushNotifications(["127.0.0.1"]))) as client:
        await client.send("go", push=receiver.config(await serve(app)))
    chunks = []
    while not "".join(chunk.artifact.text for chunk in chunks).endswith("c"):
        event = await asyncio.wait_for(heard.get(), 10)
        chunks += [event] * isinstance(event, TaskArtifactUpdateEvent)
    assert (chunks[-1].last_chunk, chunks[-1].metadata) == (True, {"tokens": 3})


async def test_progress_leaves_before_work_that_blocks_the_loop(serve):
    seen = threading.Event()

    async def handler(ctx):
        await asyncio.sleep(0.05)
        yield "One, "
        await asyncio.sleep(0)
        ctx.progress("Counting")
        yield "two, "
        for _ in range(3):
            await asyncio.sleep(0)
        yield "three" if seen.wait(5) else "too late"

    async def read(url):
        async with A2AClient(url) as client:
            stream = client.stream("go")
            async for event in stream:
                if event.progress:
                    seen.set()
        return stream.text

    assert await asyncio.to_thread(asyncio.run, read(await serve(handler))) == "One, two, three"
