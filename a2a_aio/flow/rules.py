"""What holds for every node, local or remote: the budget and the guardrails."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from .._util.arguments import settled
from ..protocol.errors import UsageError
from ..protocol.model import Part
from ..protocol.wire import encode
from .artifacts import PendingQuestion


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    """For one run. Waiting for an answer takes none of it, and resuming is not another step."""

    steps: float = 1000
    seconds: float = 600
    remote_calls: float = 100

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if not (isinstance(value, int | float) and value >= 0):
                raise UsageError(f"a budget's `{name}` must be a number, not {value!r}")


class Crossing(msgspec.Struct, frozen=True):
    """An input or an answer on its way into a node, or what the node makes or says."""

    node: str
    direction: Literal["in", "out"]
    data: Any


class Block(Exception):
    """A guardrail raises this, with a reason that the run's caller may read."""


# Returns None to pass the data, or a value of the same type to stand in for it.
Guardrail = Callable[[Crossing], Any]


async def guarded(
    guardrails: Sequence[Guardrail], node: str, direction: Literal["in", "out"], data: Any
) -> Any:
    for guardrail in guardrails:
        verdict = await settled(guardrail(Crossing(node, direction, data)))
        if verdict is not None:
            # So that a guardrail which returns False does not read as a pass.
            if not isinstance(verdict, type(data)):
                raise UsageError(
                    f"a guardrail must return None or a {type(data).__name__}, or raise Block; "
                    f"it returned a {type(verdict).__name__}"
                )
            data = verdict
    return data


async def guarded_question(
    guardrails: Sequence[Guardrail], question: PendingQuestion
) -> PendingQuestion:
    """What comes with a question also crosses as its `text`, since that is what guardrails read."""

    async def passed(parts: list[Part], text: str) -> list[Part]:
        data = (encode(part.data).decode() for part in parts if part.data is not None)
        if readable := "\n".join(filter(None, (text, *data))):
            alone = replace(question, text=readable, attachments=[], output=[])
            verdict = await guarded(guardrails, question.node, "out", alone)
            if verdict.text != readable:
                return [Part(text=verdict.text), *(part for part in parts if part.is_file)]
        return parts

    whole = await guarded(guardrails, question.node, "out", question)
    return replace(
        question,
        text=whole.text,
        attachments=await passed(whole.attachments, ""),
        output=[replace(each, parts=await passed(each.parts, each.text)) for each in whole.output],
    )
