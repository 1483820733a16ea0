"""What goes into a store and what comes out. Times are microseconds since the epoch.

A store indexes the plain fields. It never looks inside a `bytes` field: `layout` gives those
their meaning.
"""

from collections.abc import Sequence

import msgspec

from ..protocol.lifecycle import FINAL, TaskState

# Raised whenever stored data changes in a way that an older release cannot read.
FORMAT_VERSION = 2

STATE_CODES = {state: code for code, state in enumerate(TaskState)}
# A direct reply is kept for its conversation's sake, under a code that no listing asks for.
UNLISTED = STATE_CODES[TaskState.UNSPECIFIED]
EVERY_STATE = tuple(STATE_CODES.values())
LISTED = tuple(code for code in EVERY_STATE if code != UNLISTED)
# What retention may delete.
FINISHED = (UNLISTED, *sorted(STATE_CODES[state] for state in FINAL))
# The position above every task in a listing.
START = (2**62, "")

# The kinds of piece. Each is a bit, so that a read can ask for several.
MESSAGES, OUTPUT, TIMELINE, STATE, STEPS, MEMORY = 1, 2, 4, 8, 16, 32
HEAD_ONLY = 0


class Head(msgspec.Struct, gc=False):
    """The small part of a task, which is all that is ever written over."""

    id: str
    owner: str
    context_id: str
    state: int
    updated: int
    # It rises with every write. No piece has a higher position.
    version: int
    # The process that runs the task, if one does.
    node: str | None
    # When a process should take up a task that has no node, or 0 if nothing waits.
    due: int
    # What only the engine sees. If this is empty, the task has no pieces.
    private: bytes
    task: bytes


class Piece(msgspec.Struct, gc=False):
    position: int
    kind: int
    body: bytes


class Record(msgspec.Struct, gc=False):
    """A head and the pieces that were asked for, in no order, as of one moment."""

    head: Head
    pieces: Sequence[Piece] = ()

    @property
    def size(self) -> int:
        return len(self.head.task) + sum([len(piece.body) for piece in self.pieces])


class OutboxRow(msgspec.Struct, gc=False):
    """Someone who is owed news of a task. Every write to the task makes its rows due."""

    task_id: str
    slot: int
    # A random number, new with every write, so that no deleted row is mistaken for its successor.
    version: int
    # The process that is delivering.
    node: str | None
    # When to deliver, or 0 if nothing is owed.
    due: int
    body: bytes


class Save(msgspec.Struct, gc=False):
    """Stores a head and its new pieces, if the task is still at the version `replaces`."""

    head: Head
    # 0 for a new task.
    replaces: int = 0
    pieces: Sequence[Piece] = ()
    # The positions of pieces to delete first. One that holds no piece is passed over.
    drop: Sequence[int] = ()
    # A new task's first outbox row.
    outbox: OutboxRow | None = None


class Append(msgspec.Struct, gc=False):
    """A `Save` that leaves the head as it is, apart from its version."""

    task_id: str
    version: int
    replaces: int
    now: int
    pieces: Sequence[Piece] = ()
    drop: Sequence[int] = ()


class Delete(msgspec.Struct, gc=False):
    """Deletes a task in any state, with its pieces and outbox rows."""

    task_id: str


class SaveOutbox(msgspec.Struct, gc=False):
    """Stores a row of a stored task, if its slot is at the version `replaces`. Safe to repeat."""

    row: OutboxRow
    # 0 for an empty slot.
    replaces: int
    # The version of the task that the writer saw. If it has moved on, the row stays due.
    seen: int


class DeleteOutbox(msgspec.Struct, gc=False):
    task_id: str
    slot: int
    version: int


class Claim(msgspec.Struct, gc=False):
    """Stores a value under one of an owner's keys for `seconds`, unless the key holds one."""

    owner: str
    key: str
    value: bytes
    seconds: float


class Unclaim(msgspec.Struct, gc=False):
    """Frees a key, if it holds this value."""

    owner: str
    key: str
    value: bytes


class DeleteClaims(msgspec.Struct, gc=False):
    owner: str


class Mail(msgspec.Struct, gc=False):
    """Leaves a message for another process."""

    node: str
    body: bytes


class DeleteMail(msgspec.Struct, gc=False):
    """Deletes messages that this process has read."""

    numbers: list[int]


class Renew(msgspec.Struct, gc=False):
    """Adds one to this process's count of renewals. Not applied means that it had no lease."""


class Release(msgspec.Struct, gc=False):
    """Ends a process's lease, and makes all that it held due, with no node and a new version."""

    node: str
    # Nothing happens if it has renewed again since this count. None stands for any count.
    renewals: int | None
    now: int


class Enroll(msgspec.Struct, gc=False):
    """Notes that the agent with this identity has used this namespace."""

    identity: str


class Purge(msgspec.Struct, gc=False):
    """Deletes up to `limit` tasks that finished before a time, and that owe no one news.

    Applied means that it reached the limit, so there may be more.
    """

    before: int
    limit: int


Write = (
    Save
    | Append
    | Delete
    | SaveOutbox
    | DeleteOutbox
    | Claim
    | Unclaim
    | DeleteClaims
    | Mail
    | DeleteMail
    | Renew
    | Release
    | Enroll
    | Purge
)


def claim_name(owner: str, key: str) -> str:
    # An owner holds no line end, so no two pairs run together.
    return f"{owner}\n{key}"


def size_of(write: Write) -> int:
    if type(write) is Save:
        size = len(write.head.task)
    elif type(write) is Append:
        size = 0
    else:
        return len(write.body) if type(write) is Mail else 0
    for piece in write.pieces:
        size += len(piece.body)
    return size


class Query(msgspec.Struct, frozen=True):
    """One owner's tasks, by `(updated, id)` from the newest down."""

    owner: str
    limit: int
    context_id: str | None = None
    states: tuple[int, ...] = LISTED
    since: int = 0
    # The page starts below this position.
    before: tuple[int, str] = START


class Page(msgspec.Struct, frozen=True):
    positions: list[tuple[int, str]]
    # Of all pages together.
    total: int
