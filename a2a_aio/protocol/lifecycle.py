"""A task's states, and the moves between them."""

from enum import StrEnum


class TaskState(StrEnum):
    # In the order of the specification's enum numbers, which peers and stores rely on.
    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    REJECTED = "TASK_STATE_REJECTED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"

    @property
    def label(self) -> str:
        """The short name, as people and A2A 0.3 write it: `input-required`."""
        return LABELS[self]

    @property
    def is_final(self) -> bool:
        return self in FINAL

    @property
    def is_paused(self) -> bool:
        return self in PAUSED


LABELS = {state: state.name.lower().replace("_", "-") for state in TaskState}
LABELS[TaskState.UNSPECIFIED] = "unknown"

RUNNING = frozenset({TaskState.SUBMITTED, TaskState.WORKING})
PAUSED = frozenset({TaskState.INPUT_REQUIRED, TaskState.AUTH_REQUIRED})
UNSUCCESSFUL = frozenset({TaskState.FAILED, TaskState.CANCELED, TaskState.REJECTED})
FINAL = UNSUCCESSFUL | {TaskState.COMPLETED}
# A turn, and every stream that follows it, ends in one of these.
CLOSING = PAUSED | FINAL

MOVES: dict[TaskState, frozenset[TaskState]] = {
    **dict.fromkeys(RUNNING, CLOSING | {TaskState.WORKING}),
    **dict.fromkeys(PAUSED, frozenset({TaskState.WORKING, TaskState.CANCELED})),
    **dict.fromkeys(FINAL, frozenset()),
}


def may_move(state: TaskState, to: TaskState) -> bool:
    return to in MOVES[state]
