"""The pages of a task list, as one sequence."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any

from ..protocol.errors import InvalidAgentResponseError
from ..protocol.model import Task
from ..protocol.operations import ListTasksResponse


class TaskListing:
    """`async for` fetches pages as they are needed; `await` gives all the tasks as a list."""

    def __init__(self, fetch_page: Callable[[str | None], Awaitable[ListTasksResponse]]) -> None:
        self._fetch_page = fetch_page

    async def __aiter__(self) -> AsyncIterator[Task]:
        token: str | None = None
        followed: set[str] = set()
        while True:
            page = await self._fetch_page(token)
            for task in page.tasks:
                yield task
            if not (token := page.next_page_token):
                return
            if token in followed:
                raise InvalidAgentResponseError("the agent's list of tasks goes round in a circle")
            followed.add(token)

    def __await__(self) -> Generator[Any, None, list[Task]]:
        return self._all().__await__()

    async def _all(self) -> list[Task]:
        return [task async for task in self]
