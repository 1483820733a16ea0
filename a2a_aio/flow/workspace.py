"""What the steps of one run share: its artifacts, its ids and its announcements."""

import inspect
from collections.abc import Callable
from typing import Any

from ..engine.context import Context
from ..protocol.errors import UsageError
from .artifacts import Artifacts, Held

Listener = Callable[[str], object]


class Workspace:
    """The part of a run that its steps use. `Run` adds the scheduling."""

    def __init__(self, on_announce: Listener | None, context: Context | None) -> None:
        if inspect.iscoroutinefunction(on_announce):
            raise UsageError("`announce` never waits, so `on_announce` must be a plain function")
        # Of the task that this run is, under `flow_handler`.
        self.context = context
        self.announcements: list[str] = []
        self.artifacts = Artifacts()
        self.last_number = 0
        self._on_announce = on_announce

    def new_id(self, letter: str = "a") -> str:
        self.last_number += 1
        return f"{letter}{self.last_number}"

    def get(self, artifact: Held[Any] | str) -> Held[Any]:
        return self.artifacts.get(artifact)

    def all[T](self, kind: type[T]) -> list[Held[T]]:
        """Oldest first, subclasses included."""
        return self.artifacts.of(kind).copy()

    def latest[T](self, kind: type[T]) -> Held[T] | None:
        found = self.artifacts.of(kind)
        return found[-1] if found else None

    def provenance(self, artifact: Held[Any] | str) -> list[Held[Any]]:
        """Its ancestors, oldest first."""
        return self.artifacts.ancestors(self.get(artifact).parents)

    def announce(self, text: str) -> None:
        if self._on_announce:
            self._on_announce(text)
        else:
            self.announcements.append(text)
