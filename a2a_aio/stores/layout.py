"""How a task is laid out in a store, and how to read it back. These forms are the store format.

All that happens to a task is an *entry* with a number: a message, an artifact update or a status.
A write groups its entries by kind into pieces. A piece's position is the number of its last entry,
and the head's version is the number of the last entry of all. So one number says how far a reader
has come, and a write costs only what is new.

The head holds the task's ids, status and metadata, as the task's own JSON. If the task is small at
its first write, its messages and artifacts until then are in that JSON too, as number 1. A short
send is therefore one row, which a get passes on without decoding it.

A piece's body is JSON. The files of a large one follow that JSON as they are, after a NUL, which is
a quarter less to write than base64 and nothing to encode.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from ..protocol.chunks import with_text
from ..protocol.fold import TaskFold
from ..protocol.lifecycle import CLOSING, PAUSED, TaskState
from ..protocol.model import (
    EARLIER_ARTIFACTS,
    Message,
    Model,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from ..protocol.reading import read
from ..protocol.wire import encode
from .checkpoints import CallState, Checkpoint, Mark, checkpoints_in
from .records import (
    MESSAGES,
    OUTPUT,
    STATE,
    STATE_CODES,
    STEPS,
    TIMELINE,
    UNLISTED,
    Head,
    Piece,
    Record,
)

CONTENT = MESSAGES | OUTPUT
EVENTS = CONTENT | TIMELINE
# What it takes to go on with a task.
EVERYTHING = CONTENT | STATE | STEPS
WORKING = TaskStatus(TaskState.WORKING)

TaskEvent = Message | TaskArtifactUpdateEvent | TaskStatusUpdateEvent
# For each earlier turn: how long the history was at its end, and the artifacts that it made.
Turns = tuple[tuple[int, list[str]], ...]


class Private(msgspec.Struct, array_like=True, gc=False):
    """The part of a head that no caller sees."""

    # Turns count from 0.
    turn: int = 0
    # The position of the piece that holds `ctx.state`, or 0 if there is none.
    state_at: int = 0
    # Only while the task has the checkpoints from which its handler can be called.
    call: CallState | None = None


class Entry(Model, frozen=True):
    """Has one of `message`, `update` and `status`. Events are stored without the task's ids."""

    number: int
    turn: int = 0
    message: Message | None = None
    update: TaskArtifactUpdateEvent | None = None
    status: TaskStatusUpdateEvent | None = None
    # The number of its artifact's first replacement, if there has been one. The next replacement
    # drops each entry that has this.
    replaced_at: int = 0
    # For text that was joined from several entries: the number and the length of each.
    joined: list[tuple[int, int]] = []
    # With the status that ends a call: what is left of its checkpoints.
    steps: list[Mark] = []

    def event(self, head: Head) -> TaskEvent:
        if self.message:
            return self.message
        event = self.update or self.status
        assert event is not None
        return replace(event, task_id=head.id, context_id=head.context_id)

    def with_files(self, swap: Callable[[bytes], bytes]) -> Entry:
        """With the bytes of each file in its message or its update replaced."""

        def swapped(parts: list[Part]) -> list[Part]:
            return [it if it.raw is None else replace(it, raw=swap(it.raw)) for it in parts]

        if message := self.message:
            return replace(self, message=replace(message, parts=swapped(message.parts)))
        if update := self.update:
            artifact = replace(update.artifact, parts=swapped(update.artifact.parts))
            return replace(self, update=replace(update, artifact=artifact))
        return self


class Entries(Model, frozen=True):
    """The JSON of a piece."""

    entries: list[Entry]
    # If its files follow it: their lengths, in the order of their parts, whose `raw` is empty.
    file_sizes: list[int] = []


class Remembered(msgspec.Struct, array_like=True, gc=False):
    """The body of a piece of memory: what one turn gave to `ctx.remember`."""

    turn: int
    # When the turn closed, which orders it among the turns of other tasks.
    moment: int
    items: list[msgspec.Raw]


_decode_private = msgspec.json.Decoder(Private).decode


def private_of(head: Head) -> Private:
    return _decode_private(head.private or b"[]")


def direct_reply(task: Task) -> Message | None:
    """A direct reply is the only closing message with no `taskId`."""
    message = task.status.message
    return message if message and message.task_id is None else None


def state_code(task: Task) -> int:
    return UNLISTED if direct_reply(task) else STATE_CODES[task.status.state]


def body_with_files_apart(entries: list[Entry]) -> bytes:
    files: list[bytes] = []

    def set_apart(file: bytes) -> bytes:
        files.append(file)
        return b""

    bare = [entry.with_files(set_apart) for entry in entries]
    json = encode(Entries(bare, list(map(len, files))))
    return b"".join([json, b"\0", *files]) if files else json


def _entries_of(body: bytes) -> list[Entry]:
    if (json_end := body.find(0)) < 0:
        return read(body, Entries).entries
    bare, files = read(body[:json_end], Entries), BytesIO(body)
    sizes = iter(bare.file_sizes)
    files.seek(json_end + 1)
    return [entry.with_files(lambda _: files.read(next(sizes))) for entry in bare.entries]


def entries_in(pieces: Iterable[Piece]) -> list[Entry]:
    entries = [each for piece in pieces if piece.kind & EVENTS for each in _entries_of(piece.body)]
    entries.sort(key=attrgetter("number"))
    return entries


