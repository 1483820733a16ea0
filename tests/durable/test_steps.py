"""Steps, with a handler that is stopped and run again after each of them."""

import asyncio
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import AsyncIterator
from datetime import UTC, datetime

import msgspec
import pytest

from a2a_aio import (
    A2AClient,
    Artifact,
    InputRequired,
    Limits,
    Message,
    Part,
    RemoteTaskError,
    StepError,
    Task,
    TaskArtifactUpdateEvent,
    TaskFailed,
    TaskRejected,
    UsageError,
    durable,
)
from a2a_aio.testing import Tokens, connect, serve
from tests.durable.conftest import shown_by


class Plan(msgspec.Struct):
    urls: list[str]


@dataclasses.dataclass
class Page:
    text: str
    fetched: datetime


@pytest.mark.parametrize("crash_after", [False, True, ["read b"]])
async def test_each_step_runs_once_however_often_the_handler_does(any_url, crash_after):
    calls = Counter()

    async def plan(topic) -> Plan:
        calls["plan"] += 1
        return Plan(["a", "b", "c"])

    async def read(url, *, suffix) -> Page:
        calls[url] += 1
        return Page(url + suffix, datetime.now(UTC))

    async def write(pages):
        calls["write"] += 1
        for page in pages:
            yield page.text

    @durable
    async def research(ctx):
        calls["handler"] += 1
        yield "Found: "
        urls = (await ctx.step("plan", plan, ctx.text)).urls
        ctx.progress("Reading")
        pages = await asyncio.gather(*(ctx.step(f"read {u}", read, u, suffix="!") for u in urls))
        assert all(page.fetched.tzinfo for page in pages)
        async for token in ctx.step("write", write, pages):
            yield token
        yield {"pages": len(pages)}

    async with connect(research, crash_after=crash_after, store=any_url) as client:
        stream = client.stream("soup")
        events = [event async for event in stream]
        stored = await client.get_task(stream.task.id)
    assert "".join(event.text for event in events) == stored.text == "Found: a!b!c!"
    assert [event.progress for event in events if event.progress] == ["Reading"]
    assert [part.data for it in stored.artifacts for part in it.parts] == [None, {"pages": 3}]
    runs = calls.pop("handler")
    assert set(calls.values()) == {1}
    assert runs == (4 if crash_after is True else 2 if crash_after else 1)
    assert (stored.metadata or {}).get("attempt", 1) == runs


async def outcomes_of(step, **options):
    """What the step gives or raises, the first time and in a rerun."""
    seen = []

    @durable
    async def handler(ctx):
        try:
            given = ctx.step("it", step)
            seen.append([it async for it in given] if hasattr(given, "__aiter__") else await given)
        except Exception as error:
            seen.append(error)
        await ctx.step("next", int)

    async with connect(handler, crash_after="next", **options) as client:
        await client.send("go")
    return seen


class Reader:
    async def __call__(self) -> Plan:
        return {"urls": ["a"]}

    async def method(self) -> "tuple[int, bytes]":  # noqa: UP037
        return [1, b"x"]


async def unannotated():
    return Plan(["a"]), {1}


async def pages() -> AsyncIterator[Plan]:
    yield {"urls": []}


async def answer() -> Task | Message:
    return Message.agent(Part(data=msgspec.Raw(b"null")), message_id="m")


@functools.wraps(Reader().method)
def decorated():
    return Reader().method()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (Reader(), Plan(["a"])),
        (Reader().method, (1, b"x")),
        (decorated, (1, b"x")),
        (functools.partial(unannotated), [{"urls": ["a"]}, [1]]),
        (lambda: asyncio.sleep(0, 7), 7),
        (dict, {}),
        (pages, [Plan([])]),
        (answer, Message.agent(Part(data=msgspec.Raw(b"null")), message_id="m")),
    ],
)
async def test_a_result_is_read_back_by_its_annotation_both_times(step, expected):
    assert await outcomes_of(step) == [expected, expected]


