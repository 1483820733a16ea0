"""A turn's events as they happen."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Self
from weakref import WeakSet

from msgspec.structs import replace

from ..auth.caller import User
from ..protocol.errors import A2AError
from ..protocol.lifecycle import TaskState
from ..protocol.model import Message, Task
from ..protocol.operations import SendMessageRequest
from .reconciler import OVER
from .reconnecting import ReconnectingStream
from .sign_ins import SignIns, asks_for_token, goes_on
from .stream_event import StreamEvent


class Stream:
    """Iterate over it. Nothing is sent until then, and leaving the loop hangs up.

    Hanging up does not stop the task, and a later loop carries on where the last one left off.
    """

    def __init__(self, turn: ReconnectingStream) -> None:
        self._turn = turn
        # Only its loop holds a reader, so that a `break` lets asyncio close it.
        self._readers: WeakSet[AsyncGenerator[StreamEvent]] = WeakSet()
        # The reader that `anext(stream)` uses, until a loop takes it over.
        self._stepped: AsyncGenerator[StreamEvent] | None = None
        # For a call on a user's behalf.
        self._sign_ins: SignIns | None = None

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

    def _events(self) -> AsyncGenerator[StreamEvent]:
        return self._turn.events()

    def _reader(self) -> AsyncGenerator[StreamEvent]:
        reader, self._stepped = self._stepped, None
        # An event loop closes its generators when it ends, and another loop may go on from there.
        is_over = self._turn.reconciler.state is OVER
        if reader is None or not (is_over or getattr(reader, "ag_frame", None)):
            reader = self._events()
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
        was_cancelled = lacks_token = False
        self._turn.opener.may_cancel = True
        try:
            yield self
        except asyncio.CancelledError:
            was_cancelled = True
            raise
        except Exception as error:
            # The task can be rejoined once there is a new one, and cannot be cancelled until then.
            lacks_token = self._sign_ins is not None and self._sign_ins.has_run_out(error)
            raise
        finally:
            await self.aclose()
            turn = self._turn
            fold = turn.reconciler.delivered.fold
            # A caller that is cancelled just as the task pauses will never answer it.
            is_left_paused = was_cancelled and fold and fold.status.state.is_paused
            if not lacks_token and (turn.reconciler.state is not OVER or is_left_paused):
                await turn.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


class UsersStream(Stream):
    """A stream on a user's behalf. It goes on through each pause that is only for a new token."""

    def __init__(
        self,
        begin: Callable[[SendMessageRequest], ReconnectingStream],
        request: SendMessageRequest,
        user: User,
    ) -> None:
        super().__init__(begin(request))
        self._begin = begin
        self._sign_ins: SignIns = SignIns(user, request)
        self._earlier_text = ""

    @property
    def task(self) -> Task | None:
        task = super().task
        return task and self._sign_ins.whole(task)

    @property
    def text(self) -> str:
        return self._earlier_text + super().text

    async def _events(self) -> AsyncGenerator[StreamEvent]:
        rewrites = False
        while True:
            async with aclosing(self._turn.events()) as events:
                async for event in events:
                    task = super().task if event.state is TaskState.AUTH_REQUIRED else None
                    if not (task and asks_for_token(task.status)):
                        event.rewrites, rewrites = event.rewrites or rewrites, False
                        yield event
                    elif task.output_text and event.text:
                        yield replace(event, state=TaskState.WORKING)
            paused, opener = super().task, self._turn.opener
            if not (paused and (request := self._sign_ins.next_request(paused))):
                return
            if goes_on(paused):
                self._earlier_text += paused.output_text
            else:
                rewrites = bool(paused.output_text)
            self._turn = self._begin(request)
            self._turn.opener.may_cancel = opener.may_cancel
            self._turn.opener.uses_streams = opener.uses_streams
