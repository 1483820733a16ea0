"""A flow's nodes and rules, which all of its runs share."""

from collections.abc import Iterable
from typing import Any

from ..protocol.errors import UsageError
from .nodes import Node
from .rules import Budget, Guardrail


class Graph:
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
