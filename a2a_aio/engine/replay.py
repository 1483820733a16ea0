"""What the earlier runs of a durable handler have recorded, given back in its first order."""

import asyncio
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any

from ..stores.checkpoints import ASK, STEP, WAITS, Checkpoint, asked
from .waits import SETTLE_SECONDS

# Enough for a handler to hear of one result, through `gather`, `wait` or the like, before the next.
_LOOP_ITERATIONS_BETWEEN_RESULTS = 8

_Key = tuple[str, str]


class Replay:
    """Owns the records that a run has yet to come to. Only `Steps` calls it.

    Recorded results are all ready at once. A handler that takes whichever comes first would then
    get another one than before, so each waits for those that had ended before it.
    """

    def __init__(self, checkpoints: Sequence[Checkpoint]) -> None:
        latest: dict[_Key, Checkpoint] = {}
        for each in checkpoints:
            if each.kind == STEP or each.kind in WAITS:
                latest.pop((each.kind, each.name), None)
                latest[each.kind, each.name] = each
        # A step that has ended is passed over whole, with the steps within it.
        self._unclaimed = {
            key: each
            for key, each in latest.items()
            if (outer := latest.get((STEP, each.within))) is None or outer.left_after
        }
        self._last = next(reversed(self._unclaimed), None)
        ended = [key for key, each in self._unclaimed.items() if each.ended and not each.left_after]
        self._places = {key: place for place, key in enumerate(ended)}
        # The answered questions that this run has not come to, oldest first.
        self.answers = {name: latest[kind, name] for kind, name in ended if kind == ASK}
        self._newest_answer = next(reversed(self.answers), None)
        self._next_place = 0
        self._last_taker: asyncio.Task[Any] | None = None
        self._held: list[tuple[int, int, asyncio.Future[None], asyncio.Task[Any] | None]] = []
        self._arrivals = count()
        self._releasing: asyncio.Task[None] | None = None

    @property
    def history_length(self) -> int | None:
        """How much of the history the handler had seen by this point in its first run."""
        return next((asked(each).history_length for each in self.answers.values()), None)

    @property
    def is_past_newest_answer(self) -> bool:
        return self._newest_answer not in self.answers

    def claim(self, kind: str, name: str) -> Checkpoint | None:
        return self._unclaimed.pop((kind, name), None)

    def claim_results(self) -> list[Checkpoint]:
        """Of the handler's own steps, all that have given a result, in their order."""
        steps = [each for each in self._unclaimed.values() if each.kind == STEP and not each.within]
        done = [each for each in steps if not (each.failure or each.left_after)]
        return [self._unclaimed.pop((STEP, each.name)) for each in done]

    @property
    def is_over(self) -> bool:
        """Changed code may never come to some records, so the latest one counts as the end."""
        return self._last not in self._unclaimed

    async def in_turn(self, checkpoint: Checkpoint) -> None:
        """A wait that has ended only since the last run comes after all that are recorded."""
        place = self._places.get((checkpoint.kind, checkpoint.name), len(self._places))
        taker = asyncio.current_task()
        if place < self._next_place or not self._places:
            return
        if place == self._next_place and self._last_taker in (None, taker):
            self._advance(place, taker)
            return
        future = asyncio.get_running_loop().create_future()
        heappush(self._held, (place, next(self._arrivals), future, taker))
        self._releasing = self._releasing or asyncio.create_task(self._release())
        await future

    def _advance(self, place: int, taker: asyncio.Task[Any] | None) -> None:
        if self._next_place <= place < len(self._places):
            self._next_place, self._last_taker = place + 1, taker

    async def _release(self) -> None:
        while self._held:
            for _ in range(_LOOP_ITERATIONS_BETWEEN_RESULTS):
                await asyncio.sleep(0)
            if self._held[0][0] > (awaited := self._next_place):
                # The handler may not come to the earlier ones at all, if its code has changed.
                await asyncio.sleep(SETTLE_SECONDS)
                if self._next_place != awaited:
                    continue
            place, _, future, taker = heappop(self._held)
            if not future.done():
                self._advance(place, taker)
                future.set_result(None)
        self._releasing = None
