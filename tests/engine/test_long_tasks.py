"""A process keeps a long task that has just paused. Nothing that a caller sees may show that."""

import random

import pytest

from a2a_aio import A2AClient, Artifact, InputRequired, Limits, Part, TaskNotFoundError
from a2a_aio.protocol.errors import InvalidParamsError


async def tally(ctx):
    ctx.state["seen"] = [*ctx.state.get("seen", []), ctx.text] if ctx.text != "forget" else []
    if ctx.text == "text":
        yield "Noted "
        yield "again"
    elif ctx.text == "replace":
        yield Artifact(artifact_id="same", parts=[Part(str(len(ctx.state["seen"])))])
    elif ctx.text == "data":
        yield Artifact(artifact_id=f"data {len(await ctx.conversation())}", parts=[Part(data=1)])
    if ctx.text == "forget":
        ctx.state.clear()
    said = [message.text for message in await ctx.conversation()]
    raise InputRequired(f"{ctx.state} {len(said)} {sum(map(len, said))}")


def seen(task):
    artifacts = [(it.artifact_id, it.parts) for it in task.artifacts]
    return task.question, [it.text for it in task.history], artifacts, task.metadata, task.text


@pytest.mark.parametrize("seed", range(4))
async def test_it_goes_on_as_if_each_turn_had_read_the_store(serve, durable_url, seed):
    chance = random.Random(seed)
    texts = chance.choices(["plain", "text", "data", "forget"], k=14)
    texts[9:9] = ["replace"] * 2 * (seed % 2)
    urls = [await serve(tally, store=durable_url) for _ in range(2)]

    async def talk(nodes):
        task_id, turns = None, []
        for text, node in zip(texts, nodes, strict=False):
            async with A2AClient(urls[node]) as client:
                task_id = (task := await client.send(text, task_id=task_id)).id
                turns.append((seen(task), seen(await client.get_task(task_id))))
        return turns

    # By turns, each process finds that the other has moved the task on.
    expected = await talk([0, 1] * 10)
    assert await talk([0] * 20) == expected
    assert await talk(chance.choices([0, 1], [3, 1], k=20)) == expected


async def test_the_limit_on_history_comes_at_the_same_turn(serve):
    async def ask(ctx):
        raise InputRequired("q" * 100)

    async def turns_taken(urls):
        task_id = None
        for turn in range(100):
            async with A2AClient(urls[turn % len(urls)]) as client:
                try:
                    task_id = (await client.send("a" * 100, task_id=task_id)).id
                except InvalidParamsError:
                    return turn
        return None

    urls = [await serve(ask, limits=Limits(max_history_bytes=10_000)) for _ in range(2)]
    assert 10 < await turns_taken(urls[:1]) == await turns_taken(urls)


async def test_another_caller_cannot_go_on_with_it(serve):
    url, task_id = await serve(tally), None
    async with A2AClient(url, tenant="a") as owner, A2AClient(url, tenant="b") as other:
        for _ in range(6):
            task_id = (await owner.send("plain", task_id=task_id)).id
        with pytest.raises(TaskNotFoundError):
            await other.send("plain", task_id=task_id)


async def test_a_handlers_change_to_a_message_does_not_reach_later_turns(serve):
    async def take_card(ctx):
        had = ["card" in each.data() for each in ctx.history if each.parts[0].data is not None]
        if len(had) > 1:
            ctx.message.parts[0].data.pop("card")
        raise InputRequired(str(all(had)))

    async with A2AClient(await serve(take_card)) as client:
        conversation = client.conversation()
        for turn in range(8):
            assert (await conversation.send({"card": turn, "x": 1})).question == "True"