async def test_a_step_that_raises_does_so_both_times_and_runs_once():
    calls = itertools.count()

    async def fail():
        raise KeyError(next(calls))

    async def fail_partway():
        yield "a"
        raise KeyError(0)

    for step in (fail, fail_partway):
        first, again = await outcomes_of(step)
        assert (type(first), type(again), first.step) == (StepError, StepError, "it")
        assert str(first) == str(again) == "the step 'it' failed: KeyError: 0"
        assert (type(first.__cause__), again.__cause__) == (KeyError, None)


async def test_an_ending_passes_through_both_times():
    calls = []

    async def refuse():
        calls.append(1)
        raise TaskRejected("No", {"why": 1})

    async def refuse_partway():
        yield "a"
        await refuse()

    for step in (refuse, refuse_partway):
        calls.clear()
        for error in await outcomes_of(step):
            assert (type(error), error.message.text) == (TaskRejected, "No")
            assert (error.message.data(), calls) == ({"why": 1}, [1])


async def returns_an_object():
    return object()


async def breaks_its_word() -> int:
    return "seven"


@pytest.mark.parametrize("step", [returns_an_object, breaks_its_word, lambda: pages()])
async def test_a_result_that_cannot_be_stored_names_its_step(step, caplog):
    for error in await outcomes_of(step):
        assert str(error).startswith("the step 'it' failed: its result cannot be stored: ")

    @durable
    async def handler(ctx):
        await ctx.step("soup", step)

    async with connect(handler) as client:
        with pytest.raises(RemoteTaskError, match="in the step 'soup'"):
            await client.send("go")
    assert "cannot be stored" in caplog.text


async def test_an_annotation_that_cannot_be_read_is_refused_before_the_step_runs():
    async def step() -> "Absent":  # noqa: F821, UP037
        raise AssertionError

    assert all("returns Absent" in str(error) for error in await outcomes_of(step))


async def twice(ctx):
    await ctx.step("a", int)
    await ctx.sleep("a", 0)


MISUSES = {
    "used twice": twice,
    "must be a string": lambda ctx: ctx.step("", int),
    "needs a function": lambda ctx: ctx.step("a", 3),
    "number of seconds": lambda ctx: ctx.sleep("a", "soon"),
    "inside the step 'a'": lambda ctx: ctx.step("a", ctx.sleep, "b", 1),
}


@pytest.mark.parametrize("words", MISUSES)
async def test_misuse_says_what_is_wrong(words):
    @durable
    async def handler(ctx):
        with pytest.raises((UsageError, StepError), match=words):
            await MISUSES[words](ctx)
        return "refused"

    async with connect(handler) as client:
        assert (await client.send("go")).text == "refused"


async def test_a_plain_handler_has_no_steps():
    async def handler(ctx):
        for call in (ctx.ask("a", "b"), ctx.wait("a"), ctx.sleep("a", 1)):
            with pytest.raises(UsageError, match="@durable"):
                await call
        with pytest.raises(UsageError, match="@durable"):
            ctx.step("a", int)
        return "refused"

    async with connect(handler) as client:
        assert (await client.send("go")).text == "refused"


class Cook:
    async def plain(self, ctx):
        return await ctx.step("a", str, "soup")

    @durable
    async def __call__(self, ctx):
        return await self.plain(ctx)


@pytest.mark.parametrize("handler", [Cook(), durable(Cook().plain), functools.partial(Cook())])
async def test_any_kind_of_handler_may_be_durable(handler):
    async def load(ctx):
        return 1

    async with connect(handler, crash_after=True, context_loaders={"a": load}) as client:
        assert (await client.send("go")).text == "soup"


@pytest.mark.parametrize("limit", [{"max_steps": 5}, {"max_step_bytes": 5000}])
@pytest.mark.parametrize("streams", [False, True])
async def test_steps_have_named_limits(limit, streams):
    async def tokens():
        for _ in range(10):
            yield "x" * 100

    @durable
    async def endless(ctx):
        for number in itertools.count():
            if streams:
                assert [it async for it in ctx.step(f"step {number}", tokens)]
            else:
                await ctx.step(f"step {number}", str, "x" * 1000)

    async with connect(endless, limits=Limits(**limit)) as client:
        with pytest.raises(RemoteTaskError, match=next(iter(limit))):
            await client.send("go")


