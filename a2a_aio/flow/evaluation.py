"""Runs cases through a flow and scores them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from .._util.arguments import settled
from .run import FlowError, Run
from .runtime import Runtime


class Case(msgspec.Struct, frozen=True):
    seed: Any
    expected: Any = None
    name: str = ""
    # For the questions that the run asks, in order.
    answers: Sequence[Any] = ()


Scorer = Callable[[Run, Case], Any]


class Row(msgspec.Struct, frozen=True):
    case: str
    scores: dict[str, float]
    steps: int
    seconds: float
    error: str | None
    run: Run


class Evaluation(msgspec.Struct, frozen=True):
    """Prints as a table."""

    rows: list[Row]

    @property
    def means(self) -> dict[str, float]:
        names = self.rows[0].scores if self.rows else ()
        return {name: sum(row.scores[name] for row in self.rows) / len(self.rows) for name in names}

    def __str__(self) -> str:
        table = [["case", *self.means, "steps", "seconds", "error"]]
        for row in self.rows:
            scores = (f"{score:.2f}" for score in row.scores.values())
            # An error may hold a remote agent's text, which must not drive a terminal.
            error = repr(row.error) if row.error else ""
            table.append([row.case, *scores, str(row.steps), f"{row.seconds:.3f}", error])
        table.append(["mean", *(f"{mean:.2f}" for mean in self.means.values()), "", "", ""])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(
            "  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in table
        )


async def evaluate(
    runtime: Runtime, cases: Iterable[Any], scorers: Mapping[str, Scorer] | Iterable[Scorer]
) -> Evaluation:
    """Each case is a `Case` or a bare seed. One that fails, or is left asking, scores 0.

    Cases run one at a time, so that their times mean something.
    """
    named = scorers if isinstance(scorers, Mapping) else _by_name(scorers)
    rows = []
    for number, given in enumerate(cases, 1):
        case = given if isinstance(given, Case) else Case(given)
        run, error = await _run(runtime, case)
        scores = {
            name: 0.0 if error else float(await settled(scorer(run, case)))
            for name, scorer in named.items()
        }
        rows.append(Row(case.name or str(number), scores, run.steps, run.seconds, error, run))
    return Evaluation(rows)


def _by_name(scorers: Iterable[Scorer]) -> dict[str, Scorer]:
    named: dict[str, Scorer] = {}
    for number, scorer in enumerate(scorers, 1):
        name = getattr(scorer, "__name__", "")
        named[name if name.isidentifier() and name not in named else f"score{number}"] = scorer
    return named


async def _run(runtime: Runtime, case: Case) -> tuple[Run, str | None]:
    try:
        run = await runtime.run(case.seed)
        for answer in case.answers:
            if run.pending:
                await run.resume(run.pending[0].id, answer)
    except FlowError as error:
        return error.run, str(error)
    if not run.pending:
        return run, None
    unanswered = f"no answer for the question: {run.pending[0].text}"
    await run.abandon()
    return run, unanswered
