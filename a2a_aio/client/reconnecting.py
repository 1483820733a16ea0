"""Follows a turn to its end, over as many connections as that takes."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from math import inf

from ..protocol.chunks import TextDelta
from ..protocol.errors import A2AError, DeadlineError, InternalError, TransportError
from ..protocol.lifecycle import UNSUCCESSFUL
from ..protocol.model import Event, RemoteTaskError, Task
from ..protocol.operations import SendMessageRequest
from .boundaries import Turn, TurnBoundaries
from .cancellation import Cancellations
from .connection import AgentConnection
from .deadline import Deadline
from .opener import Opener, begin_turn
from .reconciler import CONFIRMING, OVER, Reconciler, UnsettledError
from .retries import Patience, is_away
from .stream_event import StreamEvent
from .transports.base import EventSource, Headers
from .watch import ConnectionWatch, NoMoreMessages

# Of an agent that is there, and fails or does not say how the turn stands. About 15 s.
_MAX_FAILURES = 12


def _may_pass(error: A2AError) -> bool:
    is_servers_fault = isinstance(error, TransportError) and (error.status or 0) >= 500
    return is_away(error) or is_servers_fault or isinstance(error, InternalError)


class ReconnectingStream:
    """Does the I/O that its `Reconciler` asks for. A `Stream` is its public face.

    `begins_with` is a message to send, or the id of a task to subscribe to.
    """

    __slots__ = (
        "_boundaries",
        "_cancellations",
        "_connection",
        "_deadline",
        "_failures",
        "_first",
        "_headers",
        "_is_subscribing_in_vain",
        "_patience",
        "_timeout",
        "_watch",
        "last_error",
        "opener",
        "reconciler",
    )

    def __init__(
        self,
        connection: AgentConnection,
        boundaries: TurnBoundaries,
        cancellations: Cancellations,
        begins_with: SendMessageRequest | str,
        headers: Headers | None,
        timeout: float | None,
    ) -> None:
        self.opener = Opener(connection, headers)
        self.last_error: A2AError | None = None
        self._connection = connection
        self._boundaries = boundaries
        self._cancellations = cancellations
        self._headers = headers
        self._timeout = timeout
        self._deadline: Deadline | None = None
        self._patience = Patience(connection.clock)
        self._watch = ConnectionWatch(connection.clock)
        self._failures = 0
        self._is_subscribing_in_vain = False
        self._first: SendMessageRequest | Task | str | None = begins_with
        task_id = begins_with if isinstance(begins_with, str) else begins_with.message.task_id
        self.reconciler = Reconciler(Turn(task_id), False, boundaries.note)

    def _begin(self, turn: Turn) -> None:
        self.reconciler.open(turn, self._connection.locator.our_server is not None)

    def carry_on_from(self, answer: Task, turn: Turn, deadline: Deadline) -> None:
        """For a blocking send that came back before its turn was over, or with no answer."""
        self._first, self._deadline = answer, deadline
        self._begin(turn)

    async def events(self) -> AsyncGenerator[StreamEvent]:
        self._deadline = deadline = self._deadline or Deadline(self._timeout)
        reconciler, watch, silence = self.reconciler, self._watch, self._watch.silence
        while reconciler.state is not OVER:
            source, is_resuming = None, self._first is None
            before = reconciler.updates_delivered
            try:
                opened = await deadline.bound(self._open(), self.last_error)
                if isinstance(opened, EventSource):
                    source, add_delta = opened, reconciler.delivered.add_delta
                    watch.begin(source, self._connection.locator.our_server, deadline)
                    arrivals = source.ready or ()
                    while True:
                        for arrival in arrivals:
                            if type(arrival) is TextDelta and arrival.model is reconciler.run:
                                yield add_delta(arrival)
                                continue
                            watch.note(arrival, reconciler)
                            for event in reconciler.take(arrival) if arrival else ():
                                yield event
                            if not reconciler.is_listening:
                                break
                        if not (reconciler.is_listening and source.is_open):
                            break
                        silence.seconds_left = watch.allowed
                        received = await source.receive()
                        silence.seconds_left = inf
                        arrivals = source.decode(received) if received else source.finish()
                    await source.linger()
                    self._is_subscribing_in_vain = (
                        is_resuming and reconciler.updates_delivered == before
                    )
                else:
                    for event in opened:
                        yield event
                for event in reconciler.end() if reconciler.is_listening else ():
                    yield event
                self._failures, self.last_error = 0, None
            except NoMoreMessages:
                pass
            except A2AError as error:
                self._raise_unless_passing(error)
            except Exception as error:
                if not (source and isinstance(error, source.failures)):
                    raise
                self._raise_unless_passing(source.explain(error), error)
            finally:
                reconciler.cut()
                if source:
                    self._hang_up(source, reconciler.updates_delivered != before)
        if (fold := reconciler.delivered.fold) and fold.status.state in UNSUCCESSFUL:
            raise RemoteTaskError(fold.snapshot())

    def _hang_up(self, source: EventSource, has_brought_news: bool) -> None:
        self._watch.end()
        source.close()
        if has_brought_news or self.reconciler.state is CONFIRMING:
            self._patience.note_progress()
            self._failures = 0

    async def _open(self) -> EventSource | Iterable[StreamEvent]:
        """A stream to listen to, or the events that one answer gives."""
        first, self._first = self._first, None
        if first is None:
            return await self._reopen()
        if isinstance(first, Task):
            return self.reconciler.take_outcome(first)
        answer: EventSource | Event
        if isinstance(first, str):
            # Unlike a send, this may be tried again by a later loop.
            self._first = first
            await self._connection.find(self._headers)
            self._begin(self._boundaries.latest_turn(first))
            answer = await self.opener.subscribe(first, self._silence_seconds(), is_first=True)
            self._first = None
            if isinstance(answer, Task):
                return self.reconciler.take_stored(answer)
        else:
            self._begin(await begin_turn(self._connection, self._boundaries, first, self._headers))
            answer = await self.opener.send(first)
        if not isinstance(answer, EventSource):
            return self.reconciler.take_outcome(answer)
        if answer.is_repeat:
            self.reconciler.begin_partway()
        return self._opened(answer)

    async def _reopen(self) -> EventSource | Iterable[StreamEvent]:
        reconciler, task_id = self.reconciler, self.reconciler.task_id
        if not (task_id and reconciler.delivered.fold):
            raise TransportError("the stream ended before it named a task, so it cannot resume")
        await asyncio.sleep(self._patience.pause(self.last_error))
        if reconciler.state is CONFIRMING:
            return reconciler.confirm(await self._stored_task(task_id))
        if self._is_subscribing_in_vain:
            self._is_subscribing_in_vain = False
            answer: EventSource | Task = await self.opener.get(task_id)
        else:
            answer = await self.opener.subscribe(task_id, self._silence_seconds(), is_first=False)
        self._patience.note_answer()
        reconciler.resume()
        return reconciler.take_stored(answer) if isinstance(answer, Task) else self._opened(answer)

    def _opened(self, source: EventSource) -> EventSource:
        locator = self._connection.locator
        if source.server:
            self.reconciler.is_our_server = True
            locator.note_server(source.server)
        return source

    def _silence_seconds(self) -> float | None:
        return self._watch.silence_seconds(self._connection.locator.our_server)

    async def _stored_task(self, task_id: str) -> Task | None:
        try:
            task = await self.opener.get(task_id)
        except A2AError as error:
            if self.reconciler.needs_stored_task and (_may_pass(error) or self.reconciler.has_gaps):
                raise
            return None
        self._patience.note_answer()
        return task

    def _raise_unless_passing(self, error: A2AError, cause: Exception | None = None) -> None:
        self.last_error, reconciler = error, self.reconciler
        error.__cause__ = cause or error.__cause__
        reconciler.cut()
        if reconciler.state is OVER and isinstance(error, TransportError):
            # A reply that looks whole has come, and only the stream's end has not.
            return
        if not (reconciler.delivered.fold and reconciler.task_id and _may_pass(error)):
            raise error
        if is_away(error) and not isinstance(error, UnsettledError):
            is_hopeless = not self._patience.outlasts_absence()
        else:
            self._failures += 1
            is_hopeless = self._failures > _MAX_FAILURES
        if is_hopeless:
            problem = "was cut and did not resume"
            if reconciler.state is CONFIRMING:
                problem = "has ended, and its answer could not be fetched"
            raise TransportError(f"task {reconciler.task_id} {problem}: {error}") from error

    async def cancel(self) -> None:
        opening, self.opener.opening = self.opener.opening, None
        if opening:
            self._cancellations.cancel_when_named(opening, self._headers)
        # An answer that was refused, or never sent, leaves its task paused for another try.
        reconciler, error = self.reconciler, self.last_error
        was_interrupted = self._deadline and (error is None or isinstance(error, DeadlineError))
        if reconciler.task_id and (reconciler.delivered.fold or was_interrupted):
            await self._cancellations.cancel(reconciler.task_id, self._headers)
