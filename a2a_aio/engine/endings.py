"""What a handler raises to end its turn. Their content is for the caller to read."""

from typing import Any, ClassVar

from ..protocol.hints import GOES_ON, SIGN_IN_AGAIN, STARTS_OVER
from ..protocol.lifecycle import TaskState
from ..protocol.model import Message


class Ending(Exception):
    """Takes text, any other content of a message, or a whole `Message`."""

    state: ClassVar[TaskState]

    @property
    def message(self) -> Message | None:
        content: tuple[Any, ...] = self.args
        if len(content) == 1 and isinstance(content[0], Message):
            return content[0]
        pieces = [str(piece) if isinstance(piece, Exception) else piece for piece in content]
        return Message.agent(*pieces) if pieces else None


class InputRequired(Ending):
    """Pauses the task with a question. The answer calls the handler again."""

    state = TaskState.INPUT_REQUIRED


class AuthRequired(Ending):
    """Pauses the task until the caller has signed in somewhere, and says so in a new message."""

    state = TaskState.AUTH_REQUIRED


class SignInAgain(AuthRequired):
    """A call on the caller's behalf has no token to exchange. Any new message brings one."""

    def __init__(self) -> None:
        super().__init__(sign_in_question(goes_on=False))

    def __str__(self) -> str:
        return "the user must sign in again; let this error pass, and the task will ask them"


def sign_in_question(goes_on: bool) -> Message:
    text = "Your sign-in has run out. Send your message again with a new token."
    return Message.agent(text, metadata={SIGN_IN_AGAIN: GOES_ON if goes_on else STARTS_OVER})


class TaskFailed(Ending):
    """Ends the task as failed."""

    state = TaskState.FAILED


class TaskRejected(Ending):
    """Ends the task as one that the agent will not do."""

    state = TaskState.REJECTED


ENDINGS = {kind.state: kind for kind in (InputRequired, AuthRequired, TaskFailed, TaskRejected)}


def ending_in(error: BaseException) -> Ending | None:
    """The ending that was raised, even in a `TaskGroup`, unless a real error came with it."""
    if isinstance(error, ExceptionGroup) and error.split(Ending)[1] is None:
        return ending_in(error.exceptions[0])
    return error if isinstance(error, Ending) else None
