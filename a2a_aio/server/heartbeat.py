"""The one task that keeps all of an app's quiet responses alive, and drops the dead ones."""

import asyncio
import logging
import math
from time import monotonic

from ..engine.broadcast import Reader
from ..protocol.lifecycle import RUNNING
from ..protocol.model import HEARTBEAT, Message, TaskStatus, TaskStatusUpdateEvent
from ..protocol.stamps import format_timestamp, now_ms
from ..protocol.wire import V03

logger = logging.getLogger("a2a_aio.server")

_LONGEST_TICK_SECONDS = 0.25
_LAST_READS_SECONDS = 1.0
# Beats go out in slices, so that requests are served between them.
_SLICE_SECONDS = 0.002


class OpenResponse:
    """An open response. Whoever writes to it moves `due`, so that only a quiet one gets beats."""

    __slots__ = ("due", "interval")

    def __init__(self, interval: float | None) -> None:
        self.interval = interval or math.inf
        self.due = monotonic() + self.interval

    def beat(self) -> None:
        raise NotImplementedError

    def check(self, now: float) -> None:
        """Ends the response if its reader is gone or stuck. Writes nothing."""

    def cut(self) -> None:
        """Ends the response now, so that its reader can tell that it was cut."""


class Heartbeat:
    """Owns an app's open responses, and the one task that looks after them."""

    def __init__(self) -> None:
        self.responses: set[OpenResponse] = set()
        self._tick = _LONGEST_TICK_SECONDS
        self._task: asyncio.Task[None] | None = None
        self._alarm: asyncio.Future[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run(), name="a2a-heartbeat")

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def cut_stragglers(self) -> None:
        """At shutdown, once every task has closed. aiohttp would wait minutes for a slow reader."""
        deadline = monotonic() + _LAST_READS_SECONDS
        while self.responses and monotonic() < deadline:
            await asyncio.sleep(0.01)
        for response in list(self.responses):
            response.cut()

    def add(self, response: OpenResponse) -> None:
        self.responses.add(response)
        if response.interval < 5 * self._tick:
            self._tick = response.interval / 5.5
            if self._alarm and not self._alarm.done():
                self._alarm.set_result(None)

    async def _run(self) -> None:
        while True:
            self._alarm = asyncio.get_running_loop().create_future()
            await asyncio.wait([self._alarm], timeout=self._tick)
            await self._sweep()

    async def _sweep(self) -> None:
        now = monotonic()
        for number, response in enumerate(list(self.responses)):
            try:
                if response in self.responses:
                    response.check(now)
                    if response.due <= now:
                        response.due = now + response.interval
                        response.beat()
            except Exception:
                logger.exception("A heartbeat failed")
            if not number % 32 and monotonic() > now + _SLICE_SECONDS:
                await asyncio.sleep(0)
                now = monotonic()


def beat_event(reader: Reader, elapsed: float) -> bytes | None:
    """A status update that says only "still there", or None if the task has paused or ended."""
    broadcast = reader.broadcast
    if broadcast is None or broadcast.end or broadcast.task.status.state not in RUNNING:
        return None
    task_id, context_id = broadcast.task.id, broadcast.task.context_id
    message = None
    # In 1.0 there is none: the official client's helper would splice it into the answer.
    if reader.wire is V03:
        text = f"Processing... ({elapsed:.0f}s elapsed)"
        message = Message.agent(text, task_id=task_id, context_id=context_id)
    event = TaskStatusUpdateEvent(
        task_id=task_id,
        context_id=context_id,
        status=TaskStatus(broadcast.task.status.state, message, format_timestamp(now_ms())),
        metadata={HEARTBEAT: True, "elapsedSeconds": round(elapsed, 3)},
    )
    return reader.wire.encode_events([event])
