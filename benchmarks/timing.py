"""Wall times for the survey."""

import time
from collections.abc import Awaitable, Callable
from statistics import median
from typing import Any

from a2a_aio import A2AClient


def show(what: str, seconds: float) -> None:
    print(f"{what:70}{seconds * 1000:10,.2f} ms", flush=True)


async def timed(what: str, call: Callable[[], Awaitable[Any]], times: int = 5) -> Any:
    took = []
    for _ in range(times):
        began = time.perf_counter()
        result = await call()
        took.append(time.perf_counter() - began)
    show(what, median(took))
    return result


async def drained(client: A2AClient, content: Any, **options: Any) -> Any:
    stream = client.stream(content, **options)
    async for _ in stream:
        pass
    return stream.task
