"""The shapes of load: calls at a fixed concurrency, and many streams at once."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager

from ..protocol.operations import STREAM
from .answers import Answer, Transcript, as_answer, read_event
from .request import Request
from .target import AnyConnection, Target


async def _together(count: int, work: Callable[[], Coroutine[None, None, None]]) -> None:
    """Runs `work` that many times at once. The first error stops the rest and is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(work())
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def call_many(
    target: Target,
    requests: Iterable[Request],
    check: Callable[[int, Answer], object],
    *,
    concurrency: int,
) -> None:
    """Makes every call, and gives `check` each request's index and its answer."""
    waiting = enumerate(requests)

    async def work() -> None:
        connection = await target.connect()
        try:
            for index, request in waiting:
                if not connection.reusable:
                    connection.close()
                    connection = await target.connect()
                body = await connection.exchange(request)
                event = read_event(body, request.operation, request.binding)
                check(index, as_answer(event))
        finally:
            connection.close()

    await _together(concurrency, work)


async def call(target: Target, request: Request) -> Answer:
    answers: list[Answer] = []
    await call_many(target, [request], lambda _, answer: answers.append(answer), concurrency=1)
    return answers[0]


class Stream:
    """One stream on a connection of its own. It is read whether or not anyone waits for it."""

    def __init__(self, connection: AnyConnection, request: Request) -> None:
        self.transcript = Transcript(request.binding)
        self._binding = request.binding
        self._connection = connection
        self._begun = asyncio.Event()
        self._response = connection.exchange(request, self._take)
        self._response.add_done_callback(self._ended)

    @property
    def is_open(self) -> bool:
        return not self._response.done()

    async def begun(self) -> None:
        """Waits for the first event."""
        await self._begun.wait()
        if not self.is_open:
            await self.finished()

    async def finished(self) -> Answer:
        """Waits for the server to end the stream."""
        # A server that refuses a stream answers with plain JSON.
        if body := await self._response:
            return as_answer(read_event(body, STREAM, self._binding))
        return self.transcript.answer()

    def close(self) -> None:
        self._connection.close()

    def _take(self, events: list[bytes]) -> None:
        self.transcript.take(events)
        self._begun.set()

    def _ended(self, response: asyncio.Future[bytes]) -> None:
        self._begun.set()
        # Callers stop at the first failed stream; asyncio would log each of the others.
        if not response.cancelled():
            response.exception()


@asynccontextmanager
async def open_streams(
    target: Target, requests: Iterable[Request], *, opening_at_once: int
) -> AsyncIterator[list[Stream]]:
    """A stream for each request, in no set order, once all have had their first event."""
    waiting = iter(requests)
    streams: list[Stream] = []

    async def work() -> None:
        for request in waiting:
            stream = Stream(await target.connect(), request)
            streams.append(stream)
            await stream.begun()

    try:
        await _together(opening_at_once, work)
        yield streams
    finally:
        for stream in streams:
            stream.close()
