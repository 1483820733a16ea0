import asyncio
import random

import pytest
from aiohttp import web

from a2a_aio import DeadlineError, RemoteTaskError, TransportError
from a2a_aio.protocol.errors import InvalidAgentResponseError, TaskNotFoundError
from tests.client.scripted import CUT, HALF, HANG, chunk, http_only, message, status, task

WORKING, DONE = task("working"), status("completed")
FINISHED = {"code": -32004, "message": "the task is over"}


async def texts(stream):
    pieces = [event.text async for event in stream if event.text]
    assert "".join(pieces) == stream.text
    return pieces


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([chunk("ab"), chunk("cd"), chunk("ef"), DONE], ["ab", "cd", "ef"]),
        ([chunk("a", last=True), chunk("b", "b"), chunk("c", "b"), DONE], ["a", "\nb", "c"]),
        ([chunk("a"), chunk("x", "b"), chunk("b"), chunk("y", "b"), DONE], ["a", "b", "\nxy"]),
        ([chunk("a"), chunk("ab", append=False), chunk("ab", append=False), DONE], ["a", "b"]),
        ([chunk(""), chunk("x", "b"), status("completed", "Done.")], ["x"]),
        ([status("working", "Chopping"), status("completed", "Done.")], ["Done."]),
        ([chunk("a"), status("input-required", "More?")], ["a"]),
        ([chunk("a"), task("completed", a="ab", b="c")], ["a", "b\nc"]),
        ([chunk("a"), task("completed", "Done.")], ["a"]),
        ([message("Chopping"), chunk("a"), DONE, HANG], ["a"]),
    ],
)
async def test_the_pieces_add_up_to_the_tasks_text(peer, client, events, expected):
    peer.on("message/stream", [WORKING, *events])
    assert await texts(client.stream("hello")) == expected


async def test_a_rewritten_artifact_starts_a_new_line(peer, client):
    peer.on("message/stream", [WORKING, chunk("draft"), chunk("final", append=False), DONE])
    stream = client.stream("hello")
    shown = [(event.text, event.rewrites) async for event in stream if event.text]
    assert shown == [("draft", False), ("\nfinal", True)]
    assert stream.text == "final"


async def test_progress_is_apart_from_text_and_beats_are_hidden(peer, client):
    beat = status("working", "Still here", metadata={"heartbeat": True})
    done = status("completed", "Soup")
    peer.on("message/stream", [task("submitted"), status("working", "Chopping"), beat, done])
    stream = client.stream("hello")
    seen = [(event.state.label, event.progress, event.text) async for event in stream]
    assert seen == [("submitted", "", ""), ("working", "Chopping", ""), ("completed", "", "Soup")]
    assert stream.task.metadata is None


@http_only
async def test_whatever_sse_allows(peer, client):
    big, accent = "x" * 2**21, peer.frame(chunk("é"))
    split = accent.index("é".encode()) + 1
    peer.on(
        "message/stream",
        [
            b"\xef\xbb\xbf: hello\r\n\r\nretry: 5\nid: 1\nevent: message\n" + peer.frame(WORKING),
            b"event: ping\ndata: 12:00\n\nevent: ping\ndata: {}\n\ndata:\n\n",
            chunk(big),
            accent[:split],
            accent[split:],
            b"data:" + peer.body(chunk("!")).replace(b", ", b",\rdata: ") + b"\r\r",
            b"data: [DONE]\n\n",
            peer.frame(DONE).rstrip(),
        ],
    )
    assert await texts(client.stream("hello")) == [big, "é", "!"]


def snapshot(state, say=None, **fields):
    return {"kind": "task", "id": "t1", "status": {"state": state, "message": say}, **fields}


async def test_a_stream_of_whole_snapshots(peer, client):
    start = [snapshot("submitted"), snapshot("working", "Processing... (30s elapsed)")]
    end = snapshot("completed", "Done", artifacts=[{"parts": [{"text": "soup"}]}])
    failure = snapshot("failed", error={"message": "no gas"})
    peer.on("message/stream", [*start, end], [*start, failure])
    seen = [(event.text, event.progress) async for event in client.stream("hello")]
    assert seen == [("", ""), ("soup", "")]
    with pytest.raises(RemoteTaskError, match="no gas"):
        async for event in client.stream("hello"):
            assert not event.text


@http_only
async def test_events_before_an_error_are_delivered(peer, client):
    gone = {"code": -32001, "message": "gone"}
    peer.on("message/stream", [peer.frame(WORKING) + peer.frame(chunk("a")) + peer.frame(gone)])
    stream = client.stream("hello")
    with pytest.raises(TaskNotFoundError):
        await texts(stream)
    assert stream.text == "a"


