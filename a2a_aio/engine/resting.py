"""Adds to a task that no process holds: a message for its handler, or a signal."""

from ..protocol.lifecycle import TaskState
from ..protocol.model import Message
from ..stores.base import Store
from ..stores.checkpoints import Checkpoint
from ..stores.layout import StoredTask
from ..stores.task_log import TaskLog


async def add_to_resting(store: Store, stored: StoredTask, news: Message | Checkpoint) -> bool:
    """Wakes a task that was put aside. False if the task has moved on, and nothing was added."""
    log, now, due = TaskLog(stored), store.clock.now(), stored.head.due
    if isinstance(news, Message):
        log.add_message(news)
    else:
        log.add_checkpoint(news)
    if stored.task.state is TaskState.WORKING:
        due = min(due or now, now)
    log.let_go(due)
    write = log.take(None, now)
    assert write is not None
    return await store.write(write)
