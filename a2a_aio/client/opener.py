"""The requests by which a client begins a turn, and finds its way back to one."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ..protocol.errors import (
    A2AError,
    MethodNotFoundError,
    ProtocolError,
    TransportError,
    UnsupportedOperationError,
)
from ..protocol.model import Event, Task
from ..protocol.operations import (
    GET,
    SEND,
    STREAM,
    SUBSCRIBE,
    SendMessageConfiguration,
    SendMessageRequest,
    TaskRequest,
)
from ..protocol.wire import V03
from .boundaries import Turn, TurnBoundaries
from .connection import AgentConnection
from .retries import is_away
from .transports.base import Call, EventSource, Headers, SilenceError


async def begin_turn(
    connection: AgentConnection,
    boundaries: TurnBoundaries,
    request: SendMessageRequest,
    headers: Headers | None,
) -> Turn:
    """Comes before a send. It finds the agent, and sees what an answered task holds so far."""
    if not connection.locator.endpoints:
        await connection.find(headers)
    task_id = request.message.task_id
    if task_id and not (connection.locator.our_server or boundaries.has_seen_pause(task_id)):
        try:
            get = connection.quick_call(GET, TaskRequest(task_id), headers)
            boundaries.note(await connection.call(get))
        except (ProtocolError, TransportError) as error:
            # The send will meet any refusal that matters.
            if is_away(error):
                raise
    return boundaries.answer(request.message)


class Opener:
    """Makes the requests of one stream, in the ways that its agent allows."""

    __slots__ = ("_connection", "_headers", "may_cancel", "opening", "uses_streams")

    def __init__(self, connection: AgentConnection, headers: Headers | None) -> None:
        self.uses_streams = True
        # Whether the task may have to be cancelled, for which its id must be learnt early.
        self.may_cancel = False
        # A send that has had no answer yet, and that a cancel would take over.
        self.opening: asyncio.Task[EventSource | Event] | None = None
        self._connection = connection
        self._headers = headers

    async def send(self, request: SendMessageRequest) -> EventSource | Event:
        """A stream or, from an agent that has none, the answer to a send."""
        if not self.may_cancel or request.message.task_id:
            return await self._send(request, at_once=False)
        # It outlives its caller, since only its answer can name the task to cancel.
        self.opening = opening = asyncio.create_task(self._send(request, at_once=True))
        await asyncio.wait([opening])
        self.opening = None
        return opening.result()

    async def _send(self, request: SendMessageRequest, at_once: bool) -> EventSource | Event:
        connection = self._connection
        if connection.may_stream and self.uses_streams:
            with suppress(UnsupportedOperationError, MethodNotFoundError):
                source: EventSource = await connection.send(
                    connection.new_send(STREAM, request, self._headers, self.may_cancel)
                )
                return source
        if at_once:
            options = request.configuration or SendMessageConfiguration()
            request = replace(request, configuration=replace(options, return_immediately=True))
        answer: Event = (
            await connection.send(
                connection.new_send(SEND, request, self._headers, self.may_cancel)
            )
        ).event
        return answer

    async def subscribe(
        self, task_id: str, silence_seconds: float | None, is_first: bool
    ) -> EventSource | Task:
        """A stream or, if the agent has none to give, the task."""
        if self._connection.may_stream and self.uses_streams:
            if self._may_be_sdk_0_3(is_first):
                with suppress(UnsupportedOperationError, MethodNotFoundError):
                    return await self.get(task_id, is_first)
            call = Call(SUBSCRIBE, TaskRequest(task_id), self._headers)
            call.silence_seconds = silence_seconds
            try:
                source: EventSource = await self._call(call, is_first)
                if source.ready:
                    return source
            except A2AError as error:
                if not _may_only_refuse_streams(error):
                    raise
        return await self.get(task_id, is_first)

    def _may_be_sdk_0_3(self, is_first: bool) -> bool:
        """That server must be polled: while it has a subscriber, it stores each chunk twice.

        It does not name itself, but its card has its fields in alphabetical order. With no card,
        only a subscription that the user has asked for is risked.
        """
        locator = self._connection.locator
        if locator.our_server or not all(each.wire is V03 for each in locator.endpoints[:1]):
            return False
        if locator.found is None:
            return not is_first
        return list(locator.found.json) == sorted(locator.found.json)

    async def get(self, task_id: str, is_first: bool = False) -> Task:
        call = self._connection.quick_call(GET, TaskRequest(task_id), self._headers)
        task: Task = await self._call(call, is_first)
        return task

    def _call(self, call: Call, is_first: bool) -> Awaitable[Any]:
        """Once a task is known, the stream does its own retrying."""
        return self._connection.call(call) if is_first else self._connection.call_once(call)


def _may_only_refuse_streams(error: A2AError) -> bool:
    """Servers refuse a finished task in many ways, and a proxy may hold a stream back."""
    is_unserved = isinstance(error, TransportError) and error.status in (404, 405, 500, 501)
    return is_unserved or isinstance(error, ProtocolError | SilenceError)
