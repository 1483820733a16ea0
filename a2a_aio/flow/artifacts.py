"""A run's artifacts, and where each came from."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from ..protocol.data import is_record_type
from ..protocol.errors import UsageError
from ..protocol.model import Artifact, Part


class UserMessage(msgspec.Struct, frozen=True):
    text: str


class PendingQuestion(msgspec.Struct, frozen=True):
    id: str
    text: str
    node: str
    # True if the node wants its caller to sign in somewhere, rather than to answer.
    needs_auth: bool = False
    # The data and files that are part of the question.
    attachments: list[Part] = []
    # What a remote node's agent made in the turn that asked.
    output: list[Artifact] = []


class Held[T](msgspec.Struct, frozen=True):
    """An artifact in a run. A seed has no producer."""

    id: str
    data: T
    producer: str | None = None
    parents: tuple[str, ...] = ()
    remote_task_id: str | None = None


def check_artifact_type(kind: type[Any]) -> type[Any]:
    if not is_record_type(kind):
        name = getattr(kind, "__qualname__", repr(kind))
        raise UsageError(
            f"an artifact's type must be a Struct, a dataclass or a pydantic model, not {name}"
        )
    return kind


def text_of(data: Any) -> str | None:
    text = getattr(data, "text", None)
    return text if isinstance(text, str) else None


def id_of(artifact: Held[Any] | str) -> str:
    return artifact.id if isinstance(artifact, Held) else artifact


class Artifacts:
    """In the order they were added, which puts parents before their children."""

    def __init__(self) -> None:
        self._all: list[Held[Any]] = []
        self._positions: dict[str, int] = {}
        self._by_type: dict[type[Any], list[Held[Any]]] = {}

    def __iter__(self) -> Iterator[Held[Any]]:
        return iter(self._all)

    def __contains__(self, artifact: Held[Any] | str) -> bool:
        return id_of(artifact) in self._positions

    def add(self, held: Held[Any]) -> None:
        self._positions[held.id] = len(self._all)
        self._all.append(held)
        for kind in type(held.data).__mro__:
            self._by_type.setdefault(kind, []).append(held)

    def get(self, artifact: Held[Any] | str) -> Held[Any]:
        try:
            return self._all[self._positions[id_of(artifact)]]
        except KeyError, TypeError:
            raise UsageError(f"this run has no artifact {artifact!r}") from None

    def of[T](self, kind: type[T]) -> list[Held[T]]:
        """The list itself, which must not be changed."""
        return self._by_type.get(kind, [])

    def ancestors(self, parents: Iterable[str]) -> list[Held[Any]]:
        found: set[int] = set()
        waiting = list(parents)
        while waiting:
            if (position := self._positions[waiting.pop()]) not in found:
                found.add(position)
                waiting += self._all[position].parents
        return [self._all[position] for position in sorted(found)]
