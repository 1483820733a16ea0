"""Folds events into a task."""

from collections.abc import Callable

from msgspec.structs import replace

from .lifecycle import PAUSED, RUNNING
from .model import (
    ATTEMPT,
    DEGRADATION_REASON,
    EARLIER_ARTIFACTS,
    Artifact,
    Event,
    Message,
    Metadata,
    Part,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
    earlier_artifacts,
)

# Joining now and then keeps a long stream's memory near the size of its text.
_PIECES_PER_BLOCK = 512


def _continues(last: Part, part: Part) -> bool:
    """Whether `part` is more of the plain text in `last`."""
    return (
        part.text is not None
        and last.text is not None
        and not (part.metadata or last.metadata)
        and part.media_type == last.media_type
        and part.filename == last.filename
    )


class _Draft:
    """An artifact that is still growing. Appending takes constant time."""

    __slots__ = ("_blocks", "_head", "_parts", "_pieces")

    def __init__(self, artifact: Artifact) -> None:
        self._head = artifact
        self._parts = list(artifact.parts)
        # Text that follows the last part and is not yet joined to it.
        self._blocks: list[str] = []
        self._pieces: list[str] = []

    def extend(self, more: Artifact) -> None:
        for part in more.parts:
            if self._parts and _continues(self._parts[-1], part):
                assert part.text is not None
                self.add_text(part.text)
            else:
                self._join()
                self._parts.append(part)
        if more.metadata or more.name or more.description:
            head = self._head
            self._head = replace(
                head,
                name=more.name or head.name,
                description=more.description or head.description,
                metadata=(head.metadata or {}) | (more.metadata or {}) or None,
            )

    def add_text(self, text: str) -> None:
        pieces = self._pieces
        pieces.append(text)
        if len(pieces) >= _PIECES_PER_BLOCK:
            self._blocks.append("".join(pieces))
            pieces.clear()

    def _join(self) -> None:
        if self._pieces or self._blocks:
            last = self._parts[-1]
            text = "".join([last.text or "", *self._blocks, *self._pieces])
            self._parts[-1] = replace(last, text=text)
            self._blocks.clear()
            self._pieces.clear()

    def finish(self) -> Artifact:
        self._join()
        return replace(self._head, parts=self._parts.copy())


