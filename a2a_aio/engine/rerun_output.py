"""Holds what a rerun yields against what earlier runs have stored, so that nothing comes twice."""

import re

from msgspec.structs import replace

from ..protocol.fold import TaskFold
from ..protocol.lifecycle import TaskState
from ..protocol.model import Artifact, Message, Part, Task, TaskArtifactUpdateEvent
from ..protocol.stamps import new_id
from .execution import Execution, text_artifact_id

Update = TaskArtifactUpdateEvent

# Such an id was most likely made afresh, and will be another in each run.
_is_generated = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}").fullmatch


class _Cursor:
    """How far the rerun has agreed with one stored artifact."""

    __slots__ = ("_at", "_offset", "_parts", "differs")

    def __init__(self, stored: Artifact) -> None:
        self._parts = [part for part in stored.parts if part.text != ""]
        self.rewind()

    def rewind(self) -> None:
        self._at = self._offset = 0
        self.differs = False

    @property
    def agrees_to_end(self) -> bool:
        return not self.differs and self._at == len(self._parts)

    def advance(self, parts: list[Part]) -> list[Part]:
        """Gives what goes past the end of the stored artifact, or else sets `differs`."""
        for position, part in enumerate(parts):
            if self.differs:
                break
            if self.agrees_to_end:
                return parts[position:]
            if part.text is None:
                self.differs = part != self._parts[self._at]
                self._at += 1
            elif rest := self._advance_text(part.text):
                return [replace(part, text=rest), *parts[position + 1 :]]
        return []

    def _advance_text(self, text: str) -> str:
        while text and self._at < len(self._parts):
            stored = self._parts[self._at].text or ""
            size = min(len(text), len(stored) - self._offset)
            if not (size and stored.startswith(text[:size], self._offset)):
                self.differs = True
                return ""
            text, self._offset = text[size:], self._offset + size
            if self._offset == len(stored):
                self._at, self._offset = self._at + 1, 0
        return text


