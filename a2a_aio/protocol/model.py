"""Messages, tasks and their events, in the shape of A2A 1.0."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Self, overload

import msgspec

from .data import data_type, is_pydantic_model, refuse_masked, to_json_values
from .errors import A2AError, InvalidParamsError, UsageError
from .lifecycle import CLOSING, TaskState
from .stamps import new_id

Metadata = dict[str, Any]

# The value of a data part that holds JSON's null, since `None` means "not a data part".
NULL = msgspec.Raw(b"null")

# Metadata keys that this package gives a meaning.
EARLIER_ARTIFACTS = "earlierArtifacts"
HEARTBEAT = "heartbeat"
DEGRADATION_REASON = "degradationReason"
# On a task whose durable handler a crash or a shutdown has interrupted: 2, 3 and so on.
ATTEMPT = "attempt"
# On the closing message of a task that failed only because its process ended.
RETRYABLE = "retryable"
# Google's Agent Development Kit marks a model's reasoning, and text that it will send again whole.
_ADK_THOUGHT = "adk_thought"
_ADK_PARTIAL = "adk_partial"


class Model(
    msgspec.Struct,
    rename="camel",
    omit_defaults=True,
    frozen=True,
    gc=False,
    # An unknown key may be a known one spelt differently: it sends us to the tolerant reader.
    forbid_unknown_fields=True,
):
    """The base of every protocol object. Instances are shared: never change their contents."""


class Role(StrEnum):
    USER = "ROLE_USER"
    AGENT = "ROLE_AGENT"


class Part(Model, frozen=True):
    """One piece of content: exactly one of `text`, `raw`, `url` and `data`."""

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = None
    metadata: Metadata | None = None
    filename: str | None = None
    media_type: str | None = None

    def __post_init__(self) -> None:
        if (self.text is None) + (self.raw is None) + (self.url is None) + (self.data is None) != 3:
            raise UsageError("a part needs exactly one of `text`, `raw`, `url` and `data`")

    @property
    def is_file(self) -> bool:
        return self.raw is not None or self.url is not None


def is_thought(part: Part) -> bool:
    """Whether it is an agent's reasoning, which is no part of its answer."""
    return bool(part.metadata and part.metadata.get(_ADK_THOUGHT) is True)


def _texts(parts: list[Part]) -> list[str]:
    return [
        part.text
        for part in parts
        if part.text is not None and not (part.metadata and is_thought(part))
    ]


def as_part(content: Any) -> Part:
    """Text, bytes, a part, or anything with a JSON form, such as a dict or a model, as a part."""
    if isinstance(content, str):
        return Part(text=content)
    if isinstance(content, Part):
        return content
    if isinstance(content, bytes | bytearray | memoryview):
        return Part(raw=bytes(content), media_type="application/octet-stream")
    try:
        data = to_json_values(content)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"a {type(content).__name__} cannot be sent: {error}") from error
    return Part(data=NULL if data is None else data, media_type="application/json")


# Content of these kinds is a part as it stands. Any other is text or data.
NOT_DATA = (Part, bytes, bytearray, memoryview)


def is_list_of_parts(content: Any) -> bool:
    """A list that holds a part or a file is. One of plain JSON is a single data part."""
    return isinstance(content, list | tuple) and any(isinstance(it, NOT_DATA) for it in content)


def as_parts(content: Any) -> list[Part]:
    if type(content) is str:
        return [Part(content)]
    return list(map(as_part, content)) if is_list_of_parts(content) else [as_part(content)]


def bare_media_type(media_type: str) -> str:
    """Without parameters such as the charset."""
    return media_type.partition(";")[0].strip().lower()


class _Content(Model, frozen=True):
    """The ways to read something that has parts."""

    def _parts(self) -> Iterable[Part]:
        raise NotImplementedError

    @property
    def files(self) -> list[Part]:
        return [part for part in self._parts() if part.is_file]

    @overload
    def data(self) -> Any: ...
    @overload
    def data[T](self, kind: type[T]) -> T: ...
    def data(self, kind: Any = Any) -> Any:
        """The first data part that fits `kind`, validated."""
        problem, reader = None, data_type(kind)
        for part in self._parts():
            if part.data is not None:
                try:
                    return reader.convert(part.data)
                except msgspec.ValidationError as error:
                    problem = problem or f"the data part does not fit: {error}"
        raise InvalidParamsError(problem or "a data part is required, and there is none")


class Message(_Content, frozen=True, kw_only=True):
    message_id: str
    role: Role
    parts: list[Part]
    context_id: str | None = None
    task_id: str | None = None
    metadata: Metadata | None = None
    extensions: list[str] = []
    reference_task_ids: list[str] = []

    @classmethod
    def user(cls, *content: Any, **fields: Any) -> Self:
        """A caller's message, with one part for each piece of content."""
        for piece in content:
            if type(piece) is not str and is_pydantic_model(type(piece)):
                try:
                    refuse_masked(type(piece), to_json_values(piece))
                except TypeError as error:
                    raise UsageError(f"{error}; send it in a dict") from None
        return cls._of(Role.USER, content, fields)

    @classmethod
    def agent(cls, *content: Any, **fields: Any) -> Self:
        """An agent's message, with one part for each piece of content."""
        return cls._of(Role.AGENT, content, fields)

    @classmethod
    def _of(cls, role: Role, content: Iterable[Any], fields: dict[str, Any]) -> Self:
        if "message_id" not in fields:
            fields["message_id"] = new_id()
        return cls(
            role=role, parts=[part for piece in content for part in as_parts(piece)], **fields
        )

    def _parts(self) -> Iterable[Part]:
        return self.parts

    @property
    def text(self) -> str:
        """The text parts, one to a line, without an agent's thoughts."""
        if self.role is Role.AGENT:
            return "\n".join(_texts(self.parts))
        return "\n".join([part.text for part in self.parts if part.text is not None])


