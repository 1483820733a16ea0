"""Where a task's latest turn begins. Other servers do not say which turn made what. No I/O."""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from ..protocol.lifecycle import CLOSING
from ..protocol.model import EARLIER_ARTIFACTS, Artifact, Message, Role, Task, TaskStatus
from ..protocol.wire import encode

MAX_REMEMBERED_TASKS = 10_000


def _fingerprint(artifact: Artifact) -> int:
    """The same however the text was cut into parts. An id alone may be used again next turn."""
    others = [(part.raw, part.url, part.data) for part in artifact.parts if part.text is None]
    return hash((artifact.artifact_id, artifact.text, encode(others)))


def message_fingerprint(message: Message) -> int:
    return hash((message.message_id, message.text))


def names_its_turns(task: Task) -> bool:
    return EARLIER_ARTIFACTS in (task.metadata or ())


def with_earlier(task: Task, ids: Iterable[str]) -> Task:
    earlier = list(ids)
    if not (earlier or names_its_turns(task)):
        return task
    return replace(task, metadata=(task.metadata or {}) | {EARLIER_ARTIFACTS: earlier})


class Pause(msgspec.Struct, frozen=True):
    """Enough of a paused task to tell later what it held then."""

    timestamp: str | None
    question: int | None
    artifacts: frozenset[int]

    @classmethod
    def of(cls, task: Task) -> Pause:
        status, artifacts = task.status, frozenset(map(_fingerprint, task.artifacts))
        question = message_fingerprint(status.message) if status.message else None
        return cls(status.timestamp, question, artifacts)

    def is_over(self, status: TaskStatus) -> bool:
        """Whether `status` is a later one. A server may drop a question that has its answer."""
        question = message_fingerprint(status.message) if status.message else None
        return status.timestamp != self.timestamp or question not in (None, self.question)

    def mark(self, task: Task) -> Task:
        """`task`, with the artifacts that it had at this pause filed under earlier turns."""
        if names_its_turns(task) or not self.artifacts:
            return task
        old = (item for item in task.artifacts if _fingerprint(item) in self.artifacts)
        return with_earlier(task, (item.artifact_id for item in old))


class TurnBoundaries:
    """For each recent task, its latest pause and the one that this client last answered."""

    def __init__(self) -> None:
        self._tasks: OrderedDict[str, tuple[Pause, Pause | None]] = OrderedDict()

    def has_seen_pause(self, task_id: str) -> bool:
        """Whether it knows of a pause that it has not answered yet."""
        latest, answered = self._tasks.get(task_id, (None, None))
        return latest is not answered

    def answer(self, message: Message) -> Turn:
        """The turn that sending `message` begins."""
        task_id = message.task_id
        if not (task_id and (known := self._tasks.get(task_id))):
            return Turn(task_id, message)
        self._tasks[task_id] = known[0], known[0]
        return Turn(task_id, message, known[0])

    def latest_turn(self, task_id: str) -> Turn:
        return Turn(task_id, None, self._tasks.get(task_id, (None, None))[1])

    def note(self, task: Task) -> Task:
        """Remembers `task` if it is paused, and gives it back with its earlier turns marked."""
        _, answered = self._tasks.get(task.id, (None, None))
        if task.state.is_paused:
            self._tasks[task.id] = Pause.of(task), answered
            # A client that several threads share may have dropped it again.
            with suppress(KeyError):
                self._tasks.move_to_end(task.id)
            if len(self._tasks) > MAX_REMEMBERED_TASKS:
                self._tasks.popitem(last=False)
        return answered.mark(task) if answered else task


class Turn(msgspec.Struct, gc=False):
    """What the client knows of how one turn began."""

    # The task that it continues or follows. None for a new task.
    task_id: str | None
    # None unless this client began it.
    sent: Message | None = None
    # How the task stood before it.
    pause: Pause | None = None

    def _history_before(self, task: Task) -> list[Message]:
        sent_id = self.sent and self.sent.message_id
        return list(takewhile(lambda message: message.message_id != sent_id, task.history))

    def may_be_last_pause(self, task: Task) -> bool:
        """Of a paused task that opens a stream: whether this turn may be yet to come."""
        has_moved_on = self.sent and self.pause and self.pause.is_over(task.status)
        return task.id == self.task_id and not has_moved_on

    def ends_with(self, paused: Task) -> bool:
        """Of a paused task that is all a stream had: whether it is this turn's outcome."""
        if not (self.sent and (paused.history or self.pause)):
            return True
        before, question = self._history_before(paused), paused.status.message
        return len(before) < len(paused.history) and question is not None and question not in before

    def mark(self, task: Task, made: set[str] | None) -> Task:
        """The stream's first snapshot, with the artifacts of earlier turns named.

        `made` has the ids of the artifacts that came as updates before it, if any events did.
        """
        if names_its_turns(task) or task.id != self.task_id:
            return task
        if self.pause:
            return self.pause.mark(task)
        ids = [artifact.artifact_id for artifact in task.artifacts]
        if made is None:
            before = self._history_before(task)
            joins_a_run = bool(before) and before[-1].role is Role.USER
            is_new_turn = self.sent and task.state not in CLOSING and not joins_a_run
            return with_earlier(task, ids) if is_new_turn else task
        return with_earlier(task, takewhile(lambda name: name not in made, ids)) if made else task

    def replies_in(self, task: Task) -> list[Message]:
        """The agent's messages with which the history ends, if they are this turn's."""
        history = task.history
        sent_id = self.sent and self.sent.message_id

        def is_reply(message: Message) -> bool:
            return message.role is Role.AGENT and message.message_id != sent_id

        replies = list(takewhile(is_reply, reversed(history)))[::-1]
        if self.pause and self.pause.question:
            asked = self.pause.question
            after = takewhile(lambda each: message_fingerprint(each) != asked, reversed(replies))
            return list(after)[::-1]
        # If the history lacks the message that began this turn, they may be an earlier turn's.
        is_answer = self.sent and task.id == self.task_id
        return [] if is_answer and len(self._history_before(task)) == len(history) else replies