@pytest.mark.parametrize("ending", [[], [CUT], [HALF]], ids=range(3))
@pytest.mark.parametrize(
    "resumed",
    [
        [task("working", a="abcd"), chunk("ef"), DONE],
        [chunk("ef"), DONE],
        [task("working", a="a"), chunk("bcdef"), DONE],
        task("completed", a="abcdef"),
        [FINISHED],
        FINISHED,
        [],
    ],
    ids=["snapshot", "no snapshot", "stale", "json", "refused in sse", "refused", "empty"],
)
async def test_a_cut_stream_heals(peer, client, ending, resumed):
    peer.on("message/stream", [WORKING, chunk("ab"), *ending])
    peer.on("tasks/resubscribe", resumed, FINISHED)
    peer.on("tasks/get", task("completed", a="abcdef"))
    assert "".join(await texts(client.stream("hello"))) == "abcdef"
    assert peer.methods.count("message/stream") == 1


@pytest.mark.parametrize("seed", range(5))
async def test_any_number_of_cuts_lose_and_repeat_nothing(peer, client, seed):
    rng = random.Random(seed)
    words = [f"{number} " for number in range(60)]
    connections, at = [], 0
    while at < len(words):
        live = words[at : at + rng.randrange(4)]
        connections.append([task("working", a="".join(words[:at])), *map(chunk, live)])
        at += len(live) + rng.randrange(4)
    peer.on("message/stream", connections[0])
    peer.on("tasks/resubscribe", *connections[1:], FINISHED)
    peer.on("tasks/get", task("completed", a="".join(words)))
    assert "".join(await texts(client.stream("hello"))) == "".join(words)


@pytest.mark.parametrize("whole", ["abcdef", "abcdcdef"], ids=["sent twice", "said twice"])
async def test_a_chunk_that_may_be_in_the_snapshot_is_settled_by_a_newer_one(peer, client, whole):
    doubtful = [task("working", a="abcd"), chunk("cd"), chunk("ef"), DONE]
    peer.on("message/stream", [WORKING, chunk("ab")])
    peer.on("tasks/resubscribe", doubtful, [task("working", a=whole[:-2]), chunk("ef"), DONE])
    peer.on("tasks/get", task("completed", a=whole))
    assert "".join(await texts(client.stream("hello"))) == whole


async def test_a_resumed_stream_stands_if_the_task_is_gone_by_its_end(peer, client):
    peer.on("message/stream", [WORKING, chunk("ab")])
    peer.on("tasks/resubscribe", [task("working", a="abc"), chunk("d"), DONE])
    peer.on("tasks/get", {"code": -32001, "message": "gone"})
    assert await texts(client.stream("hello")) == ["ab", "c", "d"]


def unavailable():
    return web.Response(status=503)


@pytest.mark.parametrize(
    ("resumed", "error", "words"),
    [
        ([task("working", a="xy")], InvalidAgentResponseError, "contradicts"),
        ([task("completed", a="a")], InvalidAgentResponseError, "contradicts"),
        ([task("working", a="abc"), chunk("x"), DONE], InvalidAgentResponseError, "contradicts"),
        ([task("completed", b="abcd")], InvalidAgentResponseError, "contradicts"),
        ([WORKING | {"id": "t2"}], InvalidAgentResponseError, "t2"),
        ([task("failed", "crashed", a="a")], RemoteTaskError, "crashed"),
        (unavailable, TransportError, "t1 was cut and did not resume.*503"),
        (lambda: web.Response(status=401), TransportError, "401"),
    ],
)
async def test_a_stream_that_cannot_heal_raises(peer, client, resumed, error, words):
    peer.on("message/stream", [WORKING, chunk("ab")])
    peer.on("tasks/resubscribe", resumed)
    peer.on("tasks/get", task("completed", a="abcd"))
    stream = client.stream("hello")
    with pytest.raises(error, match=words):
        await texts(stream)
    assert stream.text.startswith("ab")


@pytest.mark.parametrize(
    "resumed",
    [[WORKING], [task("working", a="abcd"), chunk("cd"), DONE]],
    ids=["always behind", "always repeating"],
)
async def test_the_stored_task_settles_what_subscriptions_do_not(peer, client, resumed):
    peer.on("message/stream", [WORKING, chunk("ab")])
    peer.on("tasks/resubscribe", resumed)
    peer.on("tasks/get", task("completed", a="abcd"))
    assert await texts(client.stream("hello")) == ["ab", "cd"]


