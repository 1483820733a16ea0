from functools import partial

import pytest

from a2a_aio import A2AClient, RemoteTaskError, UsageError
from a2a_aio.flow import Runtime, agent, flow_handler
from tests.flow.kinds import Order, write


async def test_a_seed_that_was_only_returned_is_an_error_not_an_empty_answer(serve, caplog):
    handler = flow_handler([write], create_message=lambda run, text: Order(text))
    async with A2AClient(await serve(handler)) as client:
        with pytest.raises(RemoteTaskError):
            await client.send("soup")
    assert "must call `run.create(seed)`" in caplog.text


async def test_a_listener_that_would_never_be_awaited_is_refused():
    async def listen(text):
        pass

    with pytest.raises(UsageError, match="plain function"):
        await Runtime([write]).run(Order("soup"), on_announce=listen)


def test_a_node_needs_a_name_and_plain_conditions():
    async def function(*given):
        return False

    with pytest.raises(UsageError, match="plain function"):
        agent(consumes=[(Order, function)])(function)
    with pytest.raises(UsageError, match="pass `name=`"):
        agent(consumes=[Order])(partial(function, 1))
