"""Tells a durable handler of a cancel that came while no process was running it.

There is no coroutine to cancel, so the handler is run once more. It gets what was recorded, starts
nothing new, and is cancelled where it then stands.
"""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from ..stores.checkpoints import ASK, DELEGATION, STEP, WITHIN, Checkpoint
from .waits import SETTLE_SECONDS

# How long the steps that were in flight have to rejoin their sub-agents' tasks.
_REJOIN_SECONDS = 5.0


class CancelReplay:
    """Owns the moment of the cancel.

    Only a step's own code can cancel the tasks that it has delegated. So a step that was in flight
    with such tasks does run again, as far as rejoining them.
    """

    def __init__(self, checkpoints: Sequence[Checkpoint]) -> None:
        self.task: asyncio.Task[None]
        self.is_told = False
        self.checkpoints = list(checkpoints)
        if (last := checkpoints[-1]).kind == ASK:
            # The handler must not act on an answer that no run has had.
            self.checkpoints[-1] = replace(last, ended=0)
        ended = {each.name for each in checkpoints if each.kind == STEP}
        # The names of steps, by the idempotency keys of their sends.
        self._to_rejoin = {
            each.name: each.within
            for each in checkpoints
            if each.kind == DELEGATION and each.within not in ended
        }

    def lets_run(self, step: str) -> bool:
        if self.is_told:
            return True
        if any(f"{name}{WITHIN}".startswith(step + WITHIN) for name in self._to_rejoin.values()):
            asyncio.get_running_loop().call_later(_REJOIN_SECONDS, self.tell)
            return True
        return False

    def note_rejoining(self, key: str) -> None:
        if self._to_rejoin.pop(key, None) and not self._to_rejoin:
            asyncio.get_running_loop().call_later(SETTLE_SECONDS, self.tell)

    def tell(self) -> None:
        if not self.is_told:
            self.is_told = True
            self.task.cancel()
