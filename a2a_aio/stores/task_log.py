"""Turns what happens to a task into writes, in the layout that `layout` describes. No I/O."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from ..protocol.chunks import TextChunks, with_text
from ..protocol.fold import merge_chunks
from ..protocol.lifecycle import CLOSING
from ..protocol.model import Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from ..protocol.sizes import artifact_bytes, message_bytes, task_bytes
from ..protocol.wire import encode
from .checkpoints import CallState, Checkpoint, Mark
from .commits import MAX_COMMIT_BYTES
from .layout import (
    Entries,
    Entry,
    Remembered,
    StoredTask,
    TaskEvent,
    Turns,
    body_with_files_apart,
    private_of,
    state_code,
)
from .records import MEMORY, MESSAGES, OUTPUT, STATE, STEPS, TIMELINE, Append, Head, Piece, Save

# A task that has ended by its first write is one row, up to this size.
ONE_ROW_BYTES = 16 * 1024
# Any other keeps less in its head, which will be written again.
_INLINE_BYTES = 2 * 1024
# A turn keeps this much of its latest progress, so that endless progress takes finite room.
_PROGRESS_BYTES = 4 * 2**20
_STATUS_BYTES = 100
# A slow stream leaves a short piece for each write. They are joined, so that reads stay cheap.
_SHORT_TEXT_LENGTH = 2 * 1024
_PIECES_TO_JOIN = 256
# Below this, looking for files would cost more than their base64 does.
_LARGE_ENTRY_BYTES = 16 * 1024


class _Whole(msgspec.Struct, gc=False):
    """An entry that is a piece by itself: the handler's state, or a checkpoint."""

    kind: int
    body: bytes


class _HeadChange(msgspec.Struct, gc=False):
    """An entry that only has the head written."""

    # When the task is due, if its node lets it go.
    due: int | None = None


class _Pending(msgspec.Struct, gc=False):
    """An entry that no write holds yet."""

    number: int
    turn: int
    item: TaskEvent | TextChunks | _Whole | _HeadChange
    size: int
    # For output, its artifact's id.
    artifact_id: str | None = None
    replaced_at: int = 0
    # The stored pieces that this entry makes needless, which go in the same write.
    drop: Sequence[int] = ()
    # For a status, as in `Entry`.
    steps: list[Mark] | None = None


def one_row(head: Head, task: Task, now: int) -> Save | None:
    """The only write of a task that has ended before its first, unless the task is too large."""
    json = encode(task)
    if len(json) > ONE_ROW_BYTES:
        return None
    code = state_code(task)
    return Save(Head(head.id, head.owner, head.context_id, code, now, 1, None, 0, b"", json))


