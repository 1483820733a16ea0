"""An A2A agent as a node."""

import dataclasses
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from .._util.arguments import settled
from .._util.current import delegation_depth
from ..client import A2AClient
from ..client.sign_ins import with_output_of
from ..engine.context import Context
from ..engine.endings import AuthRequired, Ending, InputRequired, SignInAgain, TaskFailed
from ..protocol.data import is_pydantic_model, to_json_values
from ..protocol.errors import UsageError
from ..protocol.hints import DEPTH, MAX_DEPTH
from ..protocol.lifecycle import TaskState
from ..protocol.model import (
    DEGRADATION_REASON,
    EARLIER_ARTIFACTS,
    Artifact,
    Message,
    Task,
    parts_of,
)
from .artifacts import text_of
from .declaration import Consumes
from .nodes import Node
from .step import Step

# In a served flow's `ctx.state`: why an answer that the run holds is degraded.
DEGRADED_KEY = "flow_degraded"
# There too: by remote task, the text or data that the caller got with a question, and that then
# turned out to be the task's answer.
SHOWN_KEY = "flow_shown"


def _has_text(kind: type[Any]) -> bool:
    if dataclasses.is_dataclass(kind):
        return any(field.name == "text" for field in dataclasses.fields(kind))
    return "text" in (kind.model_fields if is_pydantic_model(kind) else kind.__struct_fields__)


def _without_text(artifact: Artifact) -> Artifact:
    return replace(artifact, parts=[part for part in artifact.parts if part.text is None])


class RemoteAgent(Node):
    """`target` is a URL, or a client that stays its owner's to close.

    `message_of(data)` gives what to send, and `build_output(reply_text, data)` the artifact. A
    subclass can override `message` and `output` instead, which sees the whole answer.

    With a `skill`, an artifact is sent as data, unless its text is all that it holds. With
    `on_behalf_of=True`, the agent is called for whoever has called the served flow.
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
        skill: str | None = None,
        on_behalf_of: Context | bool = False,
    ) -> None:
        super().__init__(name, consumes=consumes, produces=[output_type], description=description)
        self.output_type = output_type
        self.client = target if isinstance(target, A2AClient) else A2AClient(target)
        self._target = target
        self._skill = skill
        self._on_behalf_of = on_behalf_of
        self._message_of = message_of
        self._build_output = build_output

    async def message(self, data: Any) -> Any:
        if self._message_of:
            return await settled(self._message_of(data))
        text = text_of(data)
        is_typed = self._skill is not None and len(to_json_values(data)) > 1
        return data if text is None or is_typed else text

    def _user(self, served: Context | None) -> Context | None:
        if self._on_behalf_of is not True:
            return self._on_behalf_of or None
        if served is None:
            raise UsageError("`on_behalf_of=True` is for a flow that `flow_handler` serves")
        return served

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
        task_id = run.state.get("task_id")
        # An answer to our own request for a new sign-in is not for the agent.
        answered = run.state.pop("undelivered", len(run.answers) - 1)
        stream = self.client.stream(
            run.answers[answered] if task_id else await self.message(data),
            skill=None if task_id else self._skill,
            on_behalf_of=self._user(run.context),
            task_id=task_id,
            context_id=run.state.get("context_id"),
            metadata={DEPTH: depth},
        )
        try:
            async with stream.cancel_if_abandoned():
                async for event in stream:
                    if event.progress:
                        run.announce(event.progress)
        except SignInAgain:
            sign_ins = stream._sign_ins
            assert sign_ins is not None
            if not task_id and sign_ins.paused_id:
                # The agent has the task, and will take the same message again.
                run.answers.append(Message.user(await self.message(data)))
                task_id, answered = sign_ins.paused_id, len(run.answers) - 1
            if task_id:
                continued = [*run.state.get("continued", ()), *sign_ins.continued]
                run.state.update(task_id=task_id, undelivered=answered, continued=continued)
            raise
        answer = stream.task or stream.message
        assert answer is not None
        if run.context and (reason := (answer.metadata or {}).get(DEGRADATION_REASON)):
            reason = reason if isinstance(reason, str) and reason.isprintable() else "degraded"
            run.context.degrade(reason)
            if not (isinstance(answer, Task) and answer.state.is_paused):
                run.context.state[DEGRADED_KEY] = reason
        if isinstance(answer, Task):
            run.remote_task_id = answer.id
            answer = with_output_of(run.state.pop("continued", ()), answer)
            if answer.state.is_paused:
                raise self._pause(answer, run)
            if task_id and not parts_of(answer):
                answer = await self._with_earlier_output(answer, run)
                if run.context and run.state.get("is_output_shown"):
                    shown = answer.text or next((part.data for part in parts_of(answer)), None)
                    run.context.state.setdefault(SHOWN_KEY, {})[answer.id] = shown
        return await self.output(answer, data)

    def _pause(self, task: Task, run: Step) -> Ending:
        """Notes what resuming or cancelling the task will need, and gives its question."""
        run.state.update(task_id=task.id, context_id=task.context_id, url=self.client.url)
        if task.output:
            run.state["output_ids"] = [artifact.artifact_id for artifact in task.output]
            run.state["is_output_shown"] = task.status.message is not None
        ask = AuthRequired if task.state is TaskState.AUTH_REQUIRED else InputRequired
        if message := task.status.message:
            run.output = task.output
            return ask(task.question, *(part for part in message.parts if part.text is None))
        # With no message, the text of the output is the question.
        run.output = [each for each in map(_without_text, task.output) if each.parts]
        return ask(task.text or task.question)

    async def _with_earlier_output(self, task: Task, run: Step) -> Task:
        """A task that ends with nothing new has the output of its last turn that made any."""
        artifacts = task.artifacts
        if not artifacts and "output_ids" in run.state:
            user = self._user(run.context)
            stored = await self.client.get_task(task.id, history_length=0, on_behalf_of=user)
            artifacts = stored.artifacts
        ids = [artifact.artifact_id for artifact in artifacts]
        earlier = [each for each in ids if each not in run.state.get("output_ids", ids)]
        metadata = (task.metadata or {}) | {EARLIER_ARTIFACTS: earlier}
        return replace(task, artifacts=artifacts, metadata=metadata)

    async def _abandon_for(self, state: dict[str, Any], ctx: Context | None) -> None:
        await self.abandon(state)
        if task_id := state.get("task_id"):
            await self.client._give_up(task_id, self._user(ctx))

    async def close(self) -> None:
        if not isinstance(self._target, A2AClient):
            used, self.client = self.client, A2AClient(self._target)
            await used.close()


remote_agent = RemoteAgent
