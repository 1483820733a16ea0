"""What a conversation's turns have remembered. Each turn's share is a piece of its own task."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw

from ..protocol.data import data_type
from ..protocol.errors import UsageError
from ..stores.checkpoints import digest_of
from ..stores.layout import Remembered
from ..stores.records import EVERY_STATE, MEMORY, START, Query
from .endings import TaskFailed
from .execution import Execution

_TASKS_PER_PAGE = 200

_decode = msgspec.json.Decoder(Remembered).decode


class Memory:
    """One call's view of it. `turn` is the one in which that call began.

    A durable handler's rerun gives again the values that its earlier runs have stored. `stored`
    counts those, by their digests.
    """

    def __init__(self, execution: Execution, turn: int, stored: Counter[str]) -> None:
        self._stored_digests = stored
        self._execution = execution
        self._turn = turn
        self._own: list[Raw] = []
        self._own_bytes = self._recalled_bytes = 0

    def remember(self, value: Any, kind: Any) -> None:
        writer = data_type(kind, is_stored=True)
        try:
            json = writer.encode(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"ctx.remember takes only what has a JSON form: {error}") from error
        self._check_size(self._recalled_bytes + self._own_bytes + len(json))
        self._own_bytes += len(json)
        self._own.append(Raw(json))
        if self._stored_digests and self._stored_digests[digest := digest_of(json)]:
            self._stored_digests[digest] -= 1
        else:
            self._execution.remember(self._own[-1])

    async def recall(self, kind: Any, last: int | None, until: float) -> list[Any]:
        """Other tasks' turns count if they had closed by the moment `until`."""
        if not (last is None or (type(last) is int and last >= 0)):
            raise UsageError("`last` must be a count, or None")
        decode = data_type(kind, is_stored=True).decode
        items = [
            item for each in await self._stored(last, until) for item in each.items
        ] + self._own
        if last is not None:
            items = items[-last:] if last else []
            self._check_size(sum(map(len, items)))
        try:
            return [decode(item) for item in items]
        except msgspec.ValidationError as error:
            raise UsageError(f"what was remembered is not a {kind}: {error}") from error

    async def _stored(self, last: int | None, until: float) -> list[Remembered]:
        """Oldest first. With `last`, it reads no further back than it must."""
        execution, store = self._execution, self._execution.shared.store
        found: list[Remembered] = []
        size, before = 0, START
        page_size = _TASKS_PER_PAGE if last is None else min(last + 1, _TASKS_PER_PAGE)
        while True:
            context_id = execution.task.context_id
            query = Query(execution.owner, page_size, context_id, EVERY_STATE, before=before)
            positions = (await store.page(query)).positions
            async for record in store.load_each([task_id for _, task_id in positions], MEMORY):
                for piece in sorted(record.pieces, key=lambda piece: piece.position):
                    each = _decode(piece.body)
                    # This call's own share comes from its run, so that every run sees the same.
                    is_own = record.head.id == execution.task.id
                    if each.turn < self._turn if is_own else each.moment <= until:
                        found.append(each)
                        size += sum(map(len, each.items))
                if last is None:
                    self._check_size(size)
            if len(positions) < page_size:
                break
            before = positions[-1]
            # No task further on has changed since, so none has remembered anything later.
            newest = sum(len(each.items) for each in found if each.moment >= before[0])
            if last is not None and newest >= last:
                break
        self._recalled_bytes = size if last is None else 0
        return sorted(found, key=lambda each: each.moment)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._execution.shared.limits.max_memory_bytes):
            raise TaskFailed(
                f"This conversation's memory has passed the limit of {limit} bytes "
                "(max_memory_bytes)."
            )