class Artifact(_Content, frozen=True, kw_only=True):
    artifact_id: str = msgspec.field(default_factory=new_id)
    parts: list[Part]
    name: str | None = None
    description: str | None = None
    metadata: Metadata | None = None
    extensions: list[str] = []

    def _parts(self) -> Iterable[Part]:
        return self.parts

    @property
    def text(self) -> str:
        """The text parts run together, since they are often the chunks of a stream."""
        return "".join(_texts(self.parts))


def is_partial(item: Artifact | Message) -> bool:
    """Whether it only previews text that the agent will send again, whole."""
    if item.metadata and _ADK_PARTIAL in item.metadata:
        return item.metadata[_ADK_PARTIAL] is True
    metadata = item.parts[0].metadata if item.parts else None
    return bool(metadata and metadata.get(_ADK_PARTIAL) is True)


def _without_previews(artifacts: list[Artifact]) -> list[Artifact]:
    """A preview counts only while there is no other text."""
    has_text = any(each.text for each in artifacts if not is_partial(each))
    return [each for each in artifacts if not is_partial(each) or (each.text and not has_text)]


class TaskStatus(Model, frozen=True):
    state: TaskState
    message: Message | None = None
    timestamp: str | None = None

    @property
    def text(self) -> str:
        return self.message.text if self.message else ""


class Task(_Content, frozen=True, kw_only=True):
    id: str
    context_id: str | None = None
    status: TaskStatus
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: Metadata | None = None

    @property
    def state(self) -> TaskState:
        return self.status.state

    @property
    def output(self) -> list[Artifact]:
        """The artifacts of the latest turn."""
        latest = self.artifacts.copy()
        if self.metadata and (earlier := earlier_artifacts(self.metadata)):
            latest = [artifact for artifact in latest if artifact.artifact_id not in earlier]
        for artifact in latest:
            if is_partial(artifact):
                return _without_previews(latest)
        return latest

    @property
    def output_text(self) -> str:
        """The text of the latest turn's artifacts, one artifact to a line."""
        return "\n".join(filter(None, [artifact.text for artifact in self.output]))

    @property
    def text(self) -> str:
        """The latest turn's output, or else its question or closing message."""
        return self.output_text or (self.status.text if self.state in CLOSING else "")

    @property
    def question(self) -> str | None:
        """What a paused task asks for. It is never empty."""
        return question_in(self.status.message) if self.state.is_paused else None

    def with_history(self, length: int | None) -> Task:
        """With only the latest `length` messages, or with all of them."""
        if length is None:
            return self
        return msgspec.structs.replace(self, history=self.history[-length:] if length else [])

    def _parts(self) -> Iterable[Part]:
        for artifact in self.output:
            yield from artifact.parts
        if self.status.message and self.state in CLOSING:
            yield from self.status.message.parts


def question_in(message: Message | None) -> str:
    """Its text, or else its data as JSON."""
    parts = message.parts if message else []
    data = (msgspec.json.encode(part.data).decode() for part in parts if part.data is not None)
    return (message and message.text) or "\n".join(data) or "The agent waits for an answer."


def parts_of(answer: Task | Message) -> list[Part]:
    """A message's parts, or those of a task's latest output and of its status, in any state."""
    holders = [answer] if isinstance(answer, Message) else [*answer.output, answer.status.message]
    return [part for holder in holders if holder for part in holder.parts]


def earlier_artifacts(metadata: Metadata | None) -> set[str]:
    """The ids of the artifacts that a task's earlier turns made."""
    ids = metadata.get(EARLIER_ARTIFACTS) if metadata else None
    return {item for item in ids if isinstance(item, str)} if isinstance(ids, list) else set()


class TaskStatusUpdateEvent(Model, frozen=True, kw_only=True):
    task_id: str = ""
    context_id: str | None = None
    status: TaskStatus
    metadata: Metadata | None = None


class TaskArtifactUpdateEvent(Model, frozen=True, kw_only=True):
    task_id: str = ""
    context_id: str | None = None
    artifact: Artifact
    append: bool = False
    last_chunk: bool = False
    metadata: Metadata | None = None


Event = Task | Message | TaskStatusUpdateEvent | TaskArtifactUpdateEvent


class StreamResponse(Model, frozen=True):
    """One event on the wire, under the name of its kind. A send's answer has this form too."""

    artifact_update: TaskArtifactUpdateEvent | None = None
    status_update: TaskStatusUpdateEvent | None = None
    task: Task | None = None
    message: Message | None = None

    def __post_init__(self) -> None:
        if not (self.artifact_update or self.status_update or self.task or self.message):
            raise ValueError("expected `task`, `message`, `statusUpdate` or `artifactUpdate`")

    @property
    def event(self) -> Event:
        event = self.artifact_update or self.status_update or self.task or self.message
        assert event is not None
        return event


def wrap(event: Event) -> StreamResponse:
    if type(event) is TaskArtifactUpdateEvent:
        return StreamResponse(event)
    if type(event) is TaskStatusUpdateEvent:
        return StreamResponse(status_update=event)
    if isinstance(event, Task):
        return StreamResponse(task=event)
    assert isinstance(event, Message)
    return StreamResponse(message=event)


class RemoteTaskError(A2AError):
    """A task ended failed, rejected or canceled. `task` holds what it made until then."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.task_id = task.id
        self.state = task.status.state
        self.reason = task.status.text
        summary = f"task {task.id} ended {self.state.label}"
        super().__init__(f"{summary}: {self.reason}" if self.reason else summary)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task,)
