"""Answers where other servers put them, through `stream`, `send` and the command."""

import asyncio

import pytest
from aiohttp import web

from a2a_aio import A2AClient, InputRequired, RemoteTaskError, TransportError
from tests.client.scripted import CARD, CUT, HANG, chunk, message, parts, status, task
from tests.programs import run_send

WORKING, DONE = task("working"), status("completed")
HELLO = message("hello", role="user")
PARTIAL = {"adk_partial": True}


def thought(text):
    return {"kind": "text", "text": text, "metadata": {"adk_thought": True}}


def artifact(name, *content, **fields):
    return {"artifactId": name, "parts": list(content), **fields}


def update(*arguments, append=False, last=False, **fields):
    return chunk("", append=append, last=last) | {"artifact": artifact(*arguments, **fields)}


def with_history(state, *history):
    return task(state) | {"history": list(history)}


def preview(text, append=False):
    return update("p", *parts(text), append=append, metadata=PARTIAL)


EMPTIED = update("p", {"kind": "data", "data": {}}, last=True, metadata=PARTIAL)
THINKING = artifact("a", thought("Hmm. "), *parts("Hot soup"))

# Each is a stream, and the task as it is stored afterwards.
STREAMS = {
    "in the history": ([with_history("completed", HELLO, message("Hot soup"))], None),
    "in the stored history": (
        [WORKING, status("working", "Chopping"), DONE],
        with_history("completed", HELLO, message("Chopping"), message("Hot soup")),
    ),
    "in a working update": ([WORKING, status("working", "Hot soup"), DONE], task("completed")),
    "in the last working update": (
        [WORKING, status("working", "Chopping"), status("working", "Hot soup"), DONE],
        None,
    ),
    "in pieces of working updates": (
        [WORKING, *(status("working", it) for it in ("Wait...", "H", "ot", " soup")), DONE],
        None,
    ),
    "in pieces, and then whole": (
        [WORKING, *(status("working", it) for it in ("Hot ", "soup", "Hot soup")), DONE],
        None,
    ),
    "only in the stored task": (
        [WORKING, status("working", "Chopping"), DONE],
        task("completed", a="Hot soup"),
    ),
    "in a message that ends the stream": ([WORKING, message("Hot soup")], WORKING),
    "in messages that end the stream": ([WORKING, message("Hot "), message("soup")], WORKING),
    "in pieces after a notice": (
        [WORKING, *(status("working", it) for it in ("Reading it", "Hot ", "soup")), DONE],
        None,
    ),
    "whole after a notice and pieces": (
        [WORKING, *(status("working", it) for it in ("Hm", "Hot ", "soup ", "Hot soup")), DONE],
        None,
    ),
    "in an update after a message": (
        [WORKING, message("On it"), status("working", "Hot soup"), message(""), DONE],
        with_history("completed", HELLO, message("On it")),
    ),
    "in the history after a message": (
        [WORKING, message("Hot "), CUT],
        with_history("completed", HELLO, message("Hot "), message("soup")),
    ),
    "in one message twice": ([message("Hot soup")] * 2, None),
    "in messages that each add a letter": ([message("Hot soup"[:n]) for n in range(1, 9)], None),
    "in the closing message after a preview": (
        [WORKING, preview("Hot "), EMPTIED, status("input-required", "Hot soup")],
        None,
    ),
    "in a stored preview": (
        [WORKING, preview("Hot "), CUT],
        task("completed") | {"artifacts": [preview("Hot soup")["artifact"]]},
    ),
    "previewed in a marked part": (
        [WORKING, update("p", parts("Hot")[0] | {"metadata": PARTIAL}), chunk("Hot soup"), DONE],
        None,
    ),
    "in messages within a task": ([WORKING, message("Hot "), message("soup"), DONE], None),
    "in two messages": ([message("Hot "), message("soup")], None),
    "in many messages": ([message(it) for it in ("H", "ot", " s", "oup")], None),
    "in ever longer messages": ([message("Hot"), message("Hot so"), message("Hot soup")], None),
    "in a message, and the stream stays open": ([message("Hot soup"), HANG], None),
    "after a thought": ([WORKING, chunk("") | {"artifact": THINKING}, DONE], None),
    "after chunks of thought": (
        [WORKING, *[update("a", thought("Hmm"), append=True)] * 3, chunk("Hot soup"), DONE],
        None,
    ),
    "previewed piece by piece": (
        [WORKING, preview("Hot "), preview("soup"), chunk("Hot soup"), EMPTIED, DONE],
        None,
    ),
    "previewed by appending": (
        [WORKING, preview("Hot "), preview("so", True), EMPTIED, chunk("Hot soup"), DONE],
        None,
    ),
    "previewed in its own place": (
        [WORKING, preview("Hot "), preview("soup", True), chunk("Hot soup", "p", False), DONE],
        None,
    ),
    "only previewed": ([WORKING, preview("Hot "), preview("soup"), EMPTIED, DONE], None),
    "previewed, and then cut": (
        [WORKING, preview("Hot "), CUT],
        task("completed") | {"artifacts": [EMPTIED["artifact"], artifact("a", *parts("Hot soup"))]},
    ),
}
# Each is the answer to a blocking send, and then those to its gets.
SENDS = {
    "in the history": [with_history("completed", HELLO, message("Hot soup"))] * 2,
    "stored after a notice": [
        with_history("completed", HELLO, message("On it")),
        task("completed", a="Hot soup"),
    ],
    "only in the stored task": [task("completed"), task("completed", a="Hot soup")],
    "stored a little late": [task("completed"), WORKING, task("completed", a="Hot soup")],
    "after an unknown state": [task("unknown"), task("unknown"), task("completed", a="Hot soup")],
    "in a working update": [task("submitted"), task("working", "Hot soup"), task("completed")],
    "after a thought": [task("completed") | {"artifacts": [THINKING]}],
    "beside an emptied preview": [
        task("completed") | {"artifacts": [EMPTIED["artifact"], artifact("a", *parts("Hot soup"))]}
    ],
}


