"""Handlers that put steps and waits under asyncio's tasks, groups, races and timeouts."""

import asyncio
import gc
from collections import Counter

import pytest

from a2a_aio import StepError, UsageError, durable
from a2a_aio.testing import Clock, connect
from tests.durable.conftest import ended, until
from tests.handlers import Held


async def answered_to_the_end(handler, **options):
    """The task, once every question has had the answer A1, A2 and so on."""
    async with connect(handler, **options) as client, asyncio.timeout(10):
        task, number = await client.send("go"), 0
        while task.state.is_paused:
            number += 1
            task = await client.send(f"A{number}", task_id=task.id)
        return await client.get_task(task.id)


def all_text(task):
    return "".join(artifact.text for artifact in task.artifacts)


async def after(seconds, result):
    await asyncio.sleep(seconds)
    return result


async def test_a_step_that_timed_out_does_so_in_every_run():
    calls = []

    async def primary():
        calls.append(1)
        return await after(1 if len(calls) == 1 else 0, "primary")

    @durable
    async def handler(ctx):
        try:
            async with asyncio.timeout(0.1):
                used = await ctx.step("primary", primary)
        except TimeoutError:
            used = await ctx.step("fallback", lambda: "fallback")
        await ctx.ask("ok", f"Use {used}?")
        return used

    assert ((await answered_to_the_end(handler)).text, calls) == ("fallback", [1])


async def test_a_stream_that_timed_out_does_so_in_every_run():
    async def tokens():
        yield "a"
        yield await after(1, "b")

    @durable
    async def handler(ctx):
        seen = ""
        try:
            async with asyncio.timeout(0.1):
                async for token in ctx.step("tokens", tokens):
                    seen += token
        except TimeoutError:
            seen += " and time ran out"
        await ctx.ask("ok", "Go on?")
        return seen

    assert (await answered_to_the_end(handler)).text == "a and time ran out"


async def test_a_step_that_its_group_cancelled_is_not_begun_again():
    begun = []

    async def pay():
        begun.append(1)
        await asyncio.sleep(1)

    async def fail():
        await asyncio.sleep(0.02)
        raise ValueError

    @durable
    async def handler(ctx):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.step("pay", pay))
                group.create_task(ctx.step("fail", fail))
        except* StepError:
            pass
        for name in "abc":
            await ctx.ask(name, "?")
        return "done"

    assert ((await answered_to_the_end(handler)).text, begun) == ("done", [1])


async def test_a_cancelled_step_runs_again_if_a_later_run_does_not_cancel_it():
    limits = iter([0.02, None])

    @durable
    async def handler(ctx):
        try:
            result = await asyncio.wait_for(ctx.step("slow", after, 0.1, "late"), next(limits))
        except TimeoutError:
            result = "none"
        await ctx.ask("ok", "?")
        return result

    assert (await answered_to_the_end(handler, clock=Clock(speed=5))).text == "late"


@pytest.mark.parametrize("race", ["as_completed", "wait"])
async def test_a_race_has_the_same_winner_in_every_run(race):
    winners = []

    @durable
    async def handler(ctx):
        racers = [
            asyncio.create_task(ctx.step(name, after, seconds, name))
            for name, seconds in [("a", 0.1), ("b", 0.05), ("c", 0)]
        ]
        if race == "wait":
            done, _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
            winners.append("".join(racer.result() for racer in done))
        else:
            winners.append("".join([await racer for racer in asyncio.as_completed(racers)]))
        await ctx.ask("book", "?")

    await answered_to_the_end(handler)
    assert winners == ["c" if race == "wait" else "cba"] * 2


async def test_a_sleep_that_lost_a_race_does_not_win_once_it_is_due():
    winners = []

    @durable
    async def handler(ctx):
        racers = {
            asyncio.create_task(ctx.sleep("deadline", 0.2)): "deadline",
            asyncio.create_task(ctx.wait("approval")): "approval",
        }
        done, lost = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        for racer in lost:
            racer.cancel()
        winners.append([racers[racer] for racer in done])
        await ctx.step("slow", asyncio.sleep, 0.3)
        await ctx.ask("ok", "?")

    await answered_to_the_end(handler, signals={"approval": True})
    assert winners == [["approval"]] * 2


@pytest.mark.parametrize("how", ["directly", "in a gather", "after a break"])
async def test_a_stream_is_finished_before_a_wait_and_runs_once(how):
    runs = []

    async def drafts():
        runs.append(1)
        for number in range(3):
            yield await after(0.01, f"{number} of run {len(runs)}")

    @durable
    async def handler(ctx):
        approved, stream = [], ctx.step("drafts", drafts)
        if how == "after a break":
            approved.append(await anext(stream))
            await ctx.ask("first", "?")
        async for draft in stream:
            asking = ctx.ask(draft, f"Approve {draft}?")
            await (asyncio.gather(asking) if how == "in a gather" else asking)
            approved.append(draft)
        return ", ".join(approved)

    task = await answered_to_the_end(handler)
    assert (task.text, runs) == ("0 of run 1, 1 of run 1, 2 of run 1", [1])


async def test_a_wait_that_ends_while_a_stream_is_being_finished_loses_no_item(node):
    pulled = []

    async def drafts():
        for letter in "abcd":
            pulled.append(letter)
            yield await after(0.05, letter)
        raise ValueError("no more")

    @durable
    async def handler(ctx):
        try:
            async for draft in ctx.step("drafts", drafts):
                yield draft
                if draft == "a":
                    await ctx.wait("more")
        except StepError as error:
            yield f" {error.reason}"

    agent = await node(handler)
    task = await agent.client.send("go", blocking=False)
    await until(lambda: "c" in pulled)
    await agent.tasks.signal(task.id, "more")
    assert (await ended(agent.client, task.id)).text == "abcd ValueError: no more"
    assert pulled == list("abcd")


