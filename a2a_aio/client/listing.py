"""The pages of a list, as one sequence."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any

from ..protocol.errors import InvalidAgentResponseError


class Listing[T]:
    """`async for` fetches pages as they are needed; `await` gives all the items as a list."""

    def __init__(self, fetch_page: Callable[[str | None], Awaitable[tuple[list[T], str]]]) -> None:
        """`fetch_page` takes a page's token, and gives its items and the next token."""
        self._fetch_page = fetch_page

    async def __aiter__(self) -> AsyncIterator[T]:
        token: str | None = None
        followed: set[str] = set()
        while True:
            items, token = await self._fetch_page(token)
            for item in items:
                yield item
            if not token:
                return
            if token in followed:
                raise InvalidAgentResponseError("the agent's list goes round in a circle")
            followed.add(token)

    def __await__(self) -> Generator[Any, None, list[T]]:
        return self._all().__await__()

    async def _all(self) -> list[T]:
        return [item async for item in self]
