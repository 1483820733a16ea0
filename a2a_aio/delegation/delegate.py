"""One delegation to one agent. Whatever the agent or the network does, a result comes back."""

import logging
from collections.abc import Callable
from time import monotonic
from typing import Any, TypedDict

from .._util.arguments import settled
from .._util.current import current_owner, delegation_depth
from ..auth.caller import HandlerContext
from ..client import A2AClient, Stream
from ..client.client import message_of
from ..protocol.errors import A2AError, DeadlineError
from ..protocol.hints import DEPTH, LIGHTWEIGHT, TIMEOUT
from ..protocol.model import Message, Metadata, RemoteTaskError, Task
from ..protocol.skills import for_skill
from .ownership import check, marked, remember
from .result import DelegationResult, answered, unfinished

logger = logging.getLogger("a2a_aio.delegation")

DEFAULT_TIMEOUT_SECONDS = 120.0
# Work this long gets a stream, which heals if it is cut, unless the team says otherwise.
STREAM_FROM_SECONDS = 180.0
# Our server answers a send when its timeout passes, with the task's id and its output so far.
_ANSWER_SECONDS = 0.4

Progress = Callable[[str], Any]


class DelegationOptions(TypedDict, total=False):
    skill: str | None
    on_behalf_of: HandlerContext | None
    task_id: str | None
    context_id: str | None
    lightweight_context: bool
    on_progress: Progress | None
    metadata: Metadata | None
    timeout: float | None


class Delegate:
    def __init__(
        self, name: str, client: A2AClient, timeout: float, stream: bool | None, max_depth: int
    ) -> None:
        self.name = name
        self.client = client
        self._timeout = timeout
        self._stream = stream
        self._max_depth = max_depth
        self._honours_keys = False

    async def __call__(
        self,
        content: Any,
        *,
        skill: str | None = None,
        on_behalf_of: HandlerContext | None = None,
        task_id: str | None = None,
        context_id: str | None = None,
        lightweight_context: bool = False,
        on_progress: Progress | None = None,
        metadata: Metadata | None = None,
        timeout: float | None = None,
    ) -> DelegationResult:
        depth = delegation_depth.get() + 1
        if depth > self._max_depth:
            problem = (
                f"delegating to {self.name!r} would pass the depth limit of {self._max_depth}; "
                "the agents may be delegating in a circle"
            )
            return DelegationResult("error", self.name, 0.0, error=problem)
        seconds = self._timeout if timeout is None else timeout
        # The depth is always ours, or a handler that passes its own metadata on would reset it.
        hints = {TIMEOUT: seconds, **(metadata or {}), DEPTH: depth}
        if lightweight_context:
            hints[LIGHTWEIGHT] = True
        streams = seconds >= STREAM_FROM_SECONDS if self._stream is None else self._stream
        # A blocking send relies on the server to keep the timeout and give the output so far.
        may_block = not streams and hints[TIMEOUT] == seconds
        client, began, stream = self.client, monotonic(), None
        owner = current_owner.get()
        continued = task_id or (content.task_id if isinstance(content, Message) else None)
        try:
            left = seconds
            if skill is not None:
                content = for_skill(message_of(content, None, None), skill)
            if continued and owner is not None:
                await check(client, continued, owner, seconds, on_behalf_of)
                left = seconds - (monotonic() - began)
            elif owner:
                content = marked(content, owner)
            if may_block and not self._honours_keys:
                self._honours_keys = await client._honours_keys(left)
                left = seconds - (monotonic() - began)
            if may_block and self._honours_keys:
                answer = await client._send_or_cancel(
                    content, task_id, context_id, hints, left + _ANSWER_SECONDS, on_behalf_of
                )
            else:
                stream = client.stream(
                    content,
                    task_id=task_id,
                    context_id=context_id,
                    metadata=hints,
                    timeout=left,
                    on_behalf_of=on_behalf_of,
                )
                if self._stream is False:
                    stream._poll()
                answer = await _follow(stream, on_progress if streams else None)
        except A2AError as error:
            so_far = stream.task if stream else None
            task = error.task if isinstance(error, RemoteTaskError) else so_far
            late = DeadlineError(f"{self.name!r} did not finish within {seconds:g} s")
            cause = late if isinstance(error, DeadlineError) else error
            return unfinished(self.name, monotonic() - began, task, cause, task_id)
        if owner is not None and isinstance(answer, Task) and answer.state.is_paused:
            remember(client, answer.id, owner)
        return answered(self.name, monotonic() - began, answer)


async def _follow(stream: Stream, on_progress: Progress | None) -> Task | Message:
    async with stream.cancel_if_abandoned():
        async for event in stream:
            if on_progress and event.progress:
                await _report(on_progress, event.progress)
    answer = stream.task or stream.message
    assert answer is not None
    return answer


async def _report(on_progress: Progress, text: str) -> None:
    try:
        await settled(on_progress(text))
    except Exception:
        logger.exception("A progress callback raised; the delegation goes on")