class TaskLog:
    """Owns the entries of one task that are not stored yet, and knows which stored ones are spent.

    Its one user takes a write, and takes the next only once that has been applied.
    """

    __slots__ = (
        "_checkpoints",
        "_context_id",
        "_drop",
        "_id",
        "_inline",
        "_owner",
        "_pending",
        "_private",
        "_progress",
        "_progress_bytes",
        "_replacements",
        "_short_texts",
        "_state",
        "_updated",
        "_version",
        "checkpoint_bytes",
        "last_number",
        "step_count",
    )

    def __init__(self, stored: StoredTask) -> None:
        head, self._inline = stored.head, stored.inline
        self._id, self._owner, self._context_id = head.id, head.owner, head.context_id
        self._private, self._state = private_of(head), b""
        self._updated, self._version = head.updated, head.version
        self.last_number = head.version or 1
        self._pending: dict[int, _Pending] = {}
        # The pieces that go with the next entry.
        self._drop: list[int] = []
        # For each artifact that has been replaced: when that first was, and the numbers of its
        # present entries. Its first version stays, since that holds its place among the artifacts.
        self._replacements: dict[str, tuple[int, list[int]]] = {}
        for entry in stored.entries:
            if entry.replaced_at and entry.update:
                artifact_id = entry.update.artifact.artifact_id
                _, numbers = self._replacements.setdefault(artifact_id, (entry.replaced_at, []))
                numbers.append(entry.number)
        # The number and the size of each progress update that is kept.
        self._progress: deque[tuple[int, int]] | None = None
        self._progress_bytes = 0
        # The latest pieces of output, while each is only a little more of one text.
        self._short_texts: list[Entry] = []
        self._checkpoints: list[tuple[int, Mark]] = []
        self.checkpoint_bytes = self.step_count = 0
        for piece, checkpoint in stored.checkpoints:
            self._note_checkpoint(piece.position, checkpoint, len(piece.body))

    @classmethod
    def of_new(cls, head: Head, task: Task) -> TaskLog:
        """For a task that has never been written. Its head takes what fits: messages first."""
        choices = (task, replace(task, artifacts=[]))
        bare = replace(task, history=[], artifacts=[])
        inline = next((it for it in choices if task_bytes(it) <= _INLINE_BYTES), bare)
        log = cls(StoredTask(head, task, inline))
        for message in task.history[len(inline.history) :]:
            log.add_message(message)
        for artifact in task.artifacts[len(inline.artifacts) :]:
            log.add_update(TaskArtifactUpdateEvent(artifact=artifact), artifact_bytes(artifact))
        return log

    def as_stored(self, head: Head, task: Task, turns: Turns) -> StoredTask | None:
        """For a task whose closing status is stored. None if it has entries to keep track of."""
        if self._replacements or self._checkpoints:
            return None
        return StoredTask(head, task, self._inline, self._private.turn, turns, state=self._state)

    def set_turn(self, turn: int) -> None:
        self._private.turn = turn

    @property
    def call_state(self) -> CallState | None:
        """A change to it is stored with the next status, `hold` or `let_go`."""
        return self._private.call

    def begin_call(self, state: CallState, checkpoint: Checkpoint) -> None:
        self._private.call = state
        self.add_checkpoint(checkpoint)

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        body = encode(checkpoint)
        self._note_checkpoint(self._add(_Whole(STEPS, body), len(body)), checkpoint, len(body))

    def _note_checkpoint(self, number: int, checkpoint: Checkpoint, size: int) -> None:
        self._checkpoints.append((number, checkpoint.mark))
        self.checkpoint_bytes += size
        if checkpoint.name and checkpoint.ended:
            self.step_count += 1

    def end_call(self, closing: TaskStatusUpdateEvent, now: int) -> None:
        """Adds a closing status, which takes the place of the checkpoints."""
        checkpoints, self._checkpoints, self._private.call = self._checkpoints, [], None
        for number, _ in checkpoints:
            self.drop(number)
        self.add_status(closing, now)
        if marks := {mark[:2]: mark for _, mark in checkpoints if mark[1]}:
            self._pending[self.last_number].steps = list(marks.values())

    def hold(self) -> None:
        """Has the next write name its node as the one that runs the task."""
        self._add(_HeadChange(), 0)

    def let_go(self, due: int) -> None:
        """Has the next write leave the task with no node, and due then. 0 is never."""
        self._add(_HeadChange(due), 0)

    def _add(self, item: Any, size: int, artifact_id: str | None = None) -> int:
        self.last_number = number = self.last_number + 1
        self._pending[number] = pending = _Pending(
            number, self._private.turn, item, size, artifact_id
        )
        if self._drop:
            pending.drop, self._drop = self._drop, []
        if artifact_id is not None and (replaced := self._replacements.get(artifact_id)):
            pending.replaced_at = replaced[0]
            replaced[1].append(number)
        return number

    def drop(self, number: int) -> None:
        """Takes effect in the write that holds the next entry."""
        pending = self._pending.pop(number, None)
        self._drop += pending.drop if pending else [number]

    def add_message(self, message: Message) -> None:
        self._add(message, message_bytes(message))

    def add_text(self, chunks: TextChunks) -> None:
        """The caller may add to `chunks.texts`, until it next adds anything else or takes."""
        self._add(chunks, 0, chunks.artifact_id)

    def add_update(
        self, update: TaskArtifactUpdateEvent, size: int, replaces: bool = False
    ) -> None:
        artifact_id = update.artifact.artifact_id
        if replaces:
            first, numbers = self._replacements.get(artifact_id, (self.last_number + 1, []))
            for number in numbers:
                self.drop(number)
            self._replacements[artifact_id] = first, []
        self._add(update, size, artifact_id)

    def add_status(self, update: TaskStatusUpdateEvent, now: int) -> None:
        status, self._updated = update.status, now
        size = _STATUS_BYTES + (message_bytes(status.message) if status.message else 0)
        number = self._add(update, size)
        if status.message and status.state not in CLOSING:
            progress = self._progress = self._progress or deque()
            progress.append((number, size))
            self._progress_bytes += size
            while self._progress_bytes > _PROGRESS_BYTES and len(progress) > 1:
                oldest, its_size = progress.popleft()
                self._progress_bytes -= its_size
                self.drop(oldest)

    def set_state(self, json: bytes) -> None:
        """Comes just before a closing status. Empty bytes leave no state in the store."""
        self._state = json
        if self._private.state_at:
            self.drop(self._private.state_at)
        self._private.state_at = self._add(_Whole(STATE, json), len(json)) if json else 0

    def add_memory(self, items: list[msgspec.Raw], now: int) -> None:
        """Comes just before a closing status."""
        body = encode(Remembered(self._private.turn, now, items))
        self._add(_Whole(MEMORY, body), len(body))

    def pending_bytes(self) -> int:
        return sum(map(_size, self._pending.values()))

    def take(self, node: str | None, now: int) -> Save | Append | None:
        """The next write, or None if all is stored. `node` runs the task, until it closes."""
        if len(self._pending) == 1 and (append := self._take_lone(now)):
            return append
        taken = self._take_pending()
        if not taken and self._version:
            return None
        version = taken[-1].number if taken else 1
        statuses = [each.item for each in taken if type(each.item) is TaskStatusUpdateEvent]
        changes = [each.item for each in taken if type(each.item) is _HeadChange]
        due = next((each.due for each in changes if each.due is not None), None)
        is_closing = due is not None or (bool(statuses) and statuses[-1].status.state in CLOSING)
        drop = [position for each in taken for position in each.drop]
        pieces = self._pieces(taken, is_closing, drop)
        replaces, self._version = self._version, version
        if replaces and not (statuses or changes):
            return Append(self._id, version, replaces, now, pieces, drop)
        if statuses:
            latest = statuses[-1]
            self._inline = replace(self._inline, status=latest.status, metadata=latest.metadata)
        head = Head(
            self._id,
            self._owner,
            self._context_id,
            state_code(self._inline),
            self._updated,
            version,
            None if is_closing else node,
            due or 0,
            encode(self._private),
            encode(self._inline),
        )
        return Save(head, replaces, pieces, drop)

    def _take_lone(self, now: int) -> Append | None:
        """A short cut for what most writes hold: a little more text, or one step's result."""
        [each] = self._pending.values()
        item, number, replaces = each.item, each.number, self._version
        if each.drop or each.replaced_at or not replaces:
            return None
        if type(item) is _Whole:
            piece = Piece(number, item.kind, item.body)
        elif type(item) is not TextChunks or len(self._short_texts) >= _PIECES_TO_JOIN:
            return None
        elif _size(each) <= _SHORT_TEXT_LENGTH:
            self._short_texts.append(entry := Entry(number, each.turn, update=item.joined()))
            piece = Piece(number, OUTPUT, encode(Entries([entry])))
        else:
            return None
        self._pending, self._version = {}, number
        return Append(self._id, number, replaces, now, [piece])

    def _take_pending(self) -> list[_Pending]:
        """A write that is full ends only before output, so a status stays with its messages."""
        taken: list[_Pending] = []
        size = 0
        for each in self._pending.values():
            if size >= MAX_COMMIT_BYTES and each.artifact_id is not None:
                self._pending = {n: it for n, it in self._pending.items() if n >= each.number}
                return taken
            taken.append(each)
            each.size = _size(each)
            size += each.size
        self._pending = {}
        return taken

    def _pieces(self, taken: list[_Pending], is_closing: bool, drop: list[int]) -> list[Piece]:
        pieces = []
        # A replaced artifact has pieces of its own, so that they can be dropped.
        groups: dict[tuple[int, str | None], list[Entry]] = {}
        for (artifact_id, turn, replaced_at), run in groupby(taken, _run_key):
            if artifact_id is not None:
                group = groups.setdefault((OUTPUT, artifact_id if replaced_at else None), [])
                group += _output_entries(list(run), turn, replaced_at)
                continue
            for each in run:
                if isinstance(item := each.item, _Whole):
                    pieces.append(Piece(each.number, item.kind, item.body))
                elif isinstance(item, Message):
                    groups.setdefault((MESSAGES, None), []).append(Entry(each.number, turn, item))
                elif isinstance(item, TaskStatusUpdateEvent):
                    status = replace(item, task_id="", context_id=None)
                    entry = Entry(each.number, turn, status=status, steps=each.steps or [])
                    groups.setdefault((TIMELINE, None), []).append(entry)
        drop += self._join_short_texts(taken, groups, is_closing)
        is_large = any(each.size >= _LARGE_ENTRY_BYTES for each in taken)
        for (kind, _), entries in groups.items():
            body = body_with_files_apart(entries) if is_large else encode(Entries(entries))
            pieces.append(Piece(entries[-1].number, kind, body))
        return pieces

    def _join_short_texts(
        self,
        taken: list[_Pending],
        groups: dict[tuple[int, str | None], list[Entry]],
        is_closing: bool,
    ) -> list[int]:
        """Gives the positions of the pieces that it has taken into this write's output."""
        length = 0
        for each in taken:
            if each.artifact_id is not None:
                length += each.size
                if (
                    type(each.item) is not TextChunks
                    or each.replaced_at
                    or length > _SHORT_TEXT_LENGTH
                ):
                    self._short_texts = []
                    return []
        stored, new = self._short_texts, groups.get((OUTPUT, None), [])
        if len(stored) < (2 if is_closing else _PIECES_TO_JOIN):
            stored += new
            return []
        self._short_texts = []
        groups[OUTPUT, None] = [_joined(stored + new)]
        return [entry.number for entry in stored]


def _size(pending: _Pending) -> int:
    item = pending.item
    return sum(map(len, item.texts)) if type(item) is TextChunks else pending.size


def _run_key(pending: _Pending) -> tuple[str | None, int, int]:
    return pending.artifact_id, pending.turn, pending.replaced_at


def _output_entries(run: list[_Pending], turn: int, replaced_at: int) -> Iterator[Entry]:
    """The entries for consecutive updates of one artifact, with its chunks joined."""
    items: list[Any] = [it.item.joined() if type(it.item) is TextChunks else it.item for it in run]
    updates = merge_chunks(items) if len(items) > 1 else items
    for each, update in zip(run[-len(updates) :], updates, strict=True):
        assert isinstance(update, TaskArtifactUpdateEvent)
        bare = replace(update, task_id="", context_id=None) if update.task_id else update
        yield Entry(each.number, turn, update=bare, replaced_at=replaced_at)


def _joined(entries: list[Entry]) -> Entry:
    last, texts = entries[-1], [each.update.artifact.text for each in entries if each.update]
    assert last.update is not None
    joined = [(each.number, len(text)) for each, text in zip(entries, texts, strict=True)]
    return replace(last, update=with_text(last.update, "".join(texts)), joined=joined)
