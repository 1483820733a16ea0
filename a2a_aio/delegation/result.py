"""How a delegation ended, in terms that its caller can act on."""

from typing import Any, Literal

import msgspec

from ..protocol.hints import TIMED_OUT
from ..protocol.lifecycle import TaskState
from ..protocol.model import DEGRADATION_REASON, Artifact, Message, Task

Status = Literal["success", "degraded", "error", "timeout"]


class DelegationResult(msgspec.Struct, frozen=True):
    status: Status
    team: str
    # In seconds.
    duration: float
    # The answer; after an error or a timeout, as much of it as there was.
    text: str = ""
    artifacts: list[Artifact] = []
    task_id: str | None = None
    context_id: str | None = None
    error: str | None = None
    degradation_reason: str | None = None
    # What the team asks. Answer it by delegating again with this `task_id`.
    question: str | None = None

    def data(self, kind: Any = Any) -> Any:
        """The first data part among its artifacts that fits `kind`, validated."""
        parts = [part for artifact in self.artifacts for part in artifact.parts]
        return Artifact(artifact_id="", parts=parts).data(kind)


def _attachments(message: Message | None) -> list[Artifact]:
    """A message's data and files, which a result's text has no room for."""
    if message and (parts := [part for part in message.parts if part.text is None]):
        return [Artifact(artifact_id=message.message_id, parts=parts)]
    return []


def answered(team: str, duration: float, answer: Task | Message) -> DelegationResult:
    """A turn that completed or paused."""
    reason = answer.metadata.get(DEGRADATION_REASON) if answer.metadata else None
    text, question = answer.text, None
    if isinstance(answer, Message):
        task_id, artifacts = answer.task_id, _attachments(answer)
    else:
        task_id, artifacts = answer.id, answer.output + _attachments(answer.status.message)
        if answer.status.state is not TaskState.COMPLETED:
            reason, question = answer.state.name.lower(), answer.question
            text = "\n".join(filter(None, (answer.output_text, answer.status.text)))
    return DelegationResult(
        "degraded" if reason else "success",
        team,
        duration,
        text,
        artifacts,
        task_id,
        answer.context_id,
        degradation_reason=str(reason) if reason else None,
        question=question,
    )


def unfinished(
    team: str, duration: float, task: Task | None, error: Exception, task_id: str | None
) -> DelegationResult:
    """`task` is what is known of the task, if anything."""
    closing = task and task.status.message
    is_late = isinstance(error, TimeoutError) or (closing and TIMED_OUT in (closing.metadata or ()))
    status: Status = "timeout" if is_late else "error"
    if task is None:
        return DelegationResult(status, team, duration, task_id=task_id, error=str(error))
    reason = task.status.text if task.state.is_final else ""
    return DelegationResult(
        status,
        team,
        duration,
        task.output_text,
        task.output,
        task.id,
        task.context_id,
        error=reason or str(error),
    )
