"""Starts any number of a flow's runs, and closes its nodes."""

import asyncio
from typing import Any, Self

from .graph import Graph
from .run import Run
from .workspace import Listener


class Runtime(Graph):
    async def run(self, *seeds: Any, on_announce: Listener | None = None) -> Run:
        """Returns when every branch has ended or asks a question. Raises `FlowError`."""
        run = Run(self, on_announce)
        for seed in seeds:
            run.create(seed)
        return await run.advance()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*(node.close() for node in self.nodes.values()))