def script_stream(peer, name):
    events, stored = STREAMS[name]
    peer.on("message/stream", events)
    peer.on("tasks/get", *filter(None, [stored]))


def script_send(peer, name):
    answer, *stored = SENDS[name]
    peer.pages[CARD] = peer.card(streaming=False)
    peer.on("message/send", answer)
    peer.on("tasks/get", *stored)


async def text_of(stream):
    events = [event async for event in stream]
    assert not any(event.rewrites for event in events)
    assert "".join(event.text for event in events) == stream.text
    assert (stream.task or stream.message).text == stream.text
    return stream.text


@pytest.mark.parametrize("name", STREAMS)
async def test_a_stream_has_the_answer_once(peer, client, name):
    script_stream(peer, name)
    assert await text_of(client.stream("hello")) == "Hot soup"
    assert peer.methods.count("tasks/get") <= 1 or STREAMS[name][1] is WORKING


@pytest.mark.parametrize("name", SENDS)
async def test_a_send_has_the_answer_once(peer, client, name):
    script_send(peer, name)
    assert (await client.send("hello")).text == "Hot soup"
    assert peer.methods.count("tasks/get") == len(SENDS[name]) - 1


async def test_the_command_prints_each_answer_once(new_peer):
    scripts = [(script_stream, name) for name in STREAMS] + [(script_send, it) for it in SENDS]
    at_a_time = asyncio.Semaphore(4)

    async def printed(script, name):
        script(peer := await new_peer(), name)
        async with at_a_time:
            return name, await run_send(peer.url)

    results = await asyncio.gather(*(printed(*each) for each in scripts))
    assert results == [(name, (0, "Hot soup\n")) for _, name in scripts]


async def test_a_get_finds_the_answer_in_the_history(peer, client):
    answered = with_history("completed", HELLO, message("Hot soup"))
    peer.on("tasks/get", answered, with_history("completed", message("Hm?"), HELLO))
    assert [(await client.get_task("t1")).text for _ in range(2)] == ["Hot soup", ""]


@pytest.mark.parametrize("order", [1, -1], ids=["question first", "answer first"])
async def test_an_earlier_question_is_never_the_answer(peer, client, order):
    history = [HELLO, *[message("How many?"), message("Four", role="user")][::order]]
    done = with_history("completed", *history)
    peer.on("tasks/get", task("input-required", "How many?"), done)
    peer.on("message/send", done)
    assert (await client.send("Four", task_id="t1")).text == ""


