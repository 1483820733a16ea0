"""Writes and records as flat rows, which is how they travel to and from a database server.

Text goes as bytes, since PostgreSQL's `text` cannot hold every string.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, assert_never

from .records import Append, Claim, Discard, Lease, Mail, Purge, Record, Save, Write

SAVE, APPEND, CLAIM, MAIL, DISCARD, LEASE, PURGE = range(7)


class Row(NamedTuple):
    kind: int
    # A task's id or a claim's key.
    name: bytes = b""
    version: int = 0
    # A state, a position in a log, milliseconds or a limit.
    number: int = 0
    updated: int = 0
    owner: bytes = b""
    context_id: bytes = b""
    node: bytes = b""
    private: bytes = b""
    body: bytes = b""


def row_of(write: Write, own_node: str) -> Row:
    match write:
        case Save(record):
            return Row(
                SAVE,
                record.id.encode(),
                record.version,
                record.state,
                record.updated,
                record.owner.encode(),
                record.context_id.encode(),
                (record.node or "").encode(),
                record.private,
                record.task,
            )
        case Append(task_id, version, position, entry, updated):
            return Row(APPEND, task_id.encode(), version, position, updated or 0, body=entry)
        case Claim(key, value, seconds):
            return Row(CLAIM, key.encode(), number=math.ceil(seconds * 1000), body=value)
        case Mail(node, letter):
            return Row(MAIL, node=node.encode(), body=letter)
        case Discard(letter_ids):
            return Row(
                DISCARD, node=own_node.encode(), body=" ".join(map(str, letter_ids)).encode()
            )
        case Lease(seconds):
            return Row(LEASE, number=math.ceil(seconds * 1000), node=own_node.encode())
        case Purge(before, limit):
            return Row(PURGE, number=limit, updated=before)
    assert_never(write)


def record_of(row: Sequence[Any]) -> Record:
    """The row has a record's fields in their order."""
    name, owner, context_id, state, updated, version, node, private, task, log = row
    return Record(
        name.decode(),
        owner.decode(),
        context_id.decode(),
        int(state),
        int(updated),
        int(version),
        node.decode() or None,
        private,
        task,
        tuple(log),
    )
