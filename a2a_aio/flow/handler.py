"""A flow as one A2A agent: a task is a run."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from typing import Any

from ..engine.context import Context
from ..engine.endings import AuthRequired, Ending, InputRequired, TaskFailed, TaskRejected
from ..protocol.arguments import settled
from ..protocol.card import AgentSkill
from ..protocol.errors import RemoteTaskError, UsageError
from ..protocol.model import Message
from .artifacts import UserMessage, id_of, text_of
from .errors import BlockedError, FlowError, NodeError
from .nodes import Node
from .rules import Budget, Guardrail
from .run import Run
from .runtime import Runtime
from .stored import RunCodec

logger = logging.getLogger("a2a_aio.flow")

_STATE_KEY = "flow"


def _seed_user_message(run: Run, text: str) -> str:
    return run.create(UserMessage(text)).id


def _last_text(run: Run, seed_id: str) -> Any:
    """Of what nodes made, the last that has a text; or else the last, as data."""
    made = [held.data for held in run.artifacts if held.producer][::-1]
    texts = (text for data in made if (text := text_of(data)) is not None)
    return next(texts, made[0] if made else None)


class FlowHandler:
    """`create_message(run, text)` seeds a run; `reply(run, seed_id)` gives its answer.

    `types` are artifact types that a run may hold but no node declares.
    """

    def __init__(
        self,
        agents: Iterable[Node],
        *,
        create_message: Callable[[Run, str], Any] | None = None,
        reply: Callable[[Run, str], Any] | None = None,
        budget: Budget | None = None,
        guardrails: Iterable[Guardrail] = (),
        types: Iterable[type[Any]] = (),
    ) -> None:
        self._runtime = runtime = Runtime(agents, budget=budget, guardrails=guardrails)
        if create_message is None and not runtime.consumers_of(UserMessage):
            raise UsageError("no node consumes UserMessage, so `create_message` must seed the run")
        self._codec = RunCodec(runtime, types)
        self._create_message = create_message or _seed_user_message
        self._reply = reply or _last_text
        # What a server reads for its card.
        self.__name__ = "flow"
        self.__doc__ = f"A flow of the agents {', '.join(runtime.nodes)}."
        self.skills = _skills(runtime.nodes.values())

    async def __call__(self, ctx: Context) -> Any:
        run = Run(self._runtime, ctx.progress, ctx)
        try:
            if ctx.resumed:
                seed_id = self._restore(run, ctx)
                is_text = all(part.text is not None for part in ctx.message.parts)
                answer = ctx.text if is_text else Message.user(*ctx.message.parts)
                await run.resume(run.pending[0].id, answer)
            else:
                seed_id = await self._seed(run, ctx.text)
                await run.advance()
        except FlowError as error:
            raise _for_caller(error, ctx) from error
        if not run.pending:
            return await settled(self._reply(run, seed_id))
        ctx.state[_STATE_KEY] = self._codec.dump(run, seed_id or "")
        question = run.pending[0]
        raise (AuthRequired if question.needs_auth else InputRequired)(question.text)

    async def _seed(self, run: Run, text: str) -> str:
        seed_id = id_of(await settled(self._create_message(run, text)))
        if not (seed_id is None or (isinstance(seed_id, str) and seed_id in run.artifacts)):
            raise UsageError("`create_message` must call `run.create(seed)` and return its id")
        return seed_id

    def _restore(self, run: Run, ctx: Context) -> str:
        try:
            return self._codec.load(ctx.state[_STATE_KEY], run)
        except (ValueError, KeyError) as error:
            logger.error("Task %s does not fit this flow's nodes and types: %r", ctx.task_id, error)
            raise TaskFailed("The flow has changed since this task paused.") from error

    async def aclose(self) -> None:
        await self._runtime.close()


flow_handler = FlowHandler


def _for_caller(error: FlowError, ctx: Context) -> Ending:
    cause = error.__cause__
    if isinstance(error, BlockedError) or isinstance(cause, TaskRejected):
        return TaskRejected(str(error))
    if isinstance(error, NodeError) and not isinstance(cause, Ending | RemoteTaskError):
        # Its text was not written for the caller.
        logger.error("The node %r of task %s failed", error.node, ctx.task_id, exc_info=cause)
        return TaskFailed(f"the node {error.node!r} failed; the server's log says why")
    return TaskFailed(str(error))


def _skills(nodes: Iterable[Node]) -> list[AgentSkill]:
    makers: dict[str, list[Node]] = {}
    for node in nodes:
        for kind in node.produces:
            makers.setdefault(kind.__name__, []).append(node)
    return [
        AgentSkill(
            id=name,
            name=name,
            description=" ".join(filter(None, (node.description for node in made_by)))
            or f"Produces {name}.",
            tags=[node.name for node in made_by],
        )
        for name, made_by in makers.items()
    ]