async def test_artifacts_and_the_closing_message_come_first(peer, client):
    history = {"history": [HELLO, message("Chopping")]}
    for end in (task("completed", a="soup"), task("completed", "soup")):
        peer.on("message/stream", [WORKING, status("working", "Chopping"), end | history])
        assert await text_of(client.stream("hello")) == "soup"
    assert "tasks/get" not in peer.methods


async def test_thoughts_are_progress(peer, client):
    script_stream(peer, "after a thought")
    assert [event.progress async for event in client.stream("hello")] == ["", "Hmm. ", ""]


async def test_a_preview_is_shown_as_it_comes_and_withdrawn_if_it_was_wrong(peer, client):
    peer.on("message/stream", [WORKING, preview("Hot "), preview("stew"), chunk("Hot soup"), DONE])
    stream = client.stream("hello")
    seen = [(stream.text, event.rewrites) async for event in stream if event.text]
    assert seen == [("Hot ", False), ("Hot stew", False), ("Hot soup", True)]


async def test_a_task_that_follows_a_message_has_the_answer(peer, client):
    peer.on("message/stream", [message("One moment."), WORKING, chunk("Hot soup"), DONE])
    stream = client.stream("hello")
    assert [stream.text async for event in stream if event.rewrites] == ["Hot soup"]
    assert (stream.task.text, stream.message) == ("Hot soup", None)


async def test_a_task_that_goes_on_after_a_message_ends_its_stream_is_followed(peer, client):
    peer.on("message/stream", [WORKING, chunk("Hot "), message("On it")])
    peer.on("tasks/get", *[task("working", a="Hot ")] * 3, task("completed", a="Hot soup"))
    assert await text_of(client.stream("hello")) == "Hot soup"


async def test_messages_that_come_again_after_a_cut_count_once(peer, client):
    peer.on("message/stream", [WORKING, message("H"), message("ot "), CUT])
    peer.on("tasks/resubscribe", [WORKING, *map(message, ("H", "ot ", "soup")), DONE])
    assert await text_of(client.stream("hello")) == "Hot soup"


async def test_a_task_that_is_stored_as_failed_has_no_empty_answer(peer, client):
    peer.on("message/stream", [WORKING, DONE])
    peer.on("tasks/get", task("failed", "no gas"))
    with pytest.raises(RemoteTaskError, match="no gas"):
        await text_of(client.stream("hello"))


async def test_messages_that_are_cut_short_are_no_answer(peer, client):
    peer.on("message/stream", [message("Hot "), CUT])
    with pytest.raises(TransportError, match="cut"):
        await text_of(client.stream("hello"))


async def test_an_answer_that_cannot_be_fetched_is_not_an_empty_one(peer, client):
    peer.on("message/stream", [WORKING, DONE])
    peer.on("tasks/get", lambda: web.Response(status=500))
    with pytest.raises(TransportError, match=r"could not be fetched.*500"):
        await text_of(client.stream("hello"))


async def test_a_state_that_stays_unknown_is_an_error(peer, client):
    peer.on("message/send", task("unknown"))
    peer.on("tasks/get", task("unknown"))
    with pytest.raises(TransportError, match="state of task t1 is unknown"):
        await client.send("hello")


async def test_a_client_that_never_saw_the_pause_gets_only_its_own_turn(peer, client):
    peer.pages[CARD] = peer.card(streaming=False)
    peer.on("tasks/get", task("input-required", "How many?", old="Noted."))
    peer.on("message/send", task("completed", old="Noted.", new="Soup for four"))
    assert (await client.send("Four", task_id="t1")).text == "Soup for four"
    assert await run_send(peer.url, "--task", "t1") == (0, "Soup for four\n")


@pytest.mark.parametrize("options", [{}, {"rpc_path": "/a2a"}], ids=["card", "no card"])
async def test_our_own_servers_progress_is_never_its_answer(serve, options):
    async def tidy(ctx):
        if not ctx.resumed:
            raise InputRequired("Now?")
        ctx.progress("Sweeping")

    async with A2AClient(await serve(tidy), **options) as client:
        conversation = client.conversation()
        assert await text_of(conversation.stream("Tidy up")) == "Now?"
        assert await text_of(conversation.stream("Yes")) == ""
