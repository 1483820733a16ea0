"""`server.tasks`: an agent's tasks for the host's own code, whoever their callers are."""

from __future__ import annotations

from typing import Any

from .handler import RequestHandler


class Tasks:
    """No route leads here, so the host decides who may do this."""

    def __init__(self, handler: RequestHandler) -> None:
        self._handler = handler

    async def signal(self, task_id: str, name: str, value: Any = None) -> None:
        """Gives a JSON value to the task's `ctx.wait(name)`, now or when it gets there.

        It returns once that is stored. A second signal of the same name changes nothing.
        """
        await self._handler.check_running().signal(task_id, name, value)
