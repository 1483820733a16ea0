"""Follows, through the store, tasks that are paused or that run in another process."""

import asyncio

from ..protocol.errors import StoreError, TaskNotFoundError
from ..protocol.fold import TaskFold, status_update
from ..protocol.lifecycle import CLOSING
from ..protocol.model import Message, TaskStatusUpdateEvent
from ..stores.base import Store
from ..stores.layout import EVENTS, StoredTask, as_first_written, enter_turn, entries_in
from ..stores.records import Record
from .broadcast import Broadcast, Dispatcher, Superseded

_RETRY_SECONDS = 0.5


class StoreWatchers:
    """One watcher for a task, however many wait for it, and only while someone does."""

    def __init__(self, store: Store, dispatcher: Dispatcher) -> None:
        self.store = store
        self.dispatcher = dispatcher
        self.by_id: dict[str, StoreWatcher] = {}

    async def follow(self, record: Record) -> Broadcast:
        """It has come at least as far as the record. The caller must join it before it awaits."""
        head = record.head
        while watcher := self.by_id.get(head.id):
            if watcher.version >= head.version:
                return watcher.broadcast
            await watcher.refresh()
        return StoreWatcher(self, StoredTask.of(record)).broadcast

    def hand_over(self, task_id: str, version: int, broadcast: Broadcast, has_news: bool) -> None:
        """Moves the readers of a task that rested at `version` to the execution that has it now."""
        watcher = self.by_id.get(task_id)
        if watcher and watcher.version == version:
            if has_news:
                watcher.broadcast.publish(status_update(broadcast.current()))
            broadcast.take_readers_of(watcher.broadcast)
            watcher.cut()

    def take_over(self, stored: StoredTask, broadcast: Broadcast) -> None:
        """Keeps the streams of a task that has been put aside, so that they see it go on."""
        if broadcast.has_readers and stored.head.id not in self.by_id:
            StoreWatcher(self, stored).broadcast.take_readers_of(broadcast)

    def cut_all(self) -> None:
        for watcher in list(self.by_id.values()):
            watcher.cut()


class StoreWatcher:
    """Owns a broadcast, and replays into it each entry that the task's writer stores."""

    def __init__(self, watchers: StoreWatchers, stored: StoredTask) -> None:
        self.broadcast = Broadcast(TaskFold(stored.task), watchers.dispatcher)
        self.broadcast.on_deserted = self._stop
        self.version = stored.head.version
        self._watchers = watchers
        self._id = stored.head.id
        self._turn = stored.turn
        self._is_behind = False
        self._refresher: asyncio.Task[None] | None = None
        watchers.by_id[self._id] = self
        watchers.store.watch(self._id, self._changed)
        # It may have changed between the load and the watch.
        self._changed()

    def _changed(self) -> None:
        self._is_behind = True
        if self._refresher is None:
            self._refresher = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        while self._is_behind and not self.broadcast.end:
            self._is_behind = False
            try:
                await self.refresh()
            except StoreError:
                self._is_behind = True
                await self._watchers.store.clock.sleep(_RETRY_SECONDS)
        self._refresher = None

    async def refresh(self) -> None:
        record = await self._watchers.store.load(self._id, EVENTS, after=self.version)
        if self.broadcast.end:
            return
        if record is None:
            self.broadcast.abort(TaskNotFoundError("the task is no longer in the store"))
            self._stop()
            return
        broadcast, fold = self.broadcast, self.broadcast.task
        for entry in as_first_written(entries_in(record.pieces)):
            if entry.number <= self.version:
                continue
            self._turn, event = enter_turn(fold, self._turn, entry), entry.event(record.head)
            if isinstance(event, Message):
                fold.apply(event)
            elif isinstance(event, TaskStatusUpdateEvent) and event.status.state in CLOSING:
                fold.apply(event)
                broadcast.close(fold.snapshot())
                self._stop()
                return
            else:
                broadcast.publish(event)
        self.version = max(self.version, record.head.version)

    def cut(self) -> None:
        self.broadcast.abort(Superseded("the task goes on elsewhere"))
        self._stop()

    def _stop(self) -> None:
        watchers = self._watchers
        if watchers.by_id.get(self._id) is self:
            del watchers.by_id[self._id]
            watchers.store.unwatch(self._id)
            self.broadcast.on_deserted = None
            if self._refresher:
                self._refresher.cancel()
