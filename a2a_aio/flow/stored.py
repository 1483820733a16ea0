"""A paused run as JSON. It is kept in tasks' state, so this form is part of the store format.

Types are stored by name and looked up among the flow's own, so stored text can import nothing.
"""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from ..protocol.data import data_type
from ..protocol.errors import UsageError
from ..protocol.model import Artifact, Message, Part
from ..protocol.reading import convert
from ..protocol.wire import encode
from .artifacts import Held, PendingQuestion, UserMessage, check_artifact_type
from .run import Run
from .runtime import Runtime
from .step import Step


class _Value(msgspec.Struct):
    type: str
    json: Any


class _Question(msgspec.Struct):
    id: str
    text: str
    node: str
    needs_auth: bool = False
    # In their wire form, which only the protocol's own reader takes in every case.
    attachments: list[Any] = []
    output: list[Any] = []


class _Paused(msgspec.Struct):
    question: _Question
    input: str
    answers: list[str | Message]
    state: dict[str, Any]


class _Run(msgspec.Struct):
    seed_id: str
    artifacts: list[Held[_Value]]
    paused: list[_Paused]
    last_number: int
    steps: int
    remote_calls: int
    seconds: float


def _question(stored: _Question) -> PendingQuestion:
    attachments = [convert(part, Part) for part in stored.attachments]
    output = [convert(artifact, Artifact) for artifact in stored.output]
    return PendingQuestion(
        stored.id, stored.text, stored.node, stored.needs_auth, attachments, output
    )


def paused_steps(json: Any) -> list[tuple[str, dict[str, Any]]]:
    """Each one's node and state. It needs none of the flow's types, which may have changed."""
    return [(each.question.node, each.state) for each in msgspec.convert(json, _Run).paused]


class RunCodec:
    def __init__(self, runtime: Runtime, more_types: Iterable[type[Any]]) -> None:
        self._nodes = runtime.nodes
        declared = [*map(check_artifact_type, more_types)]
        for node in runtime.nodes.values():
            declared += [*(kind for kind, _ in node.consumes), *node.produces]
        # Without the module, whose name depends on how the program was started.
        self._types: dict[str, type[Any]] = {}
        for kind in declared:
            if self._types.setdefault(kind.__qualname__, kind) is not kind:
                raise UsageError(f"two of the flow's types are named {kind.__qualname__}")
        self._types.setdefault(UserMessage.__qualname__, UserMessage)

    def dump(self, run: Run, seed_id: str) -> Any:
        return self.dump_part(run, run.artifacts, run.paused.values(), seed_id)

    def dump_part(
        self,
        run: Run,
        artifacts: Iterable[Held[Any]],
        paused: Iterable[tuple[PendingQuestion, Step]],
        seed_id: str = "",
    ) -> Any:
        stored = _Run(
            seed_id,
            [msgspec.structs.replace(held, data=self._value(held.data)) for held in artifacts],
            [
                _Paused(
                    msgspec.json.decode(encode(question), type=_Question),
                    step.input.id,
                    step.answers,
                    step.state,
                )
                for question, step in paused
            ],
            run.last_number,
            run.steps,
            run.remote_calls,
            run.seconds,
        )
        return msgspec.to_builtins(stored)

    def _value(self, data: Any) -> _Value:
        kind = type(data)
        if self._types.get(kind.__qualname__) is not kind:
            raise UsageError(
                f"a stored run holds a {kind.__qualname__}, which no node declares; "
                "list it in flow_handler's `types`"
            )
        json = data_type(kind, is_stored=True).encode(data)
        # Found out now, and not after the caller has gone to the trouble of answering.
        data_type(kind, is_stored=True).decode(json)
        return _Value(kind.__qualname__, msgspec.json.decode(json))

    def load(self, json: Any, run: Run) -> str:
        """Fills a new run, and gives its seed's id. Raises `ValueError` or `KeyError`."""
        stored = msgspec.convert(json, _Run)
        self._add(stored, run, run.artifacts.add)
        run.seconds, run.steps, run.remote_calls = stored.seconds, stored.steps, stored.remote_calls
        return stored.seed_id

    def load_more(self, json: Any, run: Run) -> str:
        """Adds what `dump_part` was given. Its artifacts have yet to wake their nodes."""
        stored = msgspec.convert(json, _Run)
        self._add(stored, run, run.add_unoffered)
        return stored.seed_id

    def _add(self, stored: _Run, run: Run, add: Callable[[Held[Any]], None]) -> None:
        for held in stored.artifacts:
            kind = self._types[held.data.type]
            data = data_type(kind, is_stored=True).convert(held.data.json)
            add(msgspec.structs.replace(held, data=data))
        for paused in stored.paused:
            step = Step(run, self._nodes[paused.question.node], run.get(paused.input))
            step.answers, step.state = paused.answers, paused.state
            run.paused[paused.question.id] = _question(paused.question), step
        run.last_number = max(run.last_number, stored.last_number)
