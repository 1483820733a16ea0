"""A step that is an async generator, while it runs."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Any

from msgspec import Raw

from .._util.current import RunningStep, current_step
from ..protocol.wire import encode
from ..stores.checkpoints import Checkpoint
from .step_results import ResultCodec


class StepStream:
    """Owns the generator and the items that it has given. Its code always runs as its step."""

    __slots__ = ("_call", "_codec", "_items", "_source", "_step", "checkpoint", "finishing", "room")

    def __init__(
        self,
        checkpoint: Checkpoint,
        step: RunningStep,
        call: Callable[[], AsyncGenerator[Any]],
        codec: ResultCodec,
        room: int,
    ) -> None:
        self.checkpoint = checkpoint
        # How many more bytes of items the task may record.
        self.room = room
        # The asyncio task that has taken the stream over from a handler that waits.
        self.finishing: asyncio.Task[None] | None = None
        self._step = step
        self._call = call
        self._codec = codec
        self._source: AsyncGenerator[Any] | None = None
        self._items: list[str | Raw] = []

    async def next_item(self) -> Any:
        """The item as a later run will read it back."""
        token = current_step.set(self._step)
        try:
            self._source = source = self._source or self._call()
            item = await anext(source)
        finally:
            current_step.reset(token)
        if type(item) is str and self._codec.keeps_text and item.isascii():
            self._items.append(item)
            self.room -= len(item) + len('"",')
            return item
        json, item = self._codec.stored_form(item)
        self._items.append(Raw(json))
        self.room -= len(json) + len(",")
        return item

    def items_as_json(self) -> Raw:
        return Raw(encode(self._items))

    async def close(self) -> None:
        if self._source:
            token = current_step.set(self._step)
            try:
                await self._source.aclose()
            finally:
                current_step.reset(token)
