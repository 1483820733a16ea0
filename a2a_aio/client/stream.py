"""A turn's events as they happen."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Self
from weakref import WeakSet

from ..protocol.errors import A2AError
from ..protocol.model import Message, Task
from .reconciler import OVER
from .reconnecting import ReconnectingStream
from .stream_event import StreamEvent


class Stream:
    """Iterate over it. Nothing is sent until then, and leaving the loop hangs up.

    Hanging up does not stop the task, and a later loop carries on where the last one left off.
    """

    def __init__(self, turn: ReconnectingStream) -> None:
        self._turn = turn
        # Only its loop holds a reader, so that a `break` lets asyncio close it.
        self._readers: WeakSet[AsyncGenerator[StreamEvent, None]] = WeakSet()
        # The reader that `anext(stream)` uses, until a loop takes it over.
        self._stepped: AsyncGenerator[StreamEvent, None] | None = None

    @property
    def task(self) -> Task | None:
        """Everything so far. None before the first event, and for a direct reply."""
        return self._turn.reconciler.task

    @property
    def message(self) -> Message | None:
        """The direct reply, if the agent answered without a task."""
        return self._turn.reconciler.reply

    @property
    def text(self) -> str:
        """The answer so far."""
        return self._turn.reconciler.delivered.text

    @property
    def _last_error(self) -> A2AError | None:
        return self._turn.last_error

    def _poll(self) -> None:
        """Follows the task with plain requests, as if the agent could not stream."""
        self._turn.opener.uses_streams = False

    def _reader(self) -> AsyncGenerator[StreamEvent, None]:
        reader, self._stepped = self._stepped, None
        # An event loop closes its generators when it ends, and another loop may go on from there.
        is_over = self._turn.reconciler.state is OVER
        if reader is None or not (is_over or getattr(reader, "ag_frame", None)):
            reader = self._turn.events()
        self._readers.add(reader)
        return reader

    def __aiter__(self) -> AsyncIterator[StreamEvent]:
        return self._reader()

    async def __anext__(self) -> StreamEvent:
        self._stepped = reader = self._reader()
        return await anext(reader)

    async def aclose(self) -> None:
        for reader in list(self._readers):
            await reader.aclose()
        self._stepped = None

    @asynccontextmanager
    async def cancel_if_abandoned(self) -> AsyncIterator[Self]:
        """Cancels the remote task if the block ends, in any way, while the task still runs."""
        turn, was_cancelled = self._turn, False
        turn.opener.may_cancel = True
        try:
            yield self
        except asyncio.CancelledError:
            was_cancelled = True
            raise
        finally:
            await self.aclose()
            fold = turn.reconciler.delivered.fold
            # A caller that is cancelled just as the task pauses will never answer it.
            is_left_paused = was_cancelled and fold and fold.status.state.is_paused
            if turn.reconciler.state is not OVER or is_left_paused:
                await turn.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
