"""Keeps a team's task to the caller that it was begun for.

A team sees only the lead's credentials, so it would let any of the lead's callers continue any of
the lead's tasks. The first message of a task therefore carries a mark of its caller. The team keeps
that in the task's history, where it outlives the lead's process.
"""

import hashlib
from collections import OrderedDict
from typing import Any

from msgspec.structs import replace

from .._util.current import current_step
from ..auth.caller import HandlerContext
from ..client import A2AClient
from ..client.client import message_of
from ..protocol.errors import TaskNotFoundError
from ..protocol.model import Message
from ..protocol.stamps import new_id

MARK = "delegatedFor"
MAX_REMEMBERED_TASKS = 10_000


def _mark(owner: str, salt: str) -> str:
    """Salted, so that a team cannot tell that two tasks are for one caller."""
    return f"{salt}:{hashlib.sha256(f'{salt}{owner}'.encode()).hexdigest()[:32]}"


def marked(content: Any, owner: str) -> Message:
    message, step = message_of(content, None, None), current_step.get()
    # A step that runs again must send the very same message, to rejoin its task.
    salt = step.stable_id(f"{MARK} {message.text}") if step else new_id()
    return replace(message, metadata=(message.metadata or {}) | {MARK: _mark(owner, salt)})


# For agents that keep no history: the owners of recent paused tasks, by agent's URL and task id.
_paused: OrderedDict[tuple[str, str], str] = OrderedDict()


def remember(client: A2AClient, task_id: str, owner: str) -> None:
    _paused[client.url, task_id] = owner
    if len(_paused) > MAX_REMEMBERED_TASKS:
        _paused.popitem(last=False)


async def check(
    client: A2AClient, task_id: str, owner: str, timeout: float, on_behalf_of: HandlerContext | None
) -> None:
    """To anyone but its caller, a task does not exist. One with no mark was begun for no one."""
    if (known := _paused.get((client.url, task_id))) is not None:
        is_theirs = known == owner
    else:
        task = await client.get_task(task_id, timeout=timeout, on_behalf_of=on_behalf_of)
        marks = ((message.metadata or {}).get(MARK) for message in task.history)
        first = next((mark for mark in marks if isinstance(mark, str)), None)
        is_theirs = first is None or first == _mark(owner, first.partition(":")[0])
    if not is_theirs:
        raise TaskNotFoundError(f"task {task_id!r} was not found")
