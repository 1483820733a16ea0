"""The log's line for each turn that ends. It holds no text of any message."""

import logging

from ..protocol.model import Message
from ..protocol.skills import SKILL_ID
from .call import caller_of

logger = logging.getLogger("a2a_aio.engine")


def log_turn(
    agent: str, task_id: str, owner: str, first: Message | None, outcome: str, seconds: float
) -> None:
    """`first` is the task's first message, if the server has put its skill there."""
    caller = caller_of(owner).subject
    skill = first.metadata.get(SKILL_ID) if first and first.metadata else None
    fields = {
        "agent": agent,
        "task": task_id,
        "caller": caller,
        "skill": skill,
        "outcome": outcome,
        "duration": round(seconds, 6),
    }
    notes = (f", caller {caller!r}" if caller else "") + (f", skill {skill!r}" if skill else "")
    logger.info("Task %s: %s after %.3f s%s", task_id, outcome, seconds, notes, extra=fields)
