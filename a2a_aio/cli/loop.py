"""The event loop that commands run on."""

import asyncio
import os
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread
from typing import Any


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    # libuv aborts if it is handed the descriptor of a standard stream that was closed (`<&-`).
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    return uvloop.new_event_loop()


def run_to_end(work: Coroutine[Any, Any, None]) -> None:
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(work)


@contextmanager
def loop_in_thread() -> Iterator[asyncio.AbstractEventLoop]:
    """For a command whose main thread must be free to read the keyboard and take Ctrl-C."""
    started: Future[asyncio.AbstractEventLoop] = Future()
    stopping = asyncio.Event()

    async def live() -> None:
        started.set_result(asyncio.get_running_loop())
        await stopping.wait()

    thread = Thread(target=run_to_end, args=(live(),), daemon=True)
    thread.start()
    loop = started.result()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(stopping.set)
        thread.join()
