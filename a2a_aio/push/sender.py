"""Empties the outbox: tells each webhook what is new in its task, in order, at least once (3.5.3).

The store makes a row due in the same commit as any write to its task. The scheduler hands the row
to this sender, which delivers for a while and puts it back: not due, due, or due after a pause.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import monotonic

from msgspec.structs import replace

from ..engine.scheduler import Job, Scheduler
from ..protocol.errors import StoreError
from ..stores.base import Reserve, Store
from ..stores.layout import EVENTS, StoredTask, as_first_written, entries_in, with_stand_ins
from ..stores.records import OutboxRow, SaveOutbox
from .limits import DeliveryLimits
from .payloads import needs_whole_task, payloads
from .posting import Poster
from .webhook import Webhook, new_version

logger = logging.getLogger("a2a_aio.push")

# How long one payload is tried for. After that only the closing status is, for as long again.
_PATIENCE_SECONDS = 900.0
_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 30.0
# After this long a row is put back, which stores its progress and lets other rows have a turn.
_PASS_SECONDS = 1.0
_STORE_RETRY_SECONDS = 0.5
_CROWDED_SECONDS = 5.0


class Sender:
    def __init__(self, store: Store, scheduler: Scheduler, poster: Poster, max_bytes: int) -> None:
        self._store = store
        self._scheduler = scheduler
        self._poster = poster
        # Not the callers' budget, so that a receiver that hangs keeps no request waiting.
        self._limits = DeliveryLimits(max_bytes)

    async def due(self, now: int, limit: int) -> Sequence[OutboxRow]:
        return await self._store.due_outbox(now, limit)

    async def take_up(self, row: OutboxRow) -> Job | None:
        webhook = Webhook.of(row)
        if self._limits.is_crowded(webhook.config.url):
            await self._put_back(row, webhook, _CROWDED_SECONDS)
            return None
        held = replace(row, version=new_version(), node=self._store.node)
        return self._serve(held, webhook) if await self._write(held, row.version, 0) else None

    async def _write(self, row: OutboxRow, replaces: int, seen: int) -> bool:
        """A row that is left in doubt could stay with this process, with no one delivering it."""
        while True:
            with suppress(StoreError):
                return await self._store.write(SaveOutbox(row, replaces, seen))
            await self._store.clock.sleep(_STORE_RETRY_SECONDS)

    async def _serve(self, row: OutboxRow, webhook: Webhook) -> None:
        began = monotonic()
        pause: float | None = 0
        try:
            async with self._limits.slot(webhook.config.url) as reserve:
                owed = await self._owed(webhook, reserve)
                # After a long wait, its config may have been deleted or replaced.
                if monotonic() < began + _PASS_SECONDS or await self._still_held(row) == row:
                    pause = await self._deliver(webhook, owed)
        except StoreError:
            pause = _STORE_RETRY_SECONDS
        except Exception:
            logger.exception("A webhook of task %s failed, and will be tried again", row.task_id)
            pause = _LONGEST_RETRY_SECONDS
        await self._put_back(row, webhook, pause)

    async def _owed(self, webhook: Webhook, reserve: Reserve) -> Iterator[bytes]:
        store, task_id, cursor = self._store, webhook.config.task_id or "", webhook.progress.cursor
        for after in (cursor, 0):
            if (record := await store.load(task_id, EVENTS, after, reserve)) is None:
                break
            entries = as_first_written(with_stand_ins(entries_in(record.pieces)))
            later = [entry for entry in entries if entry.number > cursor]
            if not after:
                before = StoredTask.as_of(record.head, entries, cursor)
                return payloads(webhook, record.head, later, before)
            if not needs_whole_task(webhook, later):
                return payloads(webhook, record.head, later, None)
        return iter(())

    async def _deliver(self, webhook: Webhook, owed: Iterator[bytes]) -> float | None:
        """Gives the seconds until the row is due again, or None if nothing more is owed."""
        progress, clock = webhook.progress, self._store.clock
        deadline, is_first = monotonic() + _PASS_SECONDS, True
        for body in owed:
            if (began := monotonic()) > deadline and not is_first:
                return 0
            is_first = False
            outcome, may_pass = await self._poster.post(webhook, body)
            progress.note(clock.now(), outcome)
            if may_pass:
                pause = min(_FIRST_RETRY_SECONDS * 2.0**progress.tries, _LONGEST_RETRY_SECONDS)
                progress.tries += 1
                progress.waited += pause + (monotonic() - began) * clock.speed
                if progress.waited <= _PATIENCE_SECONDS:
                    return pause
                config = webhook.config
                logger.warning("Gave up on webhook %r of task %s", config.id, config.task_id)
                if not progress.is_closing_only:
                    progress.tries, progress.waited = 0, 0
                    progress.is_closing_only, progress.needs_snapshot = True, False
                    return 0
            progress.tries, progress.waited = 0, 0
        return None

    async def _put_back(self, row: OutboxRow, webhook: Webhook, pause: float | None) -> None:
        store = self._store
        seconds = store.clock.real(pause or 0)
        while True:
            due = 0 if pause is None else store.clock.now() + round(seconds * 1e6)
            if await self._write(
                webhook.row(row.slot, None, due), row.version, webhook.progress.cursor
            ):
                if pause:
                    self._scheduler.wake_in(seconds)
                return
            # Its config may have been replaced meanwhile, which leaves the row with this process.
            if (latest := await self._still_held(row)) is None:
                return
            row, webhook, pause = latest, replace(Webhook.of(latest), progress=webhook.progress), 0

    async def _still_held(self, row: OutboxRow) -> OutboxRow | None:
        while row.node:
            with suppress(StoreError):
                rows = await self._store.outbox(row.task_id)
                return next((it for it in rows if (it.slot, it.node) == (row.slot, row.node)), None)
            await self._store.clock.sleep(_STORE_RETRY_SECONDS)
        return None