async def test_a_stream_that_the_handler_leaves_is_not_run_again():
    calls = itertools.count()

    async def endless():
        run = next(calls)
        while True:
            yield f"run {run} "

    @durable
    async def handler(ctx):
        async for token in ctx.step("tokens", endless):
            yield token
            break
        await ctx.step("next", asyncio.sleep, 0.01)

    async with connect(handler, crash_after="next") as client:
        assert await shown_by(client.stream("go")) == ("run 0 ", 0)


def replacing(text):
    return TaskArtifactUpdateEvent(artifact=Artifact(artifact_id="note", parts=[Part(text)]))


@pytest.mark.parametrize(
    ("first", "again", "rewrites"),
    [
        (["a", "bc"], ["ab", "c"], 0),
        (["a"], ["a", "b"], 0),
        (["a", "b"], ["a", "x", "y"], 1),
        (["a", "b"], ["a"], 1),
        (["a"], [], 1),
        ([{"n": 1}, b"file"], [{"n": 1}, b"file", {"n": 2}], 0),
        ([{"n": 1}, {"n": 2}], [{"n": 1}, {"n": 3}], 0),
        ([replacing("one"), replacing("two")], [replacing("one"), replacing("two")], 1),
        ([replacing("one")], [replacing("two")], 1),
    ],
)
async def test_a_reruns_output_is_held_against_what_is_stored(any_url, first, again, rewrites):
    outputs = [again, first]

    @durable
    async def handler(ctx):
        for item in outputs.pop():
            yield item
        await ctx.step("a", int)

    async def plain(ctx):
        for item in again:
            yield item

    def content(task):
        return [
            (it.text, it.raw, it.data) for a in task.artifacts for it in a.parts if it.text != ""
        ]

    async with connect(handler, crash_after=True, store=any_url) as client, connect(plain) as other:
        stream, expected = client.stream("go"), await other.send("go")
        assert await shown_by(stream) == (expected.text, rewrites)
        assert content(await client.get_task(stream.task.id)) == content(expected)
        assert content(stream.task) == content(expected)


async def test_a_rerun_has_the_same_context():
    seen, tokens = [], Tokens()

    @durable
    async def handler(ctx):
        ctx.state["runs"] = ctx.state.get("runs", 0) + 1
        facts = (ctx.caller, ctx.tenant, ctx.extensions, ctx.metadata, ctx.context_id, ctx.message)
        history = ctx.history
        await ctx.step("degrade", ctx.degrade, "tired")
        await ctx.ask("more", "More?")
        seen.append((*facts, ctx.resumed, dict(ctx.state), history, ctx.history))
        await ctx.step("last", int)

    options = {"auth": tokens.validator, "extensions": ["urn:a"], "store": "sqlite:///tasks.db"}
    async with serve(handler, crash_after=True, **options) as url:
        token = tokens.mint("ann", scopes=["cook"])
        async with A2AClient(url, auth_token=token, tenant="t", extensions=["urn:a"]) as client:
            asked = await client.send("Soup", metadata={"n": 1})
            for name in ("tasks.db", "tasks.db-wal"):
                stored = await asyncio.create_subprocess_exec("grep", "-qaF", token[-20:], name)
                assert await stored.wait() == 1
            done = await client.send("No", task_id=asked.id, metadata={"n": 2})
    [first, again] = seen
    assert first == again
    caller, *facts, _, message, resumed, state, before, after = first
    assert (caller.subject, caller.scopes, caller.claims["aud"]) == ("ann", {"cook"}, "test")
    assert (*facts, message.text, resumed) == ("t", {"urn:a"}, {"n": 1}, "Soup", False)
    assert (state, len(before), len(after)) == ({"runs": 1}, 1, 3)
    assert done.metadata["degradationReason"] == "tired"


async def test_raising_a_question_ends_the_call_and_its_steps(any_url):
    calls = itertools.count()

    @durable
    async def handler(ctx):
        number = await ctx.step("count", lambda: next(calls))
        if not ctx.resumed:
            ctx.state["first"] = number
            raise InputRequired("And?")
        raise TaskFailed(f"{ctx.text} {ctx.state['first']} {number}")

    async with connect(handler, crash_after=True, store=any_url) as client:
        with pytest.raises(RemoteTaskError, match="Then 0 1"):
            await client.send("Then", task_id=(await client.send("First")).id)
