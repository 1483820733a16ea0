"""What a node declares: its name, what wakes it and what it may make."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from ..protocol.errors import UsageError
from .artifacts import check_artifact_type

Condition = Callable[[Any], object]
# A type, or a type and a condition on its data.
Consumes = Iterable[type[Any] | tuple[type[Any], Condition]]


class Declaration:
    is_remote = False

    def __init__(
        self,
        name: str,
        *,
        consumes: Consumes,
        produces: Iterable[type[Any]] = (),
        description: str = "",
    ) -> None:
        self.name = name
        self.description = description
        self.consumes: list[tuple[type[Any], Condition | None]] = []
        for entry in [consumes] if isinstance(consumes, type) else consumes:
            kind, condition = entry if isinstance(entry, tuple) else (entry, None)
            if inspect.iscoroutinefunction(condition):
                # Its coroutine would count as true, whatever it was going to say.
                raise UsageError(f"a condition of the node {name!r} must be a plain function")
            self.consumes.append((check_artifact_type(kind), condition))
        listed = [produces] if isinstance(produces, type) else produces
        self.produces = tuple(map(check_artifact_type, listed))
        if not self.consumes:
            raise UsageError(f"the node {name!r} consumes nothing, so nothing would wake it")

    def wants(self, data: Any) -> bool:
        return any(
            isinstance(data, kind) and (condition is None or condition(data))
            for kind, condition in self.consumes
        )
