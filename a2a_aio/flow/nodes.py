"""What a runtime schedules."""

import asyncio
import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from .._util.annotations import signature_of
from ..engine.context import Context
from ..protocol.errors import UsageError
from .declaration import Consumes, Declaration
from .step import Step

logger = logging.getLogger("a2a_aio.flow")

Function = Callable[[Any, Step], Awaitable[Any]]


class Node(Declaration, ABC):
    @abstractmethod
    async def __call__(self, data: Any, run: Step) -> Any:
        """Returns an artifact, a list of them or None, or raises `InputRequired`."""

    async def abandon(self, state: dict[str, Any]) -> None:
        """The run has failed, so the question that this step paused on will get no answer."""

    async def _abandon_for(self, state: dict[str, Any], ctx: Context | None) -> None:
        await self.abandon(state)

    async def close(self) -> None:
        """Lets go of connections. Later use opens new ones."""


async def abandon_all(paused: Iterable[tuple[Node, dict[str, Any]]], ctx: Context | None) -> None:
    """Takes nodes, each with the state of a paused step. One that raises stops no other."""

    async def abandon(node: Node, state: dict[str, Any]) -> None:
        try:
            await node._abandon_for(state, ctx)
        except Exception:
            logger.exception("The node %r raised as its run was given up", node.name)

    # Shielded, since the caller may be cancelled again while it cleans up.
    await asyncio.shield(asyncio.gather(*(abandon(node, state) for node, state in paused)))


class LocalAgent(Node):
    def __init__(self, function: Function, name: str | None, **declared: Any) -> None:
        name = name or getattr(function, "__name__", None)
        if not name:
            raise UsageError(f"{type(function).__name__} objects have no name, so pass `name=`")
        if not inspect.iscoroutinefunction(function):
            raise UsageError(f"the agent {name!r} must be an `async def` that does not yield")
        try:
            signature_of(function).bind(None, None)
        except TypeError as error:
            raise UsageError(f"the agent {name!r} must take an artifact and the run") from error
        super().__init__(name, description=inspect.getdoc(function) or "", **declared)
        self._function = function

    async def __call__(self, data: Any, run: Step) -> Any:
        return await self._function(data, run)


def agent(
    *, consumes: Consumes, produces: Iterable[type[Any]] = (), name: str | None = None
) -> Callable[[Function], Node]:
    """Makes a node of `async def function(artifact, run)`."""
    return lambda function: LocalAgent(function, name, consumes=consumes, produces=produces)
