"""What a stream's caller has been given so far. No I/O."""

from collections.abc import Callable

from msgspec.structs import replace

from ..protocol.chunks import TextDelta
from ..protocol.errors import InvalidAgentResponseError
from ..protocol.fold import TaskFold
from ..protocol.lifecycle import UNSUCCESSFUL, TaskState
from ..protocol.model import (
    Event,
    Message,
    Part,
    Task,
    TaskArtifactUpdateEvent,
    is_partial,
    is_thought,
)
from ..protocol.sizes import artifact_bytes, part_bytes
from .stream_event import StreamEvent
from .transcript import Transcript

# What a stream may add to its task, so that an endless one cannot fill the memory.
MAX_TURN_BYTES = 512 * 2**20


def _thoughts(parts: list[Part]) -> str:
    return "".join([part.text or "" for part in parts if part.metadata and is_thought(part)])


def progress_in(message: Message | None) -> str:
    """Unlike `Message.text`, this includes the agent's thoughts."""
    return "\n".join([it.text for it in message.parts if it.text is not None]) if message else ""


class Delivered:
    """Owns the task and the text as the caller knows them. Only a `Reconciler` changes them.

    Each method takes what is known to be new, and gives the event by which the caller learns it.
    """

    __slots__ = ("_add_text", "_bytes", "_state", "fold", "shows_previews", "transcript")

    _add_text: Callable[[str], None]
    _state: TaskState

    def __init__(self) -> None:
        self.fold: TaskFold | None = None
        self.transcript = Transcript()
        self.shows_previews = True
        self._bytes = 0

    @property
    def text(self) -> str:
        task = self.fold.snapshot() if self.fold else None
        if not (preview := self.transcript.preview):
            return task.text if task else ""
        texts = [each.text for each in task.output if not is_partial(each)] if task else []
        return "\n".join(filter(None, texts)) + preview

    def count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_TURN_BYTES:
            raise _too_much()

    def begin_run(self, chunk: TaskArtifactUpdateEvent) -> bool:
        """Whether chunks like this one, which has just been added, may go to `add_delta`."""
        name = chunk.artifact.artifact_id
        if not (self.fold and self.transcript.passes_straight(name)):
            return False
        self._add_text, self._state = self.fold.text_adder(name), self.fold.status.state
        return True

    def add_delta(self, delta: TextDelta) -> StreamEvent:
        text = delta.text
        # Every chunk of a stream comes this way, so it is spared the call to `count`.
        self._bytes += len(text)
        if self._bytes > MAX_TURN_BYTES:
            raise _too_much()
        self._add_text(text)
        return StreamEvent(delta, self._state, text)

    def add_update(self, update: TaskArtifactUpdateEvent) -> StreamEvent:
        fold, artifact, transcript = self.fold, update.artifact, self.transcript
        assert fold is not None
        name, state = artifact.artifact_id, fold.status.state
        self.count(_size_of(update))
        if is_partial(artifact):
            return self._event(update, state, self._add_preview(fold, update), artifact.parts)
        old = None if update.append else fold.artifact(name)
        if old:
            self.count(-artifact_bytes(old))
        if old and not (is_partial(old) or fold.is_from_earlier_turn(name)):
            text = transcript.replace(name, old.text, artifact.text, update.last_chunk)
        else:
            text = transcript.add(name, artifact.text, update.last_chunk)
        fold.apply(update)
        return self._event(update, state, text, artifact.parts)

    def _add_preview(self, fold: TaskFold, update: TaskArtifactUpdateEvent) -> str:
        """ADK sends each piece of a preview in place of the last, and then empties it."""
        text = update.artifact.text if self.shows_previews else ""
        if text:
            fold.apply(replace(update, append=True))
        elif not update.artifact.text:
            fold.apply(update)
        return self.transcript.add_preview(text)

    def add_reply(self, message: Message, text: str) -> StreamEvent:
        """A message with no task. One may yet follow, and bring an answer of its own."""
        shown = self.transcript.add_preview(text)
        return self._event(message, TaskState.COMPLETED, shown, message.parts)

    def close(self, event: Event, task: Task) -> StreamEvent:
        """`task` is how the turn has ended."""
        self.fold, message = TaskFold(task), task.status.message
        if task.state in UNSUCCESSFUL:
            text = self.transcript.give_up()
        else:
            text = self.transcript.conclude("" if self.transcript.current else task.text)
        return self._event(event, task.state, text, message.parts if message else [])

    def _event(self, event: Event, state: TaskState, text: str, parts: list[Part]) -> StreamEvent:
        rewrites, self.transcript.rewrites = self.transcript.rewrites, False
        return StreamEvent(event, state, text, _thoughts(parts), rewrites)


def _size_of(update: TaskArtifactUpdateEvent) -> int:
    if update.append and not update.artifact.metadata:
        return sum(map(part_bytes, update.artifact.parts))
    return artifact_bytes(update.artifact)


def _too_much() -> InvalidAgentResponseError:
    return InvalidAgentResponseError(
        f"the agent has streamed more than the limit of {MAX_TURN_BYTES} bytes"
    )
