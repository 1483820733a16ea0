"""One request: timed from when it was due, and counted exactly once."""

import asyncio
import errno
from collections.abc import Callable
from functools import partial
from time import perf_counter

from ..client.answers import is_heartbeat
from ..protocol.chunks import TextDelta
from ..protocol.errors import A2AError, TransportError
from ..protocol.lifecycle import CLOSING, PAUSED, UNSUCCESSFUL
from ..protocol.model import Message, TaskArtifactUpdateEvent, TaskStatus
from .answers import Refusal, WrongAnswer, stream_reader
from .plan import Plan
from .tally import Tally
from .target import AnyConnection, Target

# The kind of failure that is the generator's own.
NOT_SENT = "not sent"
# Some servers leave a stream open after its closing status.
LINGER_SECONDS = 1.0
_OUT_OF_SOCKETS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)


class Caller:
    """Makes a plan's requests, on kept connections where it has them."""

    def __init__(self, target: Target, plan: Plan, tally: Tally) -> None:
        self.plan = plan
        self.tally = tally
        encode = target.send if plan.blocking else target.stream
        self.request = partial(encode, plan.parts, skill=plan.skill)
        self._connect = target.connect
        self._spare: list[AnyConnection] = []

    async def connection(self) -> AnyConnection:
        while self._spare:
            if (connection := self._spare.pop()).reusable:
                return connection
            connection.close()
        return await self._connect()

    def keep(self, connection: AnyConnection) -> None:
        self._spare.append(connection)

    def close(self) -> None:
        while self._spare:
            self._spare.pop().close()


def _kind_of(error: A2AError, *, connected: bool) -> str:
    if isinstance(error, Refusal):
        return f"A2A error {error.code}"
    if not isinstance(error, TransportError):
        return "unreadable"
    if error.status:
        return f"HTTP {error.status}"
    if connected:
        return "cut"
    return NOT_SENT if getattr(error.__cause__, "errno", None) in _OUT_OF_SOCKETS else "connect"


class Attempt:
    """`on_begun` is called at the first event. From then an idle stream has no deadline."""

    def __init__(
        self, caller: Caller, due: float, on_begun: Callable[[], object] | None = None
    ) -> None:
        self._caller = caller
        self._tally = caller.tally
        self._due = due
        self._on_begun = on_begun
        self._is_idle = caller.plan.mode == "idle"
        self._status: TaskStatus | None = None
        self._heard_at: float | None = None
        self._chunk_at: float | None = None
        self._closed_at: float | None = None
        self._silence = 0.0
        self._is_held = False
        self._is_running = True

    async def run(self) -> None:
        counts = self._tally.counts
        counts.open += 1
        counts.peak_open = max(counts.peak_open, counts.open)
        try:
            failure = await self._exchange()
        finally:
            counts.open -= 1
            self._is_running = False
        if self._heard_at is not None:
            self._hear(self._closed_at or perf_counter())
            if not self._caller.plan.blocking:
                self._tally.time("longest_silence", self._silence)
        if failure := failure or self._fault():
            self._tally.fail(*failure)
        elif self._closed_at is None:
            counts.held += 1
        else:
            self._tally.complete(self._due, self._closed_at)
            counts.paused += self._status is not None and self._status.state in PAUSED

    def release(self) -> None:
        """Ends an idle stream that is still open."""
        if self._is_running:
            self._move_deadline(0)
            self._is_held = True

    async def _exchange(self) -> tuple[str, str] | None:
        caller, connection = self._caller, None
        request = caller.request()
        self._read = stream_reader(request.binding)
        self._deadline = asyncio.timeout(self._due + caller.plan.timeout - perf_counter())
        try:
            async with self._deadline:
                connection = await caller.connection()
                # A server may answer a stream with plain JSON.
                if body := await connection.exchange(request, self._take, self._comment):
                    self._take([body])
            caller.keep(connection)
            connection = None
        except TimeoutError:
            if self._closed_at is None and not self._is_held:
                return "timeout", f"no closing status within {caller.plan.timeout:g} s"
        except A2AError as error:
            return _kind_of(error, connected=connection is not None), str(error)
        finally:
            if connection:
                connection.close()
        return None

    def _fault(self) -> tuple[str, str] | None:
        status = self._status
        if status and status.state in UNSUCCESSFUL:
            return f"task {status.state.label}", status.text
        if self._closed_at is not None:
            advice = "an idle stream needs a message whose task outlasts the run"
            return ("ended early", advice) if self._is_idle else None
        if self._is_held and self._deadline.expired():
            return None
        last = f"the last state was {status.state.label}" if status else "no status came"
        return "no closing status", last

    def _hear(self, now: float) -> float:
        """The silence that has just ended."""
        assert self._heard_at is not None
        gap, self._heard_at = now - self._heard_at, now
        self._silence = max(self._silence, gap)
        return gap

    def _beat(self, gap: float) -> None:
        self._tally.counts.heartbeats += 1
        self._tally.time("heartbeat_gap", gap)

    def _comment(self) -> None:
        if self._heard_at is not None:
            self._beat(self._hear(perf_counter()))

    def _move_deadline(self, seconds: float | None) -> None:
        if not (self._deadline.expired() or self._is_held):
            now = asyncio.get_running_loop().time()
            self._deadline.reschedule(None if seconds is None else now + seconds)

    def _begin(self, now: float) -> None:
        self._heard_at = now
        if not self._caller.plan.blocking:
            self._tally.time("first_event", now - self._due)
        if self._is_idle:
            self._move_deadline(None)
        if self._on_begun:
            self._on_begun()

    def _take(self, events: list[bytes]) -> None:
        now, chunks = perf_counter(), 0
        was_open, is_first = self._closed_at is None, self._heard_at is None
        if is_first:
            self._begin(now)
        gap = self._hear(now)
        try:
            for event in filter(None, map(self._read, events)):
                if isinstance(event, (TextDelta, TaskArtifactUpdateEvent)):
                    chunks += 1
                    if self._status is None:
                        self._closed_at = None
                elif isinstance(event, Message):
                    # Only in place of a task is a message the whole answer.
                    if self._status is None and not chunks and self._chunk_at is None:
                        self._closed_at = now
                elif self._status and self._status.state.is_final:
                    if event.status.state is not self._status.state:
                        raise WrongAnswer(f"a status came after {self._status.state.label}")
                else:
                    self._status = event.status
                    self._closed_at = now if event.status.state in CLOSING else None
                    if not is_first and is_heartbeat(event):
                        self._beat(gap)
        finally:
            if chunks:
                self._count_chunks(now, chunks)
        if was_open and self._closed_at is not None:
            self._move_deadline(LINGER_SECONDS)
        elif not was_open and self._closed_at is None:
            left = self._due + self._caller.plan.timeout - now
            self._move_deadline(None if self._is_idle else left)

    def _count_chunks(self, now: float, chunks: int) -> None:
        tally = self._tally
        tally.add_chunks(now, chunks)
        if self._chunk_at is None:
            tally.time("first_chunk", now - self._due)
        else:
            tally.time("chunk_gap", now - self._chunk_at)
        if chunks > 1:
            tally.time("chunk_gap", 0, chunks - 1)
        self._chunk_at = now
