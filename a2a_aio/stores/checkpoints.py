"""What a task keeps so that its handler can be called later, or again. Part of the store format.

A *call* is one use of the handler, from the message that begins it until it returns or raises. A
durable handler's call may span several turns, and take several runs. Each checkpoint is a piece of
its own, and all are deleted when the call ends.
"""

import hashlib
from collections.abc import Iterable
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from .records import STEPS, Piece

# The kinds of checkpoint. The first says who called, and how.
CALL, STEP, SLEEP, WAIT, ASK = "call", "step", "sleep", "wait", "ask"
SIGNAL, DEGRADED = "signal", "degraded"
# A step has given a task to another agent. Its name is the idempotency key of that send.
DELEGATION = "delegation"
# A run has stored values for `ctx.remember`. Its value is the list of their digests.
REMEMBERED = "remembered"
WAITS = (SLEEP, WAIT, ASK)
# Joins a step's name to that of a step within it.
WITHIN = " > "

# When a task is due whose process has died. It is before any other, so no queue hides it.
DUE_AFTER_CRASH = 1

# What stays of a checkpoint in its task's timeline: its kind, its name, its start, its end and
# any problem.
Mark = tuple[str, str, int, int, str]


class Failure(msgspec.Struct, array_like=True, gc=False):
    text: str
    # For an ending such as `TaskFailed`, its state and its message.
    state: str = ""
    message: msgspec.Raw = msgspec.Raw(b"null")


TIMED_OUT = Failure("timeout")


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
    # The name of the step that it is part of, if any.
    within: str = ""
    # For a step that the handler gave up: how many seconds into its run that was.
    left_after: float = 0

    @property
    def mark(self) -> Mark:
        """It has no word of a step's error, which may quote what the step was given."""
        problem = "given up" if self.left_after else ""
        if self.failure:
            problem = "failed" if self.kind == STEP else "timed out"
        return self.kind, self.name, self.began, self.ended, problem


class Asked(msgspec.Struct, array_like=True, gc=False):
    """The value of an `ask`."""

    # As the question was put.
    history_length: int
    # In the history. None until it has come, and after a timeout.
    answer_position: int | None = None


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
    # How many crashes in a row have found this many steps and waits ended.
    crashes: int = 0
    ended_at_crash: int = 0
    # Whether the latest run was of a handler that is not durable, and so must be the last.
    is_only_run: bool = False


_decode = msgspec.json.Decoder(Checkpoint).decode


def checkpoints_in(pieces: Iterable[Piece]) -> list[tuple[Piece, Checkpoint]]:
    """Oldest first."""
    own = sorted((piece for piece in pieces if piece.kind == STEPS), key=attrgetter("position"))
    return [(piece, _decode(piece.body)) for piece in own]


def open_waits(checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
    latest = {(each.kind, each.name): each for each in checkpoints if each.kind in WAITS}
    return [each for each in latest.values() if not each.ended]


def has_begun(checkpoints: Iterable[Checkpoint]) -> bool:
    """Whether a run of the handler has recorded anything."""
    return any(each.kind not in (CALL, SIGNAL) for each in checkpoints)


def count_ended(checkpoints: Iterable[Checkpoint]) -> int:
    """Of the steps and waits. Other checkpoints may be added again by every run."""
    return len({each.name for each in checkpoints if each.ended and each.kind in (STEP, *WAITS)})


def asked(question: Checkpoint) -> Asked:
    return msgspec.json.decode(question.value, type=Asked)


def answered(question: Checkpoint, position: int | None, now: int) -> Checkpoint:
    """The end of an `ask`, with its answer's position in the history, or None after a timeout."""
    value = msgspec.json.encode(replace(asked(question), answer_position=position))
    failure = None if position else TIMED_OUT
    return replace(question, ended=now, value=msgspec.Raw(value), failure=failure)


def digest_of(json: bytes | msgspec.Raw) -> str:
    return hashlib.blake2b(memoryview(json), digest_size=8).hexdigest()
