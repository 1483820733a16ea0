"""What the engine tells the clients that a running handler uses."""

import hashlib
from contextvars import ContextVar
from typing import Protocol


class _Run(Protocol):
    # The same in every run of one call of a handler.
    call_id: str

    @property
    def will_run_again(self) -> bool: ...

    def note_delegation(self, step: str, key: str) -> None: ...


class RunningStep:
    """A step of a durable handler, while its function runs."""

    __slots__ = ("_run", "_uses", "name")

    def __init__(self, run: _Run, name: str) -> None:
        self.name = name
        self._run = run
        self._uses: dict[str, int] = {}

    def stable_id(self, purpose: str) -> str:
        """A new id each time that it is asked, and the same ones if the step runs again."""
        self._uses[purpose] = use = self._uses.get(purpose, 0) + 1
        said = repr((self._run.call_id, self.name, purpose, use))
        return hashlib.sha256(said.encode()).hexdigest()[:40]

    def note_delegation(self, key: str) -> None:
        """Tells of a send whose task this step cancels, if it is cancelled itself."""
        self._run.note_delegation(self.name, key)

    @property
    def will_run_again(self) -> bool:
        """Whether it is being stopped only to go on elsewhere, which is no cancel."""
        return self._run.will_run_again


# How many delegations led to the handler that is running.
delegation_depth = ContextVar("a2a_aio.delegation_depth", default=0)
# Whose task the running handler works on: "" for an anonymous caller, None outside a handler.
current_owner = ContextVar[str | None]("a2a_aio.owner", default=None)
current_step = ContextVar[RunningStep | None]("a2a_aio.step", default=None)
