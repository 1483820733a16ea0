from contextlib import AsyncExitStack
from functools import partial

import pytest

from a2a_aio.delegation import Team, Teams


@pytest.fixture(params=[False, True], ids=["send", "stream"])
def streams(request):
    return request.param


@pytest.fixture
async def kitchen():
    """`await kitchen(url, **settings)` gives a function that delegates to that one team."""
    async with AsyncExitStack() as stack:

        async def connect(url, **settings):
            teams = Teams([Team(name="kitchen", url=url, **settings)])
            await stack.enter_async_context(teams)
            return partial(teams.delegate_to_team, "kitchen")

        yield connect