class TaskFold:
    """A task as its events have made it so far. Server and client both use this."""

    __slots__ = ("_artifacts", "_earlier", "_metadata", "context_id", "history", "id", "status")

    def __init__(self, task: Task) -> None:
        self.id = task.id
        self.context_id = task.context_id
        self.status = task.status
        self.history = task.history.copy()
        self._metadata = task.metadata
        # Stands in for the metadata's list of earlier artifacts, which would be slow to search.
        self._earlier: dict[str, None] | None = None
        self._artifacts: dict[str, Artifact | _Draft] = {}
        for artifact in task.artifacts:
            self._add(artifact, append=True)

    @property
    def metadata(self) -> Metadata | None:
        if self._earlier is not None:
            earlier, self._earlier = list(self._earlier), None
            self._metadata = (self._metadata or {}) | {EARLIER_ARTIFACTS: earlier}
        return self._metadata

    def add_metadata(self, more: Metadata) -> None:
        known = self.metadata if EARLIER_ARTIFACTS in more else self._metadata
        self._metadata = (known or {}) | more

    def apply(self, event: Event) -> None:
        """Takes in an update. A message joins the history; a task replaces everything."""
        if type(event) is TaskArtifactUpdateEvent:
            self._add(event.artifact, event.append)
            if self._metadata:
                self._claim_for_this_turn(event.artifact.artifact_id)
        elif type(event) is TaskStatusUpdateEvent:
            if self.status.state in PAUSED and event.status.state in RUNNING:
                self.begin_turn()
            self.status = event.status
            if event.metadata:
                self.add_metadata(event.metadata)
        elif isinstance(event, Message):
            self.history.append(event)
        else:
            assert isinstance(event, Task)
            TaskFold.__init__(self, event)

    def text_adder(self, artifact_id: str) -> Callable[[str], None]:
        """Takes more of the text that was just applied. It is good until the next update."""
        return self._draft(artifact_id).add_text

    def begin_turn(self) -> None:
        """Files the question under history, and the artifacts so far under earlier turns."""
        if self.status.message:
            self.history.append(self.status.message)
        metadata = dict(self.metadata or {})
        metadata.pop(DEGRADATION_REASON, None)
        self._metadata = metadata | {EARLIER_ARTIFACTS: list(self._artifacts)}

    def _add(self, artifact: Artifact, append: bool) -> None:
        name = artifact.artifact_id
        if append and name in self._artifacts:
            self._draft(name).extend(artifact)
        else:
            self._artifacts[name] = artifact

    def _draft(self, artifact_id: str) -> _Draft:
        known = self._artifacts[artifact_id]
        if isinstance(known, Artifact):
            known = self._artifacts[artifact_id] = _Draft(known)
        return known

    def _claim_for_this_turn(self, artifact_id: str) -> None:
        if self._earlier is None:
            listed = (self._metadata or {}).get(EARLIER_ARTIFACTS)
            if not isinstance(listed, list):
                return
            self._earlier = dict.fromkeys(each for each in listed if isinstance(each, str))
        self._earlier.pop(artifact_id, None)

    def is_from_earlier_turn(self, artifact_id: str) -> bool:
        if self._earlier is None:
            return artifact_id in earlier_artifacts(self._metadata)
        return artifact_id in self._earlier

    def put(self, artifact: Artifact) -> None:
        """Sets an artifact, and leaves it in the turn that it was of."""
        self._artifacts[artifact.artifact_id] = artifact

    def has_artifact(self, artifact_id: str) -> bool:
        return artifact_id in self._artifacts

    def artifact(self, artifact_id: str) -> Artifact | None:
        item = self._artifacts.get(artifact_id)
        return item.finish() if isinstance(item, _Draft) else item

    def artifacts(self) -> list[Artifact]:
        return [
            item.finish() if isinstance(item, _Draft) else item for item in self._artifacts.values()
        ]

    def snapshot(self) -> Task:
        return Task(
            id=self.id,
            context_id=self.context_id,
            status=self.status,
            artifacts=self.artifacts(),
            history=self.history.copy(),
            metadata=self.metadata,
        )


def merge_chunks(events: list[Event]) -> list[Event]:
    """Events with the same effect, in which each run of chunks for one artifact is one event.

    A chunk with `lastChunk` or metadata ends its run, and the joined event bears those marks.
    """
    if len(events) < 2:
        return events
    merged: list[Event] = []
    run: list[TaskArtifactUpdateEvent] = []
    for event in (*events, None):
        if run and not extends(run[-1], event):
            draft = _Draft(run[0].artifact)
            for chunk in run[1:]:
                draft.extend(chunk.artifact)
            merged.append(replace(run[-1], artifact=draft.finish(), append=run[0].append))
            run = []
        if type(event) is TaskArtifactUpdateEvent:
            run.append(event)
        elif event is not None:
            merged.append(event)
    return merged


def extends(last: TaskArtifactUpdateEvent | None, event: Event | None) -> bool:
    """Whether `merge_chunks` would join these two."""
    return (
        last is not None
        and type(event) is TaskArtifactUpdateEvent
        and event.append
        and event.artifact.artifact_id == last.artifact.artifact_id
        and not (last.last_chunk or last.metadata)
    )


def status_update(task: Task) -> TaskStatusUpdateEvent:
    """The event that announces a task's present status."""
    said = None
    if metadata := task.metadata:
        said = {key: metadata[key] for key in (DEGRADATION_REASON, ATTEMPT) if metadata.get(key)}
    return TaskStatusUpdateEvent(
        task_id=task.id,
        context_id=task.context_id,
        status=task.status,
        metadata=said or None,
    )
