"""Cancels the remote tasks that a caller has given up, even before it has learnt their ids."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from msgspec.structs import replace

from .._util.current import current_step
from ..protocol.chunks import TextDelta
from ..protocol.errors import TaskNotCancelableError, TaskNotFoundError, TransportError
from ..protocol.hints import TIMEOUT
from ..protocol.model import Event, Message, StreamResponse, Task
from ..protocol.operations import (
    CANCEL,
    SEND,
    SendMessageConfiguration,
    SendMessageRequest,
    TaskRequest,
)
from .connection import AgentConnection
from .deadline import Deadline
from .transports.base import Call, EventSource, Headers

logger = logging.getLogger("a2a_aio.client")

# How long a caller, or a client that closes, waits. The agent may be the reason for giving up.
WAIT_SECONDS = 2
# How long a cancel goes on in the background, which is mostly the wait for a task's id.
BACKGROUND_SECONDS = 600

_AT_ONCE = SendMessageConfiguration(history_length=0, return_immediately=True)

_Opening = asyncio.Task[EventSource | Event]


class Cancellations:
    """One client's cancels in flight. Each is an asyncio task, so that it outlives its caller."""

    def __init__(self, connection: AgentConnection) -> None:
        self._connection = connection
        self._jobs: set[asyncio.Task[None]] = set()

    async def cancel(self, task_id: str, headers: Headers | None = None) -> None:
        if not _will_rejoin():
            await asyncio.wait([self._start(self._cancel(task_id, headers))], timeout=WAIT_SECONDS)

    def cancel_when_named(self, opening: _Opening, headers: Headers | None) -> None:
        """Takes over a send that has no answer yet. Its first event says what to cancel."""
        if _will_rejoin():
            opening.cancel()
        else:
            self._start(self._cancel_first_named(opening, headers))

    async def send_or_cancel(
        self, request: SendMessageRequest, headers: Headers | None, deadline: Deadline
    ) -> Event:
        """A blocking send to an agent that honours idempotency keys. Giving up cancels its task."""
        call = self._connection.new_send(SEND, request, headers, may_cancel=True)
        task_id = request.message.task_id
        try:
            answer: StreamResponse = await deadline.bound(self._connection.send(call))
        except asyncio.CancelledError:
            if _will_rejoin():
                raise
            work = self._cancel(task_id, headers) if task_id else self._cancel_sent(call)
            await asyncio.wait([self._start(work)], timeout=WAIT_SECONDS)
            raise
        except TransportError as error:
            if task_id and isinstance(error, TimeoutError):
                self._start(self._cancel(task_id, headers))
            elif not (task_id or error.did_nothing) and (error.status or 500) >= 500:
                self._start(self._cancel_sent(call))
            raise
        return answer.event

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        if jobs := [job for job in list(self._jobs) if job.get_loop() is loop]:
            _, unfinished = await asyncio.wait(jobs, timeout=WAIT_SECONDS)
            for job in unfinished:
                logger.warning("The client closed before it could cancel a remote task")
                job.cancel()

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        job = asyncio.create_task(_logged(work))
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    async def _cancel_sent(self, sent: Call) -> None:
        """A repeat under the same key names the task that the send began.

        If the send has not arrived, the repeat begins the task in its place, with a timeout that
        ends it at once. The send then finds that task, and begins no other.
        """
        hints = {**(sent.params.metadata or {}), TIMEOUT: 1e-6}
        repeat = replace(sent.params, configuration=_AT_ONCE, metadata=hints)
        answer = await self._connection.send(Call(SEND, repeat, sent.headers, sent.added))
        await self._cancel_named_in(answer.event, sent.headers)

    async def _cancel_first_named(self, opening: _Opening, headers: Headers | None) -> None:
        answer = await opening
        if not isinstance(answer, EventSource):
            await self._cancel_named_in(answer, headers)
            return
        first = next(iter(answer.ready or ()), None)
        answer.close()
        if first and not isinstance(first, TextDelta):
            await self._cancel_named_in(first, headers)

    async def _cancel_named_in(self, event: Event, headers: Headers | None) -> None:
        if isinstance(event, Task):
            if not event.state.is_final:
                await self._cancel(event.id, headers)
        elif not isinstance(event, Message):
            await self._cancel(event.task_id, headers)

    async def _cancel(self, task_id: str, headers: Headers | None) -> None:
        await self._connection.call(Call(CANCEL, TaskRequest(task_id), headers))


def _will_rejoin() -> bool:
    """A step that is handed over has not given up its remote tasks. Its rerun goes on with them."""
    step = current_step.get()
    return step is not None and step.will_run_again


async def _logged(work: Coroutine[Any, Any, None]) -> None:
    try:
        await Deadline(BACKGROUND_SECONDS).bound(work)
    except TaskNotCancelableError, TaskNotFoundError:
        pass
    except Exception as error:
        # Not only an `A2AError`: the sign-in of the user whose task it is may have run out.
        logger.warning("A remote task that was given up may still run: %s", error)
