"""A stored task with its caller, and the walk that lists many callers' tasks as one."""

import asyncio
import heapq
from collections.abc import AsyncIterator

import msgspec
from msgspec.structs import replace

from ..auth.caller import Caller
from ..engine.call import caller_of
from ..protocol.model import Task
from ..protocol.wire import encode
from ..stores.base import Store
from ..stores.records import Query
from .timeline import TimelineEvent

_PAGE = 200


class TaskEntry(msgspec.Struct, frozen=True):
    """In a listing, the task has no history or artifacts, and the timeline is empty."""

    task: Task
    # Who they are. Their scopes and claims are not stored.
    caller: Caller
    timeline: list[TimelineEvent] = []


async def owners_matching(
    store: Store, subject: str | None, tenant: str | None, issuer: str | None
) -> list[str]:
    """None stands for any."""
    wanted = subject, tenant, issuer
    # An owner holds its subject as JSON.
    owners = await store.owners(encode(subject).decode() if subject else "")
    return [owner for owner in owners if matches(caller_of(owner), *wanted)]


def matches(caller: Caller, subject: str | None, tenant: str | None, issuer: str | None) -> bool:
    return (
        subject in (None, caller.subject)
        and tenant in (None, caller.tenant)
        and issuer in (None, caller.issuer)
    )


async def newest_first(store: Store, queries: list[Query]) -> AsyncIterator[tuple[int, str]]:
    """The times and ids of what all the queries find. Each owner has an index of its own."""
    # For each query: its newest task that is left, by the negated time, and its others.
    heap: list[tuple[int, int, list[tuple[int, str]], Query | None]] = []

    async def read(number: int, query: Query) -> None:
        if positions := (await store.page(query)).positions:
            is_full = len(positions) == query.limit
            later = replace(query, before=positions[-1], limit=min(query.limit * 8, _PAGE))
            heapq.heappush(
                heap, (-positions[0][0], number, positions[::-1], later if is_full else None)
            )

    # Of many owners, most have no task among those that will be read.
    first = max(_PAGE // max(len(queries), 1), 1)
    for start in range(0, len(queries), _PAGE):
        some = enumerate(queries[start : start + _PAGE], start)
        await asyncio.gather(*(read(at, replace(query, limit=first)) for at, query in some))
    while heap:
        _, number, positions, later = heapq.heappop(heap)
        yield positions.pop()
        if positions:
            heapq.heappush(heap, (-positions[-1][0], number, positions, later))
        elif later:
            await read(number, later)
