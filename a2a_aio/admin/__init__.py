"""An operator's view of an agent's tasks, across callers. It works with the agent up or down."""

from .entries import TaskEntry
from .tasks import Tasks
from .timeline import TimelineEvent

__all__ = ["TaskEntry", "Tasks", "TimelineEvent"]
