from pathlib import Path

import pytest

from a2a_aio import InputRequired, Message, RemoteTaskError, TokenError, TransportError
from a2a_aio.testing import FakeAgent, Pause, Progress, Tokens, connect
from tests.wire import until


async def test_a_script_plays_a_turn_for_each_message_and_leaves_no_file(monkeypatch):
    monkeypatch.setenv("A2A_STORE", "sqlite:///real.db")
    fake = FakeAgent(
        [Progress("Chopping"), "a", {"n": 1}, InputRequired("And?")], Message.agent("hi"), Pause(60)
    )
    async with connect(fake) as client:
        stream = client.stream("one")
        assert "Chopping" in [event.progress async for event in stream]
        assert (stream.task.text, stream.task.data(), stream.task.question) == (
            "a",
            {"n": 1},
            "And?",
        )
        assert isinstance(await client.send("two"), Message)
        slow = await client.cancel_task((await client.send("three", blocking=False)).id)
        await until(lambda: fake.canceled == [slow.id])
        with pytest.raises(RemoteTaskError, match="no turn 4"):
            await client.send("four")
    assert [message.text for message in fake.received] == ["one", "two", "three", "four"]
    assert not list(Path().iterdir())


async def test_tokens_are_good_and_bad_as_asked():
    async def who(ctx):
        return f"{ctx.caller.tenant}/{ctx.caller.subject}"

    tokens = Tokens(required_scopes=["cook"])
    async with connect(who, auth=tokens.validator) as client:
        assert (
            await client.send("hi", auth_token=tokens.mint("ann", tenant="inn"))
        ).text == "inn/ann"
        for token, status in ((None, 401), (Tokens().mint(), 401), (tokens.mint(scopes=[]), 403)):
            with pytest.raises(TransportError) as refused:
                await client.send("hi", auth_token=token)
            assert refused.value.status == status
        with pytest.raises(TokenError, match="expired"):
            await client.send("hi", auth_token=tokens.mint(seconds=-1))
