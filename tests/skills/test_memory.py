"""`ctx.remember` and `ctx.recall`."""

import asyncio
import gc

import pytest
from pydantic import BaseModel

from a2a_aio import InputRequired, Limits, Message, RemoteTaskError, TaskFailed, durable
from a2a_aio.testing import Tokens, connect
from tests.durable.conftest import any_url  # noqa: F401


async def diary(ctx):
    earlier = await ctx.recall()
    ctx.remember(ctx.text)
    match ctx.text:
        case "ask":
            raise InputRequired("?")
        case "fail":
            raise TaskFailed("No.")
        case "direct":
            return Message.agent("ok")
    return earlier


async def test_every_turn_adds_to_it_in_order_and_no_caller_sees_it(any_url):  # noqa: F811
    async def secretive(ctx):
        ctx.remember({"private": "s3cret"}) if ctx.text == "first" else None
        return await diary(ctx) if ctx.text != "first" else "ok"

    async with connect(secretive, store=any_url) as client:
        first = await client.send("first")
        ids = {"context_id": first.context_id}
        asked = await client.send("ask", **ids)
        assert isinstance(await client.send("direct", **ids), Message)
        with pytest.raises(RemoteTaskError):
            await client.send("fail", **ids)
        assert "s3cret" not in repr([first, await client.get_task(first.id)])
        await client.send("answer", task_id=asked.id)
        recalled = (await client.send("last", **ids)).data()
        assert recalled == [{"private": "s3cret"}, "ask", "direct", "fail", "answer"]
        assert (await client.send("elsewhere")).data() == []


async def test_turns_at_once_on_two_processes_lose_nothing(durable_url):
    async with connect(diary, store=durable_url) as one, connect(diary, store=durable_url) as two:
        texts = [str(number) for number in range(250)]
        sends = ((one, two)[int(text) % 2].send(text, context_id="shared") for text in texts)
        await asyncio.gather(*sends)
        assert sorted((await one.send("all", context_id="shared")).data()) == sorted(texts)


async def test_it_is_each_callers_own():
    tokens = Tokens()
    async with connect(diary, auth=tokens.validator) as client:
        recalled = [
            (await client.send(name, context_id="default", auth_token=tokens.mint(name))).data()
            for name in ("ann", "bob", "ann")
        ]
    assert recalled == [[], [], ["ann"]]


async def test_it_is_deleted_with_its_tasks(any_url):  # noqa: F811
    async with connect(diary, store=any_url, retention=0.5) as client:
        await client.send("old", context_id="ours")
        assert await client.list_tasks(context_id="ours")
        async with asyncio.timeout(10):
            while await client.list_tasks(context_id="ours"):
                await asyncio.sleep(0.05)
        assert (await client.send("new", context_id="ours")).data() == []


class Call(BaseModel):
    tool: str


async def test_it_is_read_by_a_type_and_from_the_end():
    async def handler(ctx):
        if ctx.text == "ask":
            raise InputRequired("?")
        ctx.remember(Call(tool=ctx.text))
        return [[it.tool for it in await ctx.recall(Call, last=last)] for last in (0, 1, 3, 99)]

    async with connect(handler) as client:
        paused = await client.send("ask", context_id="ours")
        for text in "abcde":
            await client.send(text, context_id="ours")
        for _ in range(5):
            await client.send("ask", context_id="ours")
        await client.send("f", task_id=paused.id)
        recalled = (await client.send("g", context_id="ours")).data()
    assert recalled == [[], ["g"], list("efg"), list("abcdefg")]


async def test_a_durable_handler_remembers_once_and_recalls_the_same_in_every_run():
    seen = []

    @durable
    async def handler(ctx):
        if ctx.text == "recall":
            return await ctx.recall()
        seen.append(await ctx.recall())
        for name in "abc":
            ctx.remember(await ctx.step(name, str, name))
            if name != "c":
                await ctx.ask(f"after {name}", "?")
        return None

    async with connect(handler, crash_after=True) as client:
        conversation = client.conversation("ours")
        await conversation.send("go")
        assert (await client.send("recall", context_id="ours")).data() == ["a"]
        await conversation.send("yes")
        await conversation.send("yes")
        assert (await conversation.send("recall")).data() == ["a", "b", "c"]
    assert seen == [[]] * 6


async def test_it_has_a_named_limit_and_the_latest_can_still_be_read():
    async def handler(ctx):
        earlier = await ctx.recall(last=1 if ctx.text == "latest" else None)
        ctx.remember("x" * 400)
        return len(earlier)

    async with connect(handler, limits=Limits(max_memory_bytes=1000)) as client:
        conversation = client.conversation()
        assert [(await conversation.send("all")).data() for _ in range(2)] == [0, 1]
        for _ in range(2):
            with pytest.raises(RemoteTaskError, match=r"1000 bytes \(max_memory_bytes\)"):
                await conversation.send("all")
            assert (await conversation.send("latest")).data() == 1


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda ctx: asyncio.sleep(0, ctx.remember(gc)), "only what has a JSON form"),
        (lambda ctx: ctx.step("a", ctx.remember, 1), "inside the step 'a'"),
        (lambda ctx: ctx.recall(last=-1), "must be a count"),
        (lambda ctx: ctx.remember("text") or ctx.recall(Call), "was remembered is not"),
    ],
)
async def test_misuse_says_what_is_wrong(use, words, caplog):
    @durable
    async def handler(ctx):
        await use(ctx)

    async with connect(handler) as client:
        with pytest.raises(RemoteTaskError):
            await client.send("go")
    assert words in caplog.text


async def test_a_durable_handler_sees_memory_as_it_was_when_it_began():
    @durable
    async def handler(ctx):
        if ctx.text != "go":
            return await diary(ctx)
        if not await ctx.recall():
            ctx.remember("prompt")
        await ctx.ask("ok", "?")
        ctx.remember("result")
        return await ctx.step("fresh", ctx.recall)

    async with connect(handler) as client:
        asked = await client.send("go", context_id="ours")
        await client.send("other", context_id="ours")
        assert "other" in (await client.send("yes", task_id=asked.id)).data()
        assert (await client.send("last", context_id="ours")).data() == [
            "prompt",
            "other",
            "result",
        ]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_task_that_is_put_aside_keeps_what_it_has_remembered(is_cancelled):
    @durable
    async def handler(ctx):
        if ctx.text != "go":
            return await diary(ctx)
        ctx.remember("same")
        await ctx.sleep("nap", 3600 if is_cancelled else 1.1)
        return ctx.remember("same")

    async with connect(handler) as client:
        task = await client.send("go", context_id="ours", blocking=not is_cancelled)
        if is_cancelled:
            await asyncio.sleep(0.2)
            await client.cancel_task(task.id)
        recalled = (await client.send("last", context_id="ours")).data()
    assert recalled == ["same"] * (1 if is_cancelled else 2)


async def test_the_limit_holds_for_the_latest_too():
    async def handler(ctx):
        ctx.remember("x" * 400)
        return len(await ctx.recall(last=int(ctx.text)))

    async with connect(handler, limits=Limits(max_memory_bytes=1000)) as client:
        conversation = client.conversation()
        assert [(await conversation.send("2")).data() for _ in range(3)] == [1, 2, 2]
        with pytest.raises(RemoteTaskError, match="max_memory_bytes"):
            await conversation.send("3")
