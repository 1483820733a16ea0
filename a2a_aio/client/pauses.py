"""What tasks held when they paused. Other servers do not say which turn made an artifact."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from ..protocol.model import EARLIER_ARTIFACTS, Artifact, Task, TaskStatus
from ..protocol.wire import encode

MAX_REMEMBERED_TASKS = 10_000


def _fingerprint(artifact: Artifact) -> int:
    """The same however the text was cut into parts. An id alone may be used again next turn."""
    others = [(part.raw, part.url, part.data) for part in artifact.parts if part.text is None]
    return hash((artifact.artifact_id, artifact.text, encode(others)))


def _status_fingerprint(status: TaskStatus) -> tuple[str | None, int | None]:
    question = status.message
    return status.timestamp, hash((question.message_id, question.text)) if question else None


def names_its_turns(task: Task) -> bool:
    return EARLIER_ARTIFACTS in (task.metadata or ())


def with_earlier(task: Task, ids: Iterable[str]) -> Task:
    earlier = list(ids)
    if not (earlier or names_its_turns(task)):
        return task
    return replace(task, metadata=(task.metadata or {}) | {EARLIER_ARTIFACTS: earlier})


class Pause(msgspec.Struct, frozen=True):
    timestamp: str | None
    question: int | None
    artifacts: frozenset[int]

    @classmethod
    def of(cls, task: Task) -> Pause:
        return cls(*_status_fingerprint(task.status), frozenset(map(_fingerprint, task.artifacts)))

    def is_over(self, status: TaskStatus) -> bool:
        """Whether `status` is a later one. A server may drop a question that has its answer."""
        timestamp, question = _status_fingerprint(status)
        return timestamp != self.timestamp or question not in (None, self.question)

    def mark(self, task: Task) -> Task:
        """`task`, with the artifacts that it had at this pause filed under earlier turns."""
        if names_its_turns(task) or not self.artifacts:
            return task
        old = (item for item in task.artifacts if _fingerprint(item) in self.artifacts)
        return with_earlier(task, (item.artifact_id for item in old))


class Pauses:
    """For each recent task, its latest pause and the one that this client last answered."""

    def __init__(self) -> None:
        self._tasks: OrderedDict[str, tuple[Pause, Pause | None]] = OrderedDict()

    def answer(self, task_id: str | None) -> Pause | None:
        if task_id is None or task_id not in self._tasks:
            return None
        latest, _ = self._tasks[task_id]
        self._tasks[task_id] = latest, latest
        return latest

    def answered(self, task_id: str) -> Pause | None:
        return self._tasks[task_id][1] if task_id in self._tasks else None

    def note(self, task: Task) -> Task:
        """Remembers `task` if it is paused, and gives it back with its earlier turns marked."""
        answered = self.answered(task.id)
        if task.state.is_paused:
            self._tasks[task.id] = Pause.of(task), answered
            self._tasks.move_to_end(task.id)
            if len(self._tasks) > MAX_REMEMBERED_TASKS:
                self._tasks.popitem(last=False)
        return answered.mark(task) if answered else task
