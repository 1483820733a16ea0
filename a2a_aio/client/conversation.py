"""Several turns with one agent, each sent with the ids that it needs."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from ..auth.caller import HandlerContext
from ..protocol.errors import TaskNotFoundError, UnsupportedOperationError
from ..protocol.model import Message, RemoteTaskError, Task
from .stream import Stream

# The paused task has ended without us, and must not block every later turn.
_TASK_IS_GONE = (TaskNotFoundError, UnsupportedOperationError)


class _Client(Protocol):
    @property
    def send(self) -> Callable[..., Awaitable[Task | Message]]: ...
    @property
    def stream(self) -> Callable[..., Stream]: ...


class Conversation:
    """A message answers the task that is paused, or else starts a new one in the same context."""

    def __init__(
        self,
        client: _Client,
        context_id: str | None = None,
        task_id: str | None = None,
        skill: str | None = None,
        on_behalf_of: HandlerContext | None = None,
    ) -> None:
        self._skill = skill
        self._on_behalf_of = on_behalf_of
        self._client = client
        self._context_id = context_id
        self._task_id = task_id
        self._stream: Stream | None = None

    @property
    def context_id(self) -> str | None:
        self._look_at_stream()
        return self._context_id

    @property
    def task_id(self) -> str | None:
        """The task that waits for an answer, if one does."""
        self._look_at_stream()
        return self._task_id

    async def send(self, content: Any, **options: Any) -> Task | Message:
        """`A2AClient.send`, with this conversation's ids."""
        try:
            result = await self._client.send(content, **self._next_options() | options)
        except RemoteTaskError as error:
            self._note(error.task)
            raise
        except _TASK_IS_GONE:
            self._task_id = None
            raise
        self._note(result)
        return result

    def stream(self, content: Any, **options: Any) -> Stream:
        """`A2AClient.stream`, with this conversation's ids."""
        self._stream = self._client.stream(content, **self._next_options() | options)
        return self._stream

    def _next_options(self) -> dict[str, Any]:
        self._look_at_stream()
        self._stream = None
        return {
            "task_id": self._task_id,
            "context_id": self._context_id,
            # A task stays with its skill, which may be another than this conversation's.
            "skill": None if self._task_id else self._skill,
            "on_behalf_of": self._on_behalf_of,
        }

    def _look_at_stream(self) -> None:
        if self._stream and (result := self._stream.task or self._stream.message):
            self._note(result)
        elif self._stream and isinstance(self._stream._last_error, _TASK_IS_GONE):
            self._task_id = None

    def _note(self, result: Task | Message) -> None:
        self._context_id = result.context_id or self._context_id
        self._task_id = result.id if isinstance(result, Task) and result.state.is_paused else None