async def test_leaving_a_stream_does_not_hide_another_step_in_flight():
    log = []

    async def tokens():
        yield "a"
        yield "b"

    async def pay():
        log.append("began")
        log.append(await after(0.2, "ended"))

    @durable
    async def handler(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step("pay", pay))
            async for _ in ctx.step("tokens", tokens):
                break
            await ctx.ask("ok", "?")

    await answered_to_the_end(handler)
    assert log == ["began", "ended"]


async def test_a_stream_that_is_stopped_in_its_loop_keeps_its_sub_agents_task():
    helper = Held()
    async with connect(helper) as other:

        async def relay():
            async with other.stream("help").cancel_if_abandoned() as stream:
                async for event in stream:
                    if event.text:
                        yield event.text

        @durable
        async def handler(ctx):
            async for text in ctx.step("relay", relay):
                yield await ctx.step(f"shout {text}", str.upper, text)

        asyncio.get_running_loop().call_later(0.3, helper.release.set)
        task = await answered_to_the_end(handler, crash_after=["shout a"])
    assert (task.text, len(helper.started), helper.cancelled) == ("AB", 1, [])


async def test_work_beside_a_wait_is_not_cut_short(node):
    @durable
    async def handler(ctx):
        async def notify():
            await asyncio.sleep(0.1)
            await ctx.step("mail", agent.tasks.signal, ctx.task_id, "approval", "yes")

        return (await asyncio.gather(ctx.wait("approval"), notify()))[0]

    agent = await node(handler)
    assert (await agent.client.send("go", timeout=5)).text == "yes"


async def test_a_handler_that_still_yields_is_not_put_aside_for_a_wait_in_the_background():
    runs = []

    @durable
    async def handler(ctx):
        runs.append(asyncio.create_task(ctx.wait("stop")))
        for _ in range(30):
            yield await after(0.02, "x")

    task = await answered_to_the_end(handler, clock=Clock(speed=50))
    assert (task.text, len(runs)) == ("x" * 30, 1)


@pytest.mark.parametrize("how", ["gather", "group"])
async def test_waits_in_other_tasks_give_up_their_slot_too(node, clock, how):
    @durable
    async def handler(ctx):
        waits = [ctx.wait("a"), ctx.sleep("b", 3600)] if ctx.text == "wait" else []
        if how == "gather":
            await asyncio.gather(*waits)
        else:
            async with asyncio.TaskGroup() as group:
                for wait in waits:
                    group.create_task(wait)
        return "done"

    client = (await node(handler, concurrency=1)).client
    await client.send("wait", blocking=False)
    assert (await client.send("next", timeout=1 if how == "gather" else 10)).text == "done"


async def test_questions_in_other_tasks_repeat_no_output():
    @durable
    async def two(ctx):
        for question in [asyncio.create_task(ctx.ask(name, "?")) for name in "ab"]:
            yield (await question).text + ";"

    @durable
    async def early(ctx):
        question = asyncio.create_task(ctx.ask("q", "?"))
        yield await ctx.step("draft", after, 0.02, "Draft.")
        yield await after(0.002, "More.")
        await question
        yield "End."

    assert all_text(await answered_to_the_end(two)) == "A1;A2;"
    assert all_text(await answered_to_the_end(early)) == "Draft.More.End."


async def test_a_question_added_before_an_answered_one_repeats_no_output():
    runs = []

    @durable
    async def handler(ctx):
        runs.append(1)
        if len(runs) > 1:
            await ctx.ask("new", "?")
        yield "Plan."
        await ctx.ask("old", "?")
        yield "End."

    assert all_text(await answered_to_the_end(handler)) == "Plan.End."


async def test_a_question_dropped_before_an_answered_one_repeats_no_output():
    runs = []

    @durable
    async def handler(ctx):
        runs.append(1)
        if len(runs) < 3:
            yield "Hello."
            await ctx.ask("dropped", "?")
        yield "Plan."
        await ctx.ask("kept", "?")
        yield "End."

    assert all_text(await answered_to_the_end(handler)) == "Hello.Plan.End."


async def test_steps_within_steps_have_names_of_their_own():
    calls = Counter()

    @durable
    async def handler(ctx):
        async def outer(name):
            return await ctx.step("inner", lambda: calls.update([name]) or name)

        names = [await ctx.step(name, outer, name) for name in "ab"]
        ctx.progress("Both done")
        return "".join(names)

    async with connect(handler, crash_after=True) as client:
        stream = client.stream("go")
        said = [event.progress async for event in stream if event.progress]
    assert (stream.text, said, calls) == ("ab", ["Both done"], {"a": 1, "b": 1})


async def test_a_stopped_run_leaves_no_step_running_and_logs_nothing(caplog):
    running = Counter()

    async def work(name, seconds):
        running[name] += 1
        try:
            assert running[name] == 1
            await asyncio.sleep(seconds)
        finally:
            running[name] -= 1

    @durable
    async def handler(ctx):
        steps = [ctx.step(name, work, name, 0.1 * at) for at, name in enumerate("abc")]
        done, _ = await asyncio.wait([asyncio.create_task(step) for step in steps])
        return str([step.result() for step in done])

    assert (await answered_to_the_end(handler, crash_after=["a"])).text == "[None, None, None]"
    gc.collect()
    assert not caplog.records


async def test_a_crash_after_a_step_that_never_came_is_an_error():
    @durable
    async def handler(ctx):
        return await ctx.step("plan", str, "x")

    with pytest.raises(UsageError, match="'paln'"):
        await answered_to_the_end(handler, crash_after=["plan", "paln"])
