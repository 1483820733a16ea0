"""`server.tasks`, which `a2a-aio admin` uses too."""

import asyncio
import builtins
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..auth.caller import Caller
from ..engine.call import MAX_ID_LENGTH, caller_of, is_id
from ..engine.engine import Engine
from ..engine.signals import UNSTORED_SECONDS
from ..protocol.errors import TaskNotCancelableError, TaskNotFoundError, UsageError
from ..protocol.lifecycle import LABELS, TaskState
from ..protocol.model import Task
from ..stores.base import Store
from ..stores.layout import EVENTS, StoredTask
from ..stores.records import (
    EVERY_STATE,
    FINISHED,
    HEAD_ONLY,
    START,
    STATE_CODES,
    STEPS,
    UNLISTED,
    Delete,
    Query,
)
from .entries import TaskEntry, matches, newest_first, owners_matching
from .timeline import timeline_of

_UNFINISHED = tuple(code for code in EVERY_STATE if code not in FINISHED)
_STATES = {label: state for state, label in LABELS.items() if state is not TaskState.UNSPECIFIED}
_AT_ONCE = 50


class Tasks:
    """An agent's tasks, whoever their callers are. No route leads here: the host says who may.

    `engine` lends the agent's own engine or, while that is not running, one that only looks on.
    """

    def __init__(self, engine: Callable[[], AbstractAsyncContextManager[Engine]]) -> None:
        self._engine = engine

    async def list(
        self,
        *,
        subject: str | None = None,
        tenant: str | None = None,
        issuer: str | None = None,
        state: TaskState | str | None = None,
        context_id: str | None = None,
        updated_after: datetime | None = None,
        updated_before: datetime | None = None,
    ) -> AsyncGenerator[TaskEntry]:
        """The latest to change comes first. `subject=""` is anonymous callers."""
        since = _microseconds(updated_after) if updated_after else 0
        before = (_microseconds(updated_before), "") if updated_before else START
        query = Query("", 0, context_id, _codes_of(state), before=before)
        async with self._engine() as engine:
            store, task_ids = engine.store, []
            owners = await owners_matching(store, subject, tenant, issuer)
            found = newest_first(store, [replace(query, owner=owner) for owner in owners])
            async for updated, task_id in found:
                if updated < since:
                    break
                task_ids.append(task_id)
                if len(task_ids) == _AT_ONCE:
                    for entry in await _listed(store, task_ids, query):
                        yield entry
                    task_ids = []
            for entry in await _listed(store, task_ids, query):
                yield entry

    async def get(self, task_id: str) -> TaskEntry:
        """The whole task, with its timeline."""
        async with self._engine() as engine:
            await engine.store_now(task_id)
            record = await engine.store.load(_checked(task_id), EVENTS | STEPS)
            if record is None:
                raise _not_found(task_id)
            stored, outbox = StoredTask.of(record), await engine.store.outbox(task_id)
            return TaskEntry(stored.task, caller_of(record.head.owner), timeline_of(stored, outbox))

    async def cancel(self, task_id: str) -> Task:
        """As its caller would. Raises `TaskNotCancelableError` if it has ended."""
        async with self._engine() as engine:
            return await engine.cancel_any(_checked(task_id))

    async def signal(self, task_id: str, name: str, value: Any = None) -> None:
        """Gives a JSON value to the task's `ctx.wait(name)`, now or when it gets there.

        It returns once that is stored. A second signal of the same name changes nothing.
        """
        async with self._engine() as engine:
            await engine.signal(task_id, name, value)

    async def count(
        self, *, subject: str | None = None, tenant: str | None = None, issuer: str | None = None
    ) -> builtins.list[tuple[Caller, int]]:
        """Each caller that matches, with how many tasks they have."""
        async with self._engine() as engine:
            store, counts = engine.store, []
            for owner in sorted(await owners_matching(store, subject, tenant, issuer)):
                page = await store.page(Query(owner, 1, states=EVERY_STATE))
                counts.append((caller_of(owner), page.total))
            return counts

    async def erase(
        self,
        *,
        subject: str | None = None,
        task_id: str | None = None,
        tenant: str | None = None,
        issuer: str | None = None,
    ) -> int:
        """Deletes a caller's tasks, or one task, and says how many. Those that run are cancelled.

        Their memory, steps and webhooks go with them, and so do a caller's idempotency keys.
        """
        if not (task_id or subject) or "" in (task_id, subject):
            raise UsageError("erase needs a `subject` or a `task_id`, and neither may be empty")
        async with self._engine() as engine:
            if task_id:
                count = await _erase_task(engine, _checked(task_id), subject, tenant, issuer)
            else:
                assert subject
                count = await _erase_callers(engine, subject, tenant, issuer)
                # Another process may have begun a task that it had yet to store.
                await engine.store.clock.sleep(UNSTORED_SECONDS / 2)
                count += await _erase_callers(engine, subject, tenant, issuer)
            # Also with nothing erased, since an earlier wipe may have failed.
            await engine.store.wipe_deleted()
            return count

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Writes a SQLite store as of one moment, with all its agents, to a file that is new."""
        async with self._engine() as engine:
            await engine.store.back_up(Path(path))


def _microseconds(moment: datetime) -> int:
    if not isinstance(moment, datetime):
        raise UsageError("`updated_after` and `updated_before` take a datetime")
    return round(moment.timestamp() * 1e6)


def _codes_of(state: TaskState | str | None) -> tuple[int, ...]:
    if state is None:
        return EVERY_STATE
    if (found := _STATES.get(state.label if isinstance(state, TaskState) else state)) is None:
        raise UsageError(f"there is no state {state!r}; use {', '.join(_STATES)}")
    # A direct reply is a completed task that callers' own listings leave out.
    return (STATE_CODES[found], *[UNLISTED] * (found is TaskState.COMPLETED))


def _checked(task_id: str) -> str:
    if not (isinstance(task_id, str) and is_id(task_id)):
        raise _not_found(task_id)
    return task_id


def _not_found(task_id: str) -> TaskNotFoundError:
    return TaskNotFoundError(f"task {str(task_id)[:MAX_ID_LENGTH]!r} was not found")


async def _listed(store: Store, task_ids: list[str], query: Query) -> list[TaskEntry]:
    entries = []
    async with aclosing(store.load_each(task_ids, HEAD_ONLY)) as records:
        async for record in records:
            # It may have moved on since the index was read.
            if record.head.state in query.states:
                task = replace(StoredTask.of(record).task, history=[], artifacts=[])
                entries.append(TaskEntry(task, caller_of(record.head.owner)))
    return entries


async def _stop(engine: Engine, task_id: str) -> None:
    with suppress(TaskNotCancelableError, TaskNotFoundError):
        await engine.cancel_any(task_id)


async def _erase_task(
    engine: Engine, task_id: str, subject: str | None, tenant: str | None, issuer: str | None
) -> int:
    await engine.store_now(task_id)
    record = await engine.store.load(task_id, HEAD_ONLY)
    if record is None or not matches(caller_of(record.head.owner), subject, tenant, issuer):
        raise _not_found(task_id)
    await _stop(engine, task_id)
    return int(await engine.store.write(Delete(task_id)))


async def _erase_callers(
    engine: Engine, subject: str, tenant: str | None, issuer: str | None
) -> int:
    store, count = engine.store, 0
    # A caller whose tasks have gone may still have idempotency keys.
    named = Caller(subject, issuer or "", tenant or "").key
    for owner in {named, *await owners_matching(store, subject, tenant, issuer)}:
        query = Query(owner, _AT_ONCE, states=_UNFINISHED)
        while positions := (await store.page(query)).positions:
            await asyncio.gather(*(_stop(engine, task_id) for _, task_id in positions))
            query = replace(query, before=positions[-1])
        # One that has begun meanwhile is for the next pass. Deleted now, it would go on running.
        count += await store.erase(owner, FINISHED)
    return count
