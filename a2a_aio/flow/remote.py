"""An A2A agent as a node."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..client import A2AClient
from ..engine.endings import AuthRequired, InputRequired, TaskFailed
from ..protocol.arguments import settled
from ..protocol.errors import A2AError
from ..protocol.hints import DEPTH, MAX_DEPTH, delegation_depth
from ..protocol.lifecycle import TaskState
from ..protocol.model import DEGRADATION_REASON, Message, Task, parts_of
from .artifacts import text_of
from .nodes import Consumes, Node
from .step import Step

_CANCEL_SECONDS = 2


def _has_text(kind: type[Any]) -> bool:
    if dataclasses.is_dataclass(kind):
        return any(field.name == "text" for field in dataclasses.fields(kind))
    return "text" in kind.__struct_fields__


class RemoteAgent(Node):
    """`target` is a URL, or a client that stays its owner's to close.

    `message_of(data)` gives what to send, and `build_output(reply_text, data)` the artifact. A
    subclass can override `message` and `output` instead, which sees the whole answer.
    """

    is_remote = True

    def __init__(
        self,
        name: str,
        target: str | A2AClient,
        *,
        consumes: Consumes,
        output_type: type[Any],
        message_of: Callable[[Any], Any] | None = None,
        build_output: Callable[[str, Any], Any] | None = None,
        description: str = "",
    ) -> None:
        super().__init__(name, consumes=consumes, produces=[output_type], description=description)
        self.output_type = output_type
        self.client = target if isinstance(target, A2AClient) else A2AClient(target)
        self._target = target
        self._message_of = message_of
        self._build_output = build_output

    async def message(self, data: Any) -> Any:
        if self._message_of:
            return await settled(self._message_of(data))
        text = text_of(data)
        return data if text is None else text

    async def output(self, answer: Task | Message, data: Any) -> Any:
        if self._build_output:
            return await settled(self._build_output(answer.text, data))
        is_text = answer.text or all(part.text is not None for part in parts_of(answer))
        if is_text and _has_text(self.output_type):
            return self.output_type(text=answer.text)
        return answer.data(self.output_type)

    async def __call__(self, data: Any, run: Step) -> Any:
        depth = delegation_depth.get() + 1
        if depth > MAX_DEPTH:
            raise TaskFailed(f"over {MAX_DEPTH} agents deep; they may be calling in a circle")
        stream = self.client.stream(
            run.answer if run.resumed else await self.message(data),
            task_id=run.state.get("task_id"),
            context_id=run.state.get("context_id"),
            metadata={DEPTH: depth},
        )
        async with stream.cancel_if_abandoned():
            async for event in stream:
                if event.progress:
                    run.announce(event.progress)
        answer = stream.task or stream.message
        assert answer is not None
        if run.context and (reason := (answer.metadata or {}).get(DEGRADATION_REASON)):
            run.context.degrade(
                reason if isinstance(reason, str) and reason.isprintable() else "degraded"
            )
        if isinstance(answer, Task):
            run.remote_task_id = answer.id
            if answer.state.is_paused:
                run.state.update(task_id=answer.id, context_id=answer.context_id)
                ask = AuthRequired if answer.state is TaskState.AUTH_REQUIRED else InputRequired
                raise ask(
                    answer.question if answer.status.message else answer.text or answer.question
                )
        return await self.output(answer, data)

    async def abandon(self, state: dict[str, Any]) -> None:
        with suppress(A2AError, KeyError):
            await self.client.cancel_task(state["task_id"], timeout=_CANCEL_SECONDS)

    async def close(self) -> None:
        if not isinstance(self._target, A2AClient):
            used, self.client = self.client, A2AClient(self._target)
            await used.close()


remote_agent = RemoteAgent