async def test_a_gap_that_the_stored_task_never_fills_is_an_error(peer, client):
    peer.on("message/stream", [WORKING, chunk("ab")])
    peer.on("tasks/resubscribe", [chunk("ef"), DONE])
    peer.on("tasks/get", task("working", a="ab"))
    with pytest.raises(TransportError, match="not stored as its stream ended"):
        await texts(client.stream("hello"))


async def test_healing_rides_out_a_restart_and_stops_at_a_pause(peer, client):
    peer.on("message/stream", [WORKING, CUT])
    peer.on("tasks/resubscribe", unavailable, unavailable, [task("input-required", "Salt?"), HANG])
    assert await texts(client.stream("hello")) == ["Salt?"]


@pytest.mark.parametrize("events", [[], [CUT]], ids=["empty", "cut"])
async def test_a_message_that_may_have_arrived_is_not_sent_again(peer, client, events):
    peer.on("message/stream", events)
    with pytest.raises(TransportError):
        await texts(client.stream("hello"))
    assert peer.methods == ["message/stream"]


PAUSED = task("input-required", "How many?", old="earlier")


@pytest.mark.parametrize("saw_the_pause", [False, True])
@pytest.mark.parametrize("opening", [[PAUSED], [task("working", old="earlier")], []])
@pytest.mark.parametrize("cut", [False, True])
async def test_a_follow_up_yields_only_its_own_turn(peer, client, saw_the_pause, opening, cut):
    if saw_the_pause:
        peer.on("message/send", PAUSED)
        await client.send("hello")
    peer.on("message/stream", [*opening, chunk("so"), *([] if cut else [chunk("up"), DONE])])
    peer.on("tasks/get", task("completed", old="earlier", a="soup"))
    assert await texts(client.stream("Four", task_id="t1")) == ["so", "up"]


async def test_a_follow_up_cut_while_still_paused_waits_for_its_turn(peer, client):
    peer.on("message/stream", [PAUSED, CUT])
    peer.on("tasks/resubscribe", [PAUSED, status("working"), status("input-required", "Salt?")])
    peer.on("tasks/get", PAUSED, task("input-required", "Salt?", old="earlier"))
    assert await texts(client.stream("Four", task_id="t1")) == ["Salt?"]


async def test_a_subscription_to_a_pause_follows_the_next_turn_if_the_server_does(peer, client):
    peer.on("tasks/resubscribe", [PAUSED, status("working"), chunk("soup"), DONE], [PAUSED])
    assert await texts(client.subscribe("t1")) == ["soup"]
    assert await texts(client.subscribe("t1")) == ["earlier"]


@pytest.mark.parametrize("way", ["break", "with", "cancel"])
async def test_an_abandoned_stream_hangs_up_and_can_be_taken_up_again(peer, client, way):
    peer.on("message/stream", [task("working", a="so"), HANG])
    stream = client.stream("hello")
    if way == "break":
        async for _ in stream:
            break
    elif way == "with":
        async with stream:
            await anext(stream)
    else:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(texts(stream), 0.2)
    await asyncio.wait_for(peer.hung_up.wait(), 2)
    peer.on("tasks/get", task("completed", a="soup"))
    assert [event.text async for event in stream] == ["up", ""]


TRICKY = ["a", "a", "bb", "", '"', "\\", '"}],"text":"', "é\u2028", "line\nbreak", "\U0001f372"]
SHAPES = ["", "other artifact", "decoy", "fixed decoy", "metadata", "two parts", "named"]


def varied_chunk(text, shape):
    event = chunk(text, name="b" if shape == "other artifact" else "a")
    artifact = event["artifact"]
    if shape == "decoy":
        # The first `text` in the JSON is then not the chunk's.
        event = {"note": {"text": text[::-1] + "!"}, **event}
    elif shape == "fixed decoy":
        event = {"note": {"text": "fixed"}, **event}
    elif shape == "metadata":
        event["metadata"] = {"text": "fixed"}
    elif shape == "two parts":
        artifact["parts"] += [{"kind": "text", "text": "+"}]
    elif shape == "named":
        artifact["name"] = "text"
    return event


def paced(frames, dice):
    """Mostly a frame to a write, with either line end; some are split, or follow a comment."""
    line_end = dice.choice([b"\n", b"\r\n"])
    for frame in frames:
        data = (b": beat\n\n" * (dice.random() < 0.1) + frame).replace(b"\n", line_end)
        at = dice.choice([0] * 8 + [dice.randrange(len(data)), len(data) - 1])
        yield from filter(None, (data[:at], data[at:]))