class RerunOutput:
    """Stands between a rerun and its execution, and passes on only what is new.

    An artifact that the rerun makes otherwise is replaced, once. `Steps` says how far the rerun
    has come: past the last question that was answered, and past all that was recorded.
    """

    def __init__(self, execution: Execution, first_turn: int) -> None:
        self._execution = execution
        self._stored = stored = execution.task.snapshot()
        self._first_turn = first_turn
        self._text_id = text_artifact_id(len(execution.turns))
        self._is_replaying = True
        # What it has yielded before the last answer, which earlier turns have given already. None
        # once it is past that answer.
        self._earlier: list[Update] | None = [] if len(execution.turns) > first_turn else None
        # How much of that came before the latest answer, once it is past the newest.
        self._earlier_count: int | None = None
        # For this turn's artifacts, until each has been added to or replaced.
        self._cursors = {each.artifact_id: _Cursor(each) for each in stored.output}
        self._remade = _empty_fold(stored)
        # Artifacts with generated ids are matched by their order.
        self._unmatched = dict.fromkeys(filter(_is_generated, self._cursors))
        self._stored_ids: dict[str, str] = {}

    def progress(self, message: Message) -> None:
        if not self._is_replaying:
            self._execution.progress(message)

    def add_text(self, text: str, is_last: bool) -> None:
        if self._earlier is None and self._text_id not in self._cursors:
            self._execution.add_text(text, is_last)
        else:
            artifact = Artifact(artifact_id=self._text_id, parts=[Part(text)])
            self.add_update(self._update(artifact, append=True, last_chunk=is_last))

    def add_update(self, update: Update) -> None:
        if self._earlier is not None:
            self._earlier.append(update)
            return
        name = self._stored_id(update.artifact.artifact_id)
        if name != update.artifact.artifact_id:
            update = replace(update, artifact=replace(update.artifact, artifact_id=name))
        if (cursor := self._cursors.get(name)) is None:
            self._execution.add_update(update)
            return
        self._remade.apply(update)
        if not update.append:
            cursor.rewind()
        rest = cursor.advance(update.artifact.parts)
        # While it replays, a later update may yet make the artifact what is stored.
        cursor.differs |= bool(rest) and self._is_replaying
        if cursor.differs:
            if not self._is_replaying:
                self._replace(name, update.last_chunk)
        elif rest:
            del self._cursors[name]
            artifact = replace(update.artifact, parts=rest)
            self._execution.add_update(replace(update, artifact=artifact, append=True))

    def _stored_id(self, name: str) -> str:
        if name not in self._stored_ids:
            if not _is_generated(name):
                return name
            if name in self._unmatched:
                stored = name
            elif self._execution.task.has_artifact(name):
                # It was made in an earlier turn, or another artifact has taken its place.
                stored = name if self._execution.task.is_from_earlier_turn(name) else new_id()
            else:
                stored = next(iter(self._unmatched), name)
            self._unmatched.pop(stored, None)
            self._stored_ids[name] = stored
        return self._stored_ids[name]

    def _replace(self, name: str, is_last: bool = False) -> None:
        del self._cursors[name]
        # An artifact cannot be taken away, only emptied.
        artifact = self._remade.artifact(name) or Artifact(artifact_id=name, parts=[Part("")])
        self._execution.add_update(self._update(artifact, append=False, last_chunk=is_last))

    def _update(self, artifact: Artifact, append: bool, last_chunk: bool = False) -> Update:
        task = self._stored
        return Update(
            task_id=task.id,
            context_id=task.context_id,
            artifact=artifact,
            append=append,
            last_chunk=last_chunk,
        )

    def pass_answer(self, is_last: bool) -> None:
        """For the newest answer, and any older one that changed code comes to after it."""
        self._earlier_count = len(self._earlier or ())
        if is_last:
            self._leave_earlier_turns()

    def _leave_earlier_turns(self) -> None:
        held, self._earlier = self._earlier or [], None
        earlier, new = held[: self._earlier_count], held[self._earlier_count :]
        for update in earlier:
            # An artifact that this turn has added to holds its earlier parts as well.
            name = update.artifact.artifact_id
            if name in self._cursors and name != self._text_id:
                self.add_update(update)
        for update in new:
            self.add_update(update)

    def end_replay(self) -> None:
        self._is_replaying = False
        for name in [name for name, cursor in self._cursors.items() if cursor.differs]:
            self._replace(name)

    def close(
        self,
        state: TaskState,
        message: Message | None,
        may_reply: bool = False,
        ask_until: int | None = None,
    ) -> None:
        if self._earlier is not None and self._earlier_count is None:
            self._add_what_earlier_turns_lack()
        elif self._earlier is not None:
            self._leave_earlier_turns()
        for name in [name for name, cursor in self._cursors.items() if not cursor.agrees_to_end]:
            self._replace(name)
        self._execution.close(state, message, may_reply, ask_until)

    def _add_what_earlier_turns_lack(self) -> None:
        """The handler's code has changed, and no longer asks the question last answered."""
        made, self._is_replaying = _empty_fold(self._stored), False
        for update in self._earlier or ():
            made.apply(update)
        self._earlier, fold = None, self._execution.task
        turns = range(self._first_turn, len(self._execution.turns))
        texts = (fold.artifact(text_artifact_id(turn)) for turn in turns)
        earlier_text = "".join([artifact.text for artifact in texts if artifact])
        earlier_parts = [
            each.parts for each in self._stored.artifacts if each.artifact_id not in self._cursors
        ]
        for artifact in made.artifacts():
            if artifact.artifact_id != self._text_id:
                if artifact.parts not in earlier_parts:
                    self.add_update(self._update(artifact, append=False))
            elif text := artifact.text.removeprefix(earlier_text):
                self.add_text(text, is_last=False)


def _empty_fold(task: Task) -> TaskFold:
    return TaskFold(Task(id=task.id, status=task.status))
