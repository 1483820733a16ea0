"""A thread that runs calls in order, with a cheaper hand-over than an executor's."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

_Call = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]


class SerialThread:
    """A call is made even if no one is waiting for it any more."""

    def __init__(self, name: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._thread = Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def run[T](self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        self._calls.put((future := self._loop.create_future(), function, arguments))
        return future

    def stop(self) -> None:
        """Blocks until the calls that are left have been made."""
        self._calls.put(None)
        self._thread.join()

    def _work(self) -> None:
        while call := self._calls.get():
            self._make(*call)
            # A call may hold megabytes, and the next may be long in coming.
            del call

    def _make(
        self, future: asyncio.Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        result = error = None
        try:
            result = function(*arguments)
        except BaseException as raised:
            error = raised
        # The loop may have been closed meanwhile.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(_settle, future, result, error)


def _settle(future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
