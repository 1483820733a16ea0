"""Keeps long tasks that have just paused, so that a next turn need not read all earlier ones."""

from collections import OrderedDict
from time import monotonic

from ..protocol.model import Artifact, Message, Task
from ..stores.layout import StoredTask

# A shorter task is read about as quickly as it is checked.
MIN_TURNS = 4
_MAX_BYTES = 16 * 2**20
_MAX_SECONDS = 300.0
# What a turn's objects take in memory, beyond their content.
_TURN_BYTES = 1500
# A short part takes several times its size in memory, so many of them would escape the count.
_MAX_PARTS = 8


def may_keep(task: Task, checked_messages: int) -> bool:
    """For a task that was kept before, only its latest turn is looked through."""
    artifacts = task.output if checked_messages else task.artifacts
    question = [task.status.message] if task.status.message else []
    content: list[Message | Artifact] = [*task.history[checked_messages:], *artifacts, *question]
    return all(map(_is_plain, content))


def _is_plain(content: Message | Artifact) -> bool:
    """Not data or metadata: a handler can change them, and they take many times their size."""
    parts = content.parts
    has_json = content.metadata or any(part.data is not None or part.metadata for part in parts)
    return len(parts) <= _MAX_PARTS and not has_json


class RecentPauses:
    """The store still decides: a task from here is good only if it has the stored version."""

    def __init__(self) -> None:
        # Each with its size and when it paused, the oldest first.
        self._tasks: OrderedDict[str, tuple[StoredTask, int, float]] = OrderedDict()
        self._bytes = 0

    def keep(self, stored: StoredTask, content_bytes: int) -> None:
        self.take(stored.head.id)
        size = content_bytes + len(stored.state) + stored.turn * _TURN_BYTES
        if size <= _MAX_BYTES // 4:
            self._tasks[stored.head.id] = stored, size, monotonic()
            self._bytes += size
            while self._bytes > _MAX_BYTES:
                self.take(next(iter(self._tasks)))

    def take(self, task_id: str) -> StoredTask | None:
        stored, size, _ = self._tasks.pop(task_id, (None, 0, 0))
        self._bytes -= size
        return stored

    def drop_old(self) -> None:
        long_ago = monotonic() - _MAX_SECONDS
        for task_id in [key for key, (_, _, since) in self._tasks.items() if since < long_ago]:
            self.take(task_id)
