"""A flow as one A2A agent: a task is a run."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from .._util.arguments import settled
from ..engine.context import Context
from ..engine.durable import durable as mark_durable
from ..engine.endings import AuthRequired, Ending, InputRequired, TaskFailed, TaskRejected
from ..protocol.card import AgentSkill
from ..protocol.data import to_json_values
from ..protocol.errors import UsageError
from ..protocol.model import Artifact, Message, RemoteTaskError
from ..protocol.stamps import new_id
from .artifacts import PendingQuestion, UserMessage, id_of, text_of
from .nodes import Node, abandon_all
from .recording import Recorder
from .remote import DEGRADED_KEY, SHOWN_KEY, RemoteAgent
from .rules import Budget, Guardrail
from .run import BlockedError, FlowError, NodeError, Run
from .runtime import Runtime
from .stored import RunCodec, paused_steps

logger = logging.getLogger("a2a_aio.flow")

_STATE_KEY = "flow"


def _seed_user_message(run: Run, text: str) -> str:
    return run.create(UserMessage(text)).id


def _last_text(run: Run, seed_id: str) -> Any:
    """Of what nodes made, the last that has a text; or else the last, as data."""
    made = [held for held in run.artifacts if held.producer][::-1]
    if not made:
        return None
    last = next((held for held in made if text_of(held.data) is not None), made[0])
    text = text_of(last.data)
    reply = last.data if text is None else text
    shown = run.context.state.get(SHOWN_KEY, {}) if run.context else {}
    if last.remote_task_id in shown and shown[last.remote_task_id] == to_json_values(reply):
        # The task has it already, as the output that came with a question.
        return None
    return reply


class FlowHandler:
    """`create_message(run, text)` seeds a run; `reply(run, seed_id)` gives its answer.

    `types` are artifact types that a run may hold but no node declares. With `durable`, each node
    is a step of the task, so a run outlives its process.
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
        durable: bool = False,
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
        if durable:
            mark_durable(self)

    async def __call__(self, ctx: Context) -> Any:
        run = Run(self._runtime, ctx.progress, ctx)
        try:
            seed_id = await self._take_turn(run, ctx)
            if not run.pending:
                return await settled(self._reply(run, seed_id))
            # The first question is asked now, so what comes with it need not be stored.
            question = run.pending[0]
            _, step = run.paused[question.id]
            run.paused[question.id] = replace(question, attachments=[], output=[]), step
            ctx.state[_STATE_KEY] = self._codec.dump(run, seed_id or "")
        except FlowError as error:
            raise _for_caller(error, ctx) from error
        except BaseException:
            await run.abandon()
            raise
        if question.output:
            return _show_then_ask(question, run)
        raise _asking(question)

    async def on_paused_cancel(self, ctx: Context) -> None:
        """Cancels the remote tasks that wait for the answers of a stored run."""
        paused = []
        for name, state in paused_steps(ctx.state[_STATE_KEY]) if _STATE_KEY in ctx.state else ():
            if node := self._node_for(name, state):
                paused.append((node, state))
            elif "task_id" in state:
                logger.warning(
                    "The node %r is gone, so its task %r stays paused", name, state["task_id"]
                )
        await abandon_all(paused, ctx)

    def _node_for(self, name: str, state: dict[str, Any]) -> Node | None:
        """A remote node that has been renamed is known by its agent's URL."""
        nodes = self._runtime.nodes
        remotes = (node for node in nodes.values() if isinstance(node, RemoteAgent))
        return nodes.get(name) or next(
            (node for node in remotes if node.client.url == state.get("url")), None
        )

    async def _take_turn(self, run: Run, ctx: Context) -> str:
        """Goes on until the run ends or asks, and gives its seed's id."""
        recorder = Recorder(ctx, self._codec, run, _STATE_KEY) if ctx._steps else None
        run.recording = recorder
        seed_id = await self._restore(run, ctx, recorder)
        if reason := ctx.state.get(DEGRADED_KEY):
            ctx.degrade(reason)
        if not ctx.resumed:
            if seed_id is None:
                create = partial(self._seed, run, ctx.text)
                seed_id = await (recorder.seed(create) if recorder else create())
            await run.advance()
            return seed_id
        is_text = all(part.text is not None for part in ctx.message.parts)
        answer = ctx.text if is_text else Message.user(*ctx.message.parts)
        await run.resume(run.pending[0].id, answer)
        return seed_id or ""

    async def _seed(self, run: Run, text: str) -> str:
        seed_id = id_of(await settled(self._create_message(run, text)))
        if not (seed_id is None or (isinstance(seed_id, str) and seed_id in run.artifacts)):
            raise UsageError("`create_message` must call `run.create(seed)` and return its id")
        return seed_id

    async def _restore(self, run: Run, ctx: Context, recorder: Recorder | None) -> str | None:
        """Puts back what earlier turns and runs have done. Gives the seed's id, if there is one."""
        try:
            seed_id = self._codec.load(ctx.state[_STATE_KEY], run) if ctx.resumed else None
            recorded_seed_id = recorder.restore() if recorder else None
            return recorded_seed_id if seed_id is None else seed_id
        except (ValueError, KeyError) as error:
            logger.error("Task %s does not fit this flow's nodes and types: %r", ctx.task_id, error)
            run.paused.clear()
            await self.on_paused_cancel(ctx)
            raise TaskFailed("The flow has changed since this task paused.") from error

    async def aclose(self) -> None:
        await self._runtime.close()


flow_handler = FlowHandler


def _asking(question: PendingQuestion) -> Ending:
    ask = AuthRequired if question.needs_auth else InputRequired
    return ask(question.text, *question.attachments)


async def _show_then_ask(question: PendingQuestion, run: Run) -> AsyncIterator[Artifact]:
    try:
        for artifact in question.output:
            if artifact.parts:
                # A remote agent's ids may be the same as this task's, or another agent's.
                yield replace(artifact, artifact_id=new_id())
    except BaseException:
        await run.abandon()
        raise
    raise _asking(question)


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
