"""Writes and records as flat rows, which is how they travel to and from a database server.

Text goes as bytes, since PostgreSQL's `text` cannot hold every string.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .records import (
    Append,
    Claim,
    Delete,
    DeleteClaims,
    DeleteMail,
    DeleteOutbox,
    Enroll,
    Head,
    Mail,
    OutboxRow,
    Piece,
    Purge,
    Record,
    Release,
    Renew,
    Save,
    SaveOutbox,
    Unclaim,
    Write,
    claim_name,
)

# These belong to the row before them. They are applied if it was, and have no outcome.
PIECE, DROP, FIRST_OUTBOX = range(3)
# These add data.
SAVE, APPEND, CLAIM, MAIL = range(3, 7)
DELETE, SAVE_OUTBOX, DELETE_OUTBOX, UNCLAIM, DELETE_CLAIMS = range(7, 12)
DELETE_MAIL, RENEW, RELEASE, ENROLL, PURGE = range(12, 17)

# A piece comes back with one number for its position and its kind.
KIND_BITS = 8
ANY_COUNT = -1


class Row(NamedTuple):
    kind: int
    # A task's id, a claim's name or an agent's identity.
    name: bytes = b""
    version: int = 0
    replaces: int = 0
    # A state, a kind of piece, a slot, milliseconds or a limit.
    number: int = 0
    # A time, or for an outbox row the version of the task that was seen.
    updated: int = 0
    due: int = 0
    owner: bytes = b""
    context_id: bytes = b""
    node: bytes = b""
    private: bytes = b""
    body: bytes = b""


def rows_of(writes: Iterable[Write], namespace: str, own_node: str) -> list[Row]:
    rows = []
    for write in writes:
        rows.append(first := _first_row(write, namespace, own_node))
        if type(write) is Save or type(write) is Append:
            if write.drop:
                rows.append(Row(DROP, first.name, body=_spaced(write.drop)))
            for piece in write.pieces:
                rows.append(Row(PIECE, first.name, piece.position, 0, piece.kind, body=piece.body))
        if type(write) is Save and write.outbox:
            rows.append(_outbox_row(FIRST_OUTBOX, write.outbox, 0, 0))
    return rows


def _first_row(write: Write, namespace: str, own_node: str) -> Row:
    match write:
        # These two are most writes, and a pattern with no fields is matched much sooner.
        case Append():
            return Row(APPEND, write.task_id.encode(), write.version, write.replaces, 0, write.now)
        case Save():
            head = write.head
            return Row(
                SAVE,
                head.id.encode(),
                head.version,
                write.replaces,
                head.state,
                head.updated,
                head.due,
                head.owner.encode(),
                head.context_id.encode(),
                (head.node or "").encode(),
                head.private,
                head.task,
            )
        case Claim(owner, key, value, seconds):
            name, milliseconds = claim_name(owner, key).encode(), math.ceil(seconds * 1000)
            return Row(CLAIM, name, number=milliseconds, owner=owner.encode(), body=value)
        case Unclaim(owner, key, value):
            return Row(UNCLAIM, claim_name(owner, key).encode(), body=value)
        case DeleteClaims(owner):
            return Row(DELETE_CLAIMS, owner=owner.encode())
        case Delete(task_id):
            return Row(DELETE, task_id.encode())
        case SaveOutbox(row, replaces, seen):
            return _outbox_row(SAVE_OUTBOX, row, replaces, seen)
        case DeleteOutbox(task_id, slot, version):
            return Row(DELETE_OUTBOX, task_id.encode(), replaces=version, number=slot)
        case Mail(node, body):
            return Row(MAIL, node=node.encode(), body=body)
        case DeleteMail(numbers):
            return Row(DELETE_MAIL, node=own_node.encode(), body=_spaced(numbers))
        case Renew():
            return Row(RENEW, node=own_node.encode())
        case Release(node, renewals, now):
            count = ANY_COUNT if renewals is None else renewals
            return Row(RELEASE, number=count, due=now, node=node.encode())
        case Enroll(identity):
            return Row(ENROLL, identity.encode(), body=namespace.encode())
        case Purge(before, limit):
            return Row(PURGE, number=limit, updated=before)


def _outbox_row(kind: int, row: OutboxRow, replaces: int, seen: int) -> Row:
    name, node = row.task_id.encode(), (row.node or "").encode()
    return Row(kind, name, row.version, replaces, row.slot, seen, row.due, node=node, body=row.body)


def _spaced(numbers: Iterable[int]) -> bytes:
    return " ".join(map(str, numbers)).encode()


def record_of(row: Sequence[Any]) -> Record:
    """The row has a head's fields in their order, then the pieces' labels and their bodies."""
    name, owner, context_id, state, updated, version, node, due, private, task, labels, bodies = row
    head = Head(
        name.decode(),
        owner.decode(),
        context_id.decode(),
        int(state),
        int(updated),
        int(version),
        node.decode() or None,
        int(due or 0),
        private,
        task,
    )
    pieces = zip(map(int, labels), bodies, strict=True)
    return Record(head, [Piece(n >> KIND_BITS, n % 2**KIND_BITS, body) for n, body in pieces])


def outbox_row_of(row: Sequence[Any]) -> OutboxRow:
    task_id, slot, version, node, due, body = row
    return OutboxRow(
        task_id.decode(), int(slot), int(version), node.decode() or None, int(due), body
    )
