"""A flow's nodes and rules, from which any number of runs start."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import Any, Self

from ..protocol.errors import UsageError
from .nodes import Node
from .rules import Budget, Guardrail
from .run import Listener, Run


class Runtime:
    def __init__(
        self,
        agents: Iterable[Node],
        *,
        budget: Budget | None = None,
        guardrails: Iterable[Guardrail] = (),
    ) -> None:
        self.nodes: dict[str, Node] = {}
        for node in agents:
            if not isinstance(node, Node):
                raise UsageError(f"{node!r} is not a node; decorate it with `@agent(...)`")
            if node.name in self.nodes:
                raise UsageError(f"two nodes are named {node.name!r}")
            self.nodes[node.name] = node
        self.budget = budget or Budget()
        self.guardrails = tuple(guardrails)
        self._consumers: dict[type[Any], list[Node]] = {}

    def consumers_of(self, kind: type[Any]) -> list[Node]:
        if kind not in self._consumers:
            self._consumers[kind] = [
                node
                for node in self.nodes.values()
                if any(issubclass(kind, consumed) for consumed, _ in node.consumes)
            ]
        return self._consumers[kind]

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