def as_first_written(entries: Iterable[Entry]) -> list[Entry]:
    """With joined text cut up again, for a reader who may have had some of it."""
    whole = [each for entry in entries for each in _unjoined(entry)]
    whole.sort(key=attrgetter("number"))
    return whole


def with_stand_ins(entries: list[Entry]) -> list[Entry]:
    """For a replay, which would otherwise show an artifact's first version until its latest.

    The versions in between have been dropped, so the latest also stands where they began.
    """
    return entries + [
        replace(entry, number=entry.replaced_at)
        for entry in entries
        if 0 < entry.replaced_at < entry.number and entry.update and not entry.update.append
    ]


def _unjoined(entry: Entry) -> Iterator[Entry]:
    if not (entry.joined and entry.update):
        yield entry
        return
    text, start = entry.update.artifact.text, 0
    for number, length in entry.joined:
        chunk = with_text(entry.update, text[start : start + length])
        yield replace(entry, number=number, update=chunk, joined=[])
        start += length


class StoredTask(msgspec.Struct, gc=False):
    """A task as a store has it. `task` lacks whatever kinds of piece were not loaded."""

    head: Head
    task: Task
    # The task in the head's JSON, without what the pieces add.
    inline: Task
    turn: int = 0
    turns: Turns = ()
    entries: Iterable[Entry] = ()
    # `ctx.state`, as JSON.
    state: bytes = b""
    checkpoints: Sequence[tuple[Piece, Checkpoint]] = ()
    # The size of the history, for a task that a process has kept in memory. Otherwise 0.
    history_bytes: int = 0

    @classmethod
    def new(cls, task_id: str, owner: str, context_id: str, now: int) -> StoredTask:
        """A task that has never been written, and so is at version 0."""
        task = Task(id=task_id, context_id=context_id, status=WORKING)
        return cls(Head(task_id, owner, context_id, 0, now, 0, None, 0, b"", b""), task, task)

    @classmethod
    def of(cls, record: Record) -> StoredTask:
        head, inline = record.head, read(record.head.task, Task)
        if not head.private:
            return cls(head, inline, inline)
        stored = cls._folded(head, inline, entries_in(record.pieces), private_of(head).turn)
        stored.state = b"".join([piece.body for piece in record.pieces if piece.kind == STATE])
        stored.checkpoints = checkpoints_in(record.pieces)
        return stored

    @classmethod
    def as_of(cls, head: Head, entries: list[Entry], number: int) -> StoredTask:
        """The task as it stood at an entry. It takes all entries, as they were first written."""
        inline, earlier = read(head.task, Task), [each for each in entries if each.number <= number]
        if last := next((each.status for each in reversed(earlier) if each.status), None):
            inline = replace(inline, status=last.status, metadata=last.metadata)
        elif inline.state in CLOSING or inline.status.message:
            inline = replace(inline, status=WORKING, metadata=None)
        return cls._folded(head, inline, earlier, max((each.turn for each in earlier), default=0))

    @classmethod
    def _folded(cls, head: Head, inline: Task, entries: list[Entry], turn: int) -> StoredTask:
        fold = TaskFold(inline)
        said = [len(inline.history)] + [0] * turn
        made: list[dict[str, None]] = [{} for _ in said]
        made[0].update(dict.fromkeys(each.artifact_id for each in inline.artifacts))
        for entry in entries:
            if entry.message:
                fold.history.append(entry.message)
                said[entry.turn] += 1
            elif entry.update:
                fold.apply(entry.update)
                made[entry.turn][entry.update.artifact.artifact_id] = None
        task, turns, length = fold.snapshot(), [], 0
        for count, artifact_ids in zip(said[:-1], made, strict=False):
            length += count
            turns.append((length, list(artifact_ids)))
        if turn:
            # Not stored, since it would make the head grow with every turn.
            earlier = [a.artifact_id for a in task.artifacts if a.artifact_id not in made[turn]]
            task = replace(task, metadata=(task.metadata or {}) | {EARLIER_ARTIFACTS: earlier})
        return cls(head, task, inline, turn, tuple(turns), entries)


def enter_turn(fold: TaskFold, turn: int, entry: Entry) -> int:
    """For one who replays entries: begins the entry's turn if it is a later one, and gives it."""
    if entry.turn > turn:
        # The question is an entry of its own, so the fold must not file it as well.
        fold.status = WORKING
        fold.begin_turn()
    return max(turn, entry.turn)


def transcript(task: Task, turns: Turns) -> list[Message]:
    """A task's history, with each turn's output after it as a message from the agent.

    An artifact that several turns changed comes once, as it is now, after the last of them.
    """
    artifacts = {artifact.artifact_id: artifact for artifact in task.artifacts}
    latest = (len(task.history), [artifact.artifact_id for artifact in task.output])
    messages: list[Message] = []
    start = 0
    last_turns = {name: end for end, made in (*turns, latest) for name in made}
    for end, changed in (*turns, latest):
        messages += task.history[start:end]
        start, made = end, [name for name in changed if last_turns[name] == end]
        if parts := [part for name in made for part in artifacts[name].parts]:
            messages.append(
                Message(
                    message_id=f"{task.id}/{made[0]}",
                    role=Role.AGENT,
                    parts=parts,
                    context_id=task.context_id,
                    task_id=task.id,
                )
            )
    if task.status.message and (task.state in PAUSED or task.state is TaskState.COMPLETED):
        messages.append(task.status.message)
    return messages
