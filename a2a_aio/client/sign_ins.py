"""Carries on a task that an agent further down has paused, only for want of the user's token.

The message is sent again, and so with a token that is exchanged anew. If the user's own has run
out as well, that send pauses the calling handler's task instead.
"""

from collections.abc import Awaitable, Callable, Iterable

from msgspec.structs import replace

from ..auth.caller import User
from ..protocol.hints import GOES_ON, SIGN_IN_AGAIN
from ..protocol.lifecycle import TaskState
from ..protocol.model import EARLIER_ARTIFACTS, Message, Task, TaskStatus, earlier_artifacts
from ..protocol.operations import SendMessageRequest
from ..protocol.stamps import new_id

# After this many in one call, only a new sign-in by the user is likely to help.
_MOST_REPEATS = 10


def asks_for_token(status: TaskStatus) -> bool:
    metadata = status.message.metadata if status.message else None
    return status.state is TaskState.AUTH_REQUIRED and SIGN_IN_AGAIN in (metadata or ())


def goes_on(paused: Task) -> bool:
    """Whether its next turn's output follows on from this one's."""
    question = paused.status.message
    return bool(question and (question.metadata or {}).get(SIGN_IN_AGAIN) == GOES_ON)


class SignIns:
    """Owns one call's repeats, and makes their turns read as one."""

    def __init__(self, user: User, request: SendMessageRequest) -> None:
        self._user = user
        self._request = request
        self._repeats = 0
        # The artifacts of the turns that the latest one follows on from.
        self.continued: set[str] = set()
        # The task, once it has asked for a token.
        self.paused_id: str | None = None

    def has_run_out(self, error: Exception) -> bool:
        return isinstance(error, self._user.sign_in_again)

    def next_request(self, answer: Task | Message | None) -> SendMessageRequest | None:
        """None if that is the call's answer."""
        if not (isinstance(answer, Task) and asks_for_token(answer.status)):
            return None
        self._repeats, self.paused_id = self._repeats + 1, answer.id
        if self._repeats > _MOST_REPEATS:
            raise self._user.sign_in_again
        if goes_on(answer):
            self.continued.update(artifact.artifact_id for artifact in answer.output)
        ids = {"message_id": new_id(), "task_id": answer.id, "context_id": answer.context_id}
        return replace(self._request, message=replace(self._request.message, **ids))

    def whole(self, task: Task) -> Task:
        return with_output_of(self.continued, task)


def with_output_of(continued: Iterable[str], task: Task) -> Task:
    """With those artifacts of earlier turns counted as the latest turn's."""
    if not continued:
        return task
    earlier = list(earlier_artifacts(task.metadata).difference(continued))
    return replace(task, metadata=(task.metadata or {}) | {EARLIER_ARTIFACTS: earlier})


async def send_for(
    user: User,
    request: SendMessageRequest,
    send: Callable[[SendMessageRequest], Awaitable[Task | Message]],
) -> Task | Message:
    sign_ins, answer = SignIns(user, request), await send(request)
    while again := sign_ins.next_request(answer):
        answer = await send(again)
    return sign_ins.whole(answer) if isinstance(answer, Task) else answer
