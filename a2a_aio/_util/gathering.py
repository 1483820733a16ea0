"""Lets work that arrives close together be done together, with no timer."""

import asyncio
from collections.abc import Callable
from time import monotonic


async def until_quiet(arrivals: Callable[[], int], iterations: int, deadline: float) -> None:
    """Waits until the count has stood still for that many iterations of the event loop.

    An idle process loses only those few empty iterations. `deadline` is by `time.monotonic`.
    """
    quiet = 0
    while quiet < iterations and monotonic() < deadline:
        count = arrivals()
        await asyncio.sleep(0)
        quiet = quiet + 1 if arrivals() == count else 0