@pytest.mark.parametrize(
    "pace", [paced, lambda frames, _: [b"".join(frames)]], ids=["paced", "burst"]
)
@pytest.mark.parametrize("seed", range(8))
@http_only
async def test_each_chunk_of_a_run_reads_as_it_was_sent(peer, client, seed, pace):
    dice, sent = random.Random(seed), []
    for _ in range(12):
        shape = dice.choice(SHAPES)
        sent += [varied_chunk(dice.choice(TRICKY), shape) for _ in range(dice.randint(1, 8))]
        sent += [status("working", "Stirring")] * dice.randint(0, 1)
    peer.on("message/stream", [WORKING, *pace(map(peer.frame, sent), dice), DONE])
    stream = client.stream("hello")
    events = [event async for event in stream]

    assert "".join(event.text for event in events) == stream.text
    whole = {}
    for json, event in zip(sent, events[1:-1], strict=True):
        if artifact := json.get("artifact"):
            read, pieces = event.event.artifact, [part["text"] for part in artifact["parts"]]
            assert [part.text for part in read.parts] == pieces
            assert (read.artifact_id, read.name) == (artifact["artifactId"], artifact.get("name"))
            assert event.event.metadata == json.get("metadata")
            whole[read.artifact_id] = whole.get(read.artifact_id, "") + "".join(pieces)
    assert {artifact.artifact_id: artifact.text for artifact in stream.task.artifacts} == whole


async def test_a_run_shows_each_chunks_own_text_in_its_repr(peer, client):
    peer.on("message/stream", [WORKING, chunk("one"), chunk("two"), chunk("three"), DONE])
    shown = [repr(event) async for event in client.stream("hello")][3]
    assert shown.count("'three'") == 2
    assert "two" not in shown


@pytest.mark.parametrize("text", [b"7", b'"\xff"', b'"a" "b"'])
@http_only
async def test_a_run_is_no_way_round_validation(peer, client, text):
    broken = peer.frame(chunk("c")).replace(b'"c"', text)
    peer.on("message/stream", [WORKING, chunk("a"), chunk("b"), broken, DONE])
    seen = []
    with pytest.raises(InvalidAgentResponseError, match="cannot be read"):
        async for event in client.stream("hello"):
            seen.append(event.text)
    assert seen == ["", "a", "b"]


async def test_a_run_after_a_gap_waits_for_the_stored_task(peer, client):
    peer.on("message/stream", [WORKING, chunk("a"), CUT])
    peer.on("tasks/resubscribe", [chunk("c"), chunk("d"), chunk("e"), DONE])
    peer.on("tasks/get", task("completed", a="abcde"))
    assert await texts(client.stream("hello")) == ["a", "bcde"]


@pytest.mark.parametrize(
    "ping", [b'{"message":"keep-alive"}', b'{"status":"ok"}', b'{"type":"beat","task":"t1"}']
)
@http_only
async def test_a_ping_is_no_event_whatever_words_it_borrows(peer, client, ping):
    frame = b"event: ping\ndata: %b\n\n" % ping
    peer.on("message/stream", [frame, WORKING, chunk("a"), frame, DONE])
    assert await texts(client.stream("hello")) == ["a"]


@pytest.mark.parametrize(
    "broken",
    [b'{"taskId":"t1","status":{"state":7.5}}', b'{"parts":3}', b'{"artifactUpdate":{}}'],
)
@http_only
async def test_a_broken_event_with_no_envelope_is_not_skipped(peer, client, broken):
    peer.on("message/stream", [WORKING, b"data: %b\n\n" % broken, DONE])
    with pytest.raises(InvalidAgentResponseError, match="cannot be read"):
        await texts(client.stream("hello"))


async def test_each_chunk_has_metadata_of_its_own(peer, client):
    sent = [chunk(text) | {"metadata": {"cook": "Ann"}} for text in "abcd"]
    peer.on("message/stream", [WORKING, *sent, DONE])
    stream = client.stream("hello")
    assert [event.event.metadata.pop("cook") async for event in stream if event.text] == ["Ann"] * 4


async def test_a_deadline_ends_a_run_and_hangs_up(peer, client):
    peer.on("message/stream", [WORKING, *map(chunk, "abcd"), HANG])
    stream = client.stream("hello", timeout=0.5)
    with pytest.raises(DeadlineError, match=r"within 0\.5 s"):
        await texts(stream)
    assert stream.text == "abcd"
    assert peer.methods == ["message/stream"]
    await peer.hung_up.wait()
