"""A run as one woken node sees it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..engine.context import Context
from ..protocol.errors import UsageError
from ..protocol.model import Artifact
from .artifacts import Artifacts, Held
from .declaration import Declaration
from .workspace import Workspace


class Step:
    """What a step makes joins the run when the step returns or asks, past the guardrails."""

    __slots__ = (
        "_run",
        "answers",
        "input",
        "made",
        "node",
        "on_announce",
        "output",
        "remote_task_id",
        "state",
    )

    def __init__(self, run: Workspace, node: Declaration, woken_by: Held[Any]) -> None:
        self._run = run
        self.node = node
        self.input = woken_by
        # To this step's questions, oldest first.
        self.answers: list[Any] = []
        # Kept while the step is paused; as JSON, if the run is stored.
        self.state: dict[str, Any] = {}
        self.remote_task_id: str | None = None
        self.made = Artifacts()
        # A remote agent's output, to go with the question that this step is about to ask.
        self.output: Sequence[Artifact] = ()
        # Takes the step's announcements, when they must pass guardrails first.
        self.on_announce: Callable[[str], object] | None = None

    @property
    def resumed(self) -> bool:
        return bool(self.answers)

    @property
    def answer(self) -> Any:
        """To the step's latest question, or None if it has asked none."""
        return self.answers[-1] if self.answers else None

    @property
    def context(self) -> Context | None:
        return self._run.context

    def create[T](self, data: T, parents: Iterable[Held[Any] | str] = ()) -> Held[T]:
        """The step's input is always a parent; name any others that `data` was made from."""
        if not isinstance(data, self.node.produces):
            declared = ", ".join(kind.__name__ for kind in self.node.produces) or "nothing"
            raise UsageError(f"it made a {type(data).__name__}, but `produces` {declared}")
        ids = tuple(dict.fromkeys((self.input.id, *(self._known(each).id for each in parents))))
        held: Held[T] = Held(self._run.new_id(), data, self.node.name, ids, self.remote_task_id)
        self.made.add(held)
        return held

    def _known(self, artifact: Held[Any] | str) -> Held[Any]:
        is_own = isinstance(artifact, Held | str) and artifact in self.made
        return (self.made if is_own else self._run).get(artifact)

    def all[T](self, kind: type[T]) -> list[Held[T]]:
        return self._run.all(kind) + self.made.of(kind)

    def latest[T](self, kind: type[T]) -> Held[T] | None:
        own = self.made.of(kind)
        return own[-1] if own else self._run.latest(kind)

    def provenance(self, artifact: Held[Any] | str) -> list[Held[Any]]:
        """Of an artifact that has joined the run, such as `input`."""
        return self._run.provenance(artifact)

    def announce(self, text: str) -> None:
        (self.on_announce or self._run.announce)(text)
