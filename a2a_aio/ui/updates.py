"""What the script is told to draw, made from the client's events and tasks. No I/O."""

import re
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from ..auth import TokenError
from ..client import Stream, StreamEvent
from ..protocol.errors import (
    A2AError,
    HttpRefusal,
    TaskNotFoundError,
    TransportError,
    UnsupportedOperationError,
)
from ..protocol.lifecycle import CLOSING, UNSUCCESSFUL, TaskState
from ..protocol.model import (
    DEGRADATION_REASON,
    Event,
    Message,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    bare_media_type,
    earlier_artifacts,
    parts_of,
    question_in,
    wrap,
)
from .json_text import json_text, short_json_text

# Controls, path separators, and the marks that could make `gnp.exe` read as `exe.png`.
_UNSAFE_IN_NAMES = re.compile(r"[\x00-\x1f\x7f-\x9f/\\\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_LONGEST_NAME = 200
SUMMARY_LENGTH = 120
_KINDS = msgspec.structs.fields(StreamResponse)


class View(msgspec.Struct, rename="camel", omit_defaults=True):
    """The base of what goes to the script."""


class PartView(View):
    """A data part, as `json`, or a file."""

    json: str | None = None
    filename: str | None = None
    media_type: str | None = None
    raw: bytes | None = None
    url: str | None = None


class MessageView(View):
    text: str
    parts: list[PartView]


class EventView(View):
    kind: str
    summary: str
    json: str


class ErrorView(View):
    message: str
    needs_token: bool = False
    # The task cannot be answered or followed, so the page should let go of it.
    is_task_gone: bool = False


class Update(View):
    """One line of a response. It changes the latest turn on the page."""

    # A message from the task's history, with which a new turn begins.
    sent: MessageView | None = None
    task_id: str | None = None
    context_id: str | None = None
    state: str | None = None
    text: str = ""
    # Whether `text` takes the place of the text so far.
    rewrites: bool = False
    progress: str = ""
    # How many of the parts so far stay. `parts` follow them.
    kept_parts: int | None = None
    parts: list[PartView] = []
    question: str | None = None
    # Why the task failed, or what the agent said beside its output.
    note: str = ""
    event: EventView | None = None
    is_over: bool = False
    error: ErrorView | None = None


def error_update(error: A2AError) -> Update:
    status = error.status if isinstance(error, TransportError) else None
    status = error.http_status if isinstance(error, HttpRefusal) else status
    needs_token = status == 401 or isinstance(error, TokenError)
    is_gone = isinstance(error, TaskNotFoundError | UnsupportedOperationError)
    return Update(error=ErrorView(str(error), needs_token, is_gone))


def _not_text(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if part.text is None]


def _name_of(file: Part) -> str:
    return _UNSAFE_IN_NAMES.sub("_", file.filename or "file")[-_LONGEST_NAME:]


def _part_views(parts: Iterable[Part]) -> list[PartView]:
    return [
        PartView(
            filename=_name_of(part),
            media_type=bare_media_type(part.media_type or ""),
            raw=part.raw,
            url=part.url,
        )
        if part.is_file
        else PartView(json=json_text(part.data))
        for part in _not_text(parts)
    ]


def event_view(event: Event) -> EventView:
    wrapped = wrap(event)
    kind = next(it.encode_name for it in _KINDS if getattr(wrapped, it.name) is not None)
    return EventView(kind, _summary(event)[:SUMMARY_LENGTH], short_json_text(wrapped))


def _summary(event: Event) -> str:
    if isinstance(event, Message):
        return summary_of(event.parts)
    if isinstance(event, TaskArtifactUpdateEvent):
        return summary_of(event.artifact.parts)
    return ": ".join(filter(None, [event.status.state.label, event.status.text]))


def summary_of(parts: list[Part]) -> str:
    """The start of the first part, for a row of a list."""
    if not parts:
        return ""
    if (part := parts[0]).is_file:
        return _name_of(part)
    text = msgspec.json.encode(part.data).decode() if part.text is None else part.text
    return text[:SUMMARY_LENGTH]


def history_updates(task: Task) -> Iterator[Update]:
    """The task's earlier turns, and the message that began its latest."""
    turns: list[Update] = []
    for message in task.history:
        if message.role is Role.USER:
            turns.append(Update(sent=MessageView(message.text, _part_views(message.parts))))
        elif turns:
            turns[-1].question = question_in(message)
    if len(turns) > 1:
        # A task does not say which of its earlier turns made an artifact.
        ids = earlier_artifacts(task.metadata)
        earlier = [artifact for artifact in task.artifacts if artifact.artifact_id in ids]
        turns[-2].text = "\n".join(filter(None, (artifact.text for artifact in earlier)))
        turns[-2].parts = _part_views(part for artifact in earlier for part in artifact.parts)
    if turns:
        turns[-1].question = None
    yield from turns


class TurnUpdates:
    """Makes the updates of one turn. It knows which parts the page has, so a file goes once."""

    def __init__(self) -> None:
        self._shown: list[Part] = []
        self._is_named = False

    def of_event(self, stream: Stream, arrival: StreamEvent) -> Update:
        event = arrival.event
        update = Update(progress=arrival.progress, event=event_view(event))
        if arrival.state not in (*CLOSING, TaskState.UNSPECIFIED):
            update.state = arrival.state.label
        # The text of a pause may be its question, which the last update gives apart.
        if not arrival.state.is_paused:
            update.rewrites = arrival.rewrites
            update.text = stream.text if arrival.rewrites else arrival.text
        is_chunk = (
            isinstance(event, TaskArtifactUpdateEvent)
            and event.append
            and not _not_text(event.artifact.parts)
        )
        # `stream.task` costs as much as the task is long, so a chunk of text does without it.
        if self._is_named and is_chunk:
            return update
        answer = stream.task or stream.message
        return self._with_parts(update, answer) if answer else update

    def of_answer(self, answer: Task | Message) -> Update:
        """The last update, which has the whole text."""
        update = Update(text=answer.text, rewrites=True, is_over=True)
        if isinstance(answer, Task):
            update.state, update.question = answer.state.label, answer.question
            if answer.state.is_paused or answer.state in UNSUCCESSFUL:
                update.text = answer.output_text
            if not answer.question and answer.status.text != update.text:
                update.note = answer.status.text
        if reason := (answer.metadata or {}).get(DEGRADATION_REASON):
            update.note = f"{update.note}\nThis answer is degraded: {reason}".lstrip()
        return self._with_parts(update, answer)

    def _with_parts(self, update: Update, answer: Task | Message) -> Update:
        parts, kept = _not_text(parts_of(answer)), 0
        while kept < min(len(parts), len(self._shown)) and parts[kept] == self._shown[kept]:
            kept += 1
        self._shown, self._is_named = parts, True
        return replace(
            update,
            task_id=answer.id if isinstance(answer, Task) else None,
            context_id=answer.context_id,
            kept_parts=kept,
            parts=_part_views(parts[kept:]),
        )
