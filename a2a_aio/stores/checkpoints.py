"""What a task keeps so that its handler can be called later, or again. Part of the store format.

A *call* is one use of the handler, from the message that begins it until it returns or raises. A
durable handler's call may span several turns, and take several runs. Each checkpoint is a piece of
its own, and all are deleted when the call ends.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

import msgspec

from .records import STEPS, Piece

# The kinds of checkpoint. The first says who called, and how.
CALL, STEP, SLEEP, WAIT, ASK = "call", "step", "sleep", "wait", "ask"
SIGNAL, DEGRADED = "signal", "degraded"
WAITS = (SLEEP, WAIT, ASK)

# When a task is due whose process has died. It is before any other, so no queue hides it.
DUE_AFTER_CRASH = 1

# What stays of a checkpoint in its task's timeline: its kind, its name, its start and its end.
Mark = tuple[str, str, int, int]


class Failure(msgspec.Struct, array_like=True, gc=False):
    text: str
    # For an ending such as `TaskFailed`, its state. The checkpoint's value is then its message.
    state: str = ""


class Checkpoint(msgspec.Struct, array_like=True, gc=False):
    """A wait has two: one as it begins, and one as it ends."""

    kind: str
    name: str
    began: int
    # 0 for a wait that has only begun.
    ended: int = 0
    value: msgspec.Raw = msgspec.Raw(b"null")
    failure: Failure | None = None
    # When a wait runs out, or 0 if it never does.
    due: int = 0


class CallState(msgspec.Struct, array_like=True, gc=False):
    """What changes about a call. It is in the task's head, since it decides who may take it up."""

    # When it began, which is its place in the queue after an interruption.
    since: int
    # When the caller's timeout passes, or 0, and how long that timeout was.
    deadline: int = 0
    timeout: float = 0
    # How many times the handler has been started.
    runs: int = 0
    # Whether the latest run was stopped by a crash or a shutdown.
    was_interrupted: bool = False
    # How many crashes in a row have found this many checkpoints.
    crashes: int = 0
    checkpoints_at_crash: int = 0


_decode = msgspec.json.Decoder(Checkpoint).decode


def checkpoints_in(pieces: Iterable[Piece]) -> list[tuple[Piece, Checkpoint]]:
    """Oldest first."""
    own = sorted((piece for piece in pieces if piece.kind == STEPS), key=attrgetter("position"))
    return [(piece, _decode(piece.body)) for piece in own]


def open_waits(checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
    latest = {(each.kind, each.name): each for each in checkpoints if each.kind in WAITS}
    return [each for each in latest.values() if not each.ended]
