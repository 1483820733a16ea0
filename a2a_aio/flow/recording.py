"""Makes each node of a served flow a step of its task, so that a rerun resumes where it was."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from ..engine.context import Context
from ..engine.durable import StepError
from ..protocol.wire import encode
from .artifacts import Held
from .run import Made, Run
from .step import Step
from .stored import RunCodec

_SEED = "seed"


class _Record(msgspec.Struct):
    # What the node added to the run, in the form of a stored run.
    run: Any
    # How the task's own state, which nodes may change, differs from the record before.
    changed: dict[str, msgspec.Raw]
    deleted: list[str]


def _name_of(step: Step) -> str:
    """An artifact keeps its id in every run of the handler, since ids are recorded too."""
    name = f"{step.node.name} on {step.input.id}"
    return f"{name}, answer {len(step.answers)}" if step.answers else name


class Recorder:
    """Owns the names of the nodes that earlier runs have done. A `Run` asks it to do the others.

    Nodes see what others have made, so their results are restored all at once and in their first
    order, and not one by one as each is reached.
    """

    def __init__(self, ctx: Context, codec: RunCodec, run: Run, flow_key: str) -> None:
        self._ctx = ctx
        self._codec = codec
        self._run = run
        self._flow_key = flow_key
        self._done: set[str] = set()
        self._state = self._encoded_state()

    def restore(self) -> str | None:
        """Gives the seed's id, if the seed was recorded. Raises `ValueError` or `KeyError`."""
        assert self._ctx._steps is not None
        seed_id = None
        for recorded in self._ctx._steps.recorded_results():
            record = msgspec.json.decode(recorded.value, type=_Record)
            added = self._codec.load_more(record.run, self._run)
            seed_id = added if recorded.name == _SEED else seed_id
            for key, json in record.changed.items():
                self._ctx.state[key] = msgspec.json.decode(json)
            for key in record.deleted:
                self._ctx.state.pop(key, None)
            self._done.add(recorded.name)
        self._state = self._encoded_state()
        return seed_id

    async def seed(self, create: Callable[[], Awaitable[str]]) -> str:
        seed_id = ""

        async def create_and_dump() -> Any:
            nonlocal seed_id
            seed_id = await create()
            return self._codec.dump(self._run, seed_id or "")

        await self._step(_SEED, create_and_dump)
        return seed_id

    def has_done(self, step: Step) -> bool:
        return _name_of(step) in self._done

    async def record(self, step: Step, work: Callable[[], Awaitable[Made]]) -> list[Held[Any]]:
        made: list[Held[Any]] = []

        async def work_and_dump() -> Any:
            nonlocal made
            made, question = await work()
            return self._codec.dump_part(self._run, made, [(question, step)] if question else [])

        await self._step(_name_of(step), work_and_dump)
        return made

    def _encoded_state(self) -> dict[str, msgspec.Raw]:
        state = self._ctx.state
        return {key: msgspec.Raw(encode(state[key])) for key in state if key != self._flow_key}

    async def _step(self, name: str, dump: Callable[[], Awaitable[Any]]) -> None:
        async def function() -> Any:
            run = await dump()
            before, now = self._state, self._encoded_state()
            changed = {key: json for key, json in now.items() if before.get(key) != json}
            self._state = now
            return _Record(run, changed, [key for key in before if key not in now])

        try:
            await self._ctx.step(name, function)
        except StepError as error:
            # The run blames a node by what it raised.
            raise error.__cause__ or error from None
