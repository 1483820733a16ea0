"""A bounded store that lasts as long as its process."""

import heapq
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import count, filterfalse, islice

from msgspec.structs import replace

from .._util.clock import Clock
from .base import Store, logger
from .records import (
    FINISHED,
    Append,
    Claim,
    Delete,
    DeleteClaims,
    DeleteMail,
    DeleteOutbox,
    Head,
    Mail,
    OutboxRow,
    Page,
    Piece,
    Purge,
    Query,
    Record,
    Release,
    Renew,
    Save,
    SaveOutbox,
    Unclaim,
    Write,
)

MAX_TASKS = 10_000
MAX_CLAIMS = 100_000
MAX_BYTES = 256 * 2**20


class MemoryStore(Store):
    """Keeps the latest tasks that are not running.

    When it is full it drops finished tasks, then paused ones, and last those that owe a webhook.
    """

    def __init__(self, namespace: str, clock: Clock) -> None:
        super().__init__(namespace, clock)
        self._heads: dict[str, Head] = {}
        self._pieces: dict[str, dict[int, Piece]] = {}
        self._outbox: dict[str, dict[int, OutboxRow]] = {}
        self._contexts: dict[tuple[str, str], dict[str, Head]] = {}
        # The tasks that have a node or are due, and those with an outbox row that is due.
        self._active: set[str] = set()
        self._owing: set[str] = set()
        self._has_due = False
        # The size of each task that may be dropped, oldest first.
        self._finished: OrderedDict[str, int] = OrderedDict()
        self._paused: OrderedDict[str, int] = OrderedDict()
        # Tasks move here when their turn to be dropped comes while they owe a webhook.
        self._spared: OrderedDict[str, int] = OrderedDict()
        self._bytes = 0
        self._has_dropped = False
        self._mail: dict[int, Mail] = {}
        self._mail_numbers = count()
        self._leases: dict[str, int] = {}
        self._claims: OrderedDict[tuple[str, str], tuple[bytes, float]] = OrderedDict()

    def _copy(self) -> None:
        return None

    async def _connect(self) -> None:
        logger.info("Tasks are kept in memory: the latest %d, until the process ends", MAX_TASKS)

    async def _disconnect(self) -> None:
        pass

    async def _commit(self, writes: list[Write], size: int, changed: list[str]) -> list[bool]:
        self._has_due = False
        outcomes = [self._apply(write) for write in writes]
        self._keep_bounded()
        return [*outcomes, self._has_due]

    def _apply(self, write: Write) -> bool:
        match write:
            case Save(head):
                return self._save(head, write, head.updated)
            case Append(task_id, version, now=now):
                old = self._heads.get(task_id)
                return old is not None and self._save(replace(old, version=version), write, now)
            case Delete(task_id):
                return self._delete(task_id)
            case SaveOutbox():
                return self._save_outbox(write)
            case DeleteOutbox(task_id, slot, version):
                if self._outbox_version(task_id, slot) != version:
                    return False
                del self._outbox[task_id][slot]
                self._note_debts(task_id)
            case Claim():
                return self._claim(write)
            case Unclaim(owner, key, value):
                if self._claimed(owner, key) == value:
                    del self._claims[owner, key]
            case DeleteClaims(owner):
                self._claims = OrderedDict(it for it in self._claims.items() if it[0][0] != owner)
            case Mail():
                self._mail[next(self._mail_numbers)] = write
            case DeleteMail(numbers):
                for number in numbers:
                    self._mail.pop(number, None)
            case Renew():
                self._leases[self.node] = self._leases.get(self.node, 0) + 1
                return self._leases[self.node] > 1
            case Release():
                return self._release(write)
            case Purge(before, limit):
                old_ids = (name for name in self._finished if self._heads[name].updated < before)
                names = list(islice(filterfalse(self._owing.__contains__, old_ids), limit))
                return sum(map(self._delete, names)) == limit
        return True

    def _save(self, head: Head, write: Save | Append, now: int) -> bool:
        old = self._heads.get(head.id)
        if (old.version if old else 0) != write.replaces:
            return False
        if old:
            self._unlist(old)
        if write.pieces or write.drop:
            pieces = self._pieces.setdefault(head.id, {})
            for position in write.drop:
                pieces.pop(position, None)
            pieces.update((piece.position, piece) for piece in write.pieces)
        self._list(head)
        if type(write) is Save and write.outbox:
            self._outbox[head.id] = {write.outbox.slot: write.outbox}
        if rows := self._outbox.get(head.id):
            rows.update({slot: replace(row, due=row.due or now) for slot, row in rows.items()})
            self._note_debts(head.id)
        return True

    def _list(self, head: Head) -> None:
        self._heads[head.id] = head
        self._contexts.setdefault((head.owner, head.context_id), {})[head.id] = head
        if head.node or head.due:
            self._active.add(head.id)
            self._has_due |= not head.node
        else:
            size = Record(head, list(self._pieces.get(head.id, {}).values())).size
            self._queue_of(head)[head.id] = size
            self._bytes += size

    def _unlist(self, head: Head) -> None:
        del self._heads[head.id]
        self._active.discard(head.id)
        for sizes in (self._finished, self._paused, self._spared):
            self._bytes -= sizes.pop(head.id, 0)
        context = self._contexts[head.owner, head.context_id]
        del context[head.id]
        if not context:
            del self._contexts[head.owner, head.context_id]

    def _queue_of(self, head: Head) -> OrderedDict[str, int]:
        return self._finished if head.state in FINISHED else self._paused

    def _delete(self, task_id: str) -> bool:
        if head := self._heads.get(task_id):
            self._unlist(head)
            self._pieces.pop(task_id, None)
            self._outbox.pop(task_id, None)
            self._owing.discard(task_id)
        return head is not None

    def _outbox_version(self, task_id: str, slot: int) -> int:
        row = self._outbox.get(task_id, {}).get(slot)
        return row.version if row else 0

    def _save_outbox(self, write: SaveOutbox) -> bool:
        row, head = write.row, self._heads.get(write.row.task_id)
        version = self._outbox_version(row.task_id, row.slot)
        if head is None or version != write.replaces:
            return version == row.version
        due = row.due or (head.updated if head.version != write.seen else 0)
        self._outbox.setdefault(head.id, {})[row.slot] = replace(row, due=due)
        self._note_debts(head.id)
        return True

    def _note_debts(self, task_id: str) -> None:
        if owed := [row for row in self._outbox[task_id].values() if row.due]:
            self._owing.add(task_id)
            self._has_due |= not all(row.node for row in owed)
            return
        self._owing.discard(task_id)
        if task_id in self._spared:
            sizes = self._queue_of(self._heads[task_id])
            sizes[task_id] = self._spared.pop(task_id)
            sizes.move_to_end(task_id, last=False)

    def _claim(self, claim: Claim) -> bool:
        if self._claimed(claim.owner, claim.key) is not None:
            return False
        self._claims.pop((claim.owner, claim.key), None)
        self._claims[claim.owner, claim.key] = claim.value, self.clock.now() + claim.seconds * 1e6
        if len(self._claims) > MAX_CLAIMS:
            self._claims.popitem(last=False)
        return True

    def _claimed(self, owner: str, key: str) -> bytes | None:
        value, expires = self._claims.get((owner, key), (None, 0))
        return value if expires > self.clock.now() else None

    def _release(self, release: Release) -> bool:
        node = release.node
        if node in self._leases and release.renewals not in (None, self._leases[node]):
            return False
        self._leases.pop(node, None)
        for head in self._active_heads():
            if head.node == node:
                self._list(replace(head, node=None, due=release.now, version=head.version + 1))
        for row in self._owed_rows():
            if row.node == node:
                freed = replace(row, node=None, version=row.version + 1)
                self._outbox[row.task_id][row.slot] = freed
        self._has_due = True
        return True

    def _keep_bounded(self) -> None:
        finished, paused, spared = self._finished, self._paused, self._spared
        while len(finished) + len(paused) + len(spared) > MAX_TASKS or self._bytes > MAX_BYTES:
            sizes = finished or paused or spared
            oldest = next(iter(sizes))
            if sizes is not spared and oldest in self._owing:
                spared[oldest] = sizes.pop(oldest)
                continue
            self._delete(oldest)
            if not self._has_dropped:
                self._has_dropped = True
                logger.warning(
                    "The memory store is full (%d tasks or %d MiB) and now drops its oldest "
                    "tasks; a durable store keeps them all",
                    MAX_TASKS,
                    MAX_BYTES >> 20,
                )

    async def _load(
        self, task_ids: Sequence[str], kinds: int, after: int, most: int
    ) -> list[Record] | int:
        records = []
        for head in filter(None, map(self._heads.get, task_ids)):
            pieces = self._pieces.get(head.id, {}).values()
            records.append(
                Record(head, [p for p in pieces if p.kind & kinds and p.position > after])
            )
        size = sum([record.size for record in records])
        return size if size > most else records

    async def claimed(self, owner: str, key: str) -> bytes | None:
        return self._claimed(owner, key)

    def _owned(self, owner: str, context_id: str | None) -> Iterable[Head]:
        if context_id is not None:
            return self._contexts.get((owner, context_id), {}).values()
        return (head for head in self._heads.values() if head.owner == owner)

    async def page(self, query: Query) -> Page:
        matches = [
            (head.updated, head.id)
            for head in self._owned(query.owner, query.context_id)
            if head.state in query.states and head.updated >= query.since
        ]
        older = (position for position in reversed(matches) if position < query.before)
        return Page(heapq.nlargest(query.limit, older), len(matches))

    async def owners(self, containing: str) -> list[str]:
        return list({owner for owner, _ in self._contexts if containing in owner})

    async def outbox(self, task_id: str) -> list[OutboxRow]:
        return list(self._outbox.get(task_id, {}).values())

    def _active_heads(self) -> list[Head]:
        return [self._heads[task_id] for task_id in self._active]

    def _owed_rows(self) -> list[OutboxRow]:
        return [row for task_id in self._owing for row in self._outbox[task_id].values() if row.due]

    async def due_tasks(self, now: int, limit: int) -> list[str]:
        due = ((it.due, it.id) for it in self._active_heads() if not it.node and it.due <= now)
        return [task_id for _, task_id in heapq.nsmallest(limit, due)]

    async def due_outbox(self, now: int, limit: int) -> list[OutboxRow]:
        due = (row for row in self._owed_rows() if not row.node and row.due <= now)
        return heapq.nsmallest(limit, due, key=lambda row: row.due)

    async def running(self) -> list[str]:
        return [head.id for head in self._active_heads() if head.node == self.node]

    async def leases(self) -> dict[str, int]:
        nodes = [head.node for head in self._active_heads()] + [r.node for r in self._owed_rows()]
        return dict.fromkeys(filter(None, nodes), 0) | self._leases

    async def mail(self) -> list[tuple[int, bytes]]:
        return [(number, it.body) for number, it in self._mail.items() if it.node == self.node]

    async def namespaces_of(self, identity: str) -> list[str]:
        # It never holds any namespace but its own.
        return [self.namespace]

    async def namespaces(self) -> list[str]:
        return [self.namespace]

    async def has_tasks(self, namespace: str) -> bool:
        return namespace == self.namespace and bool(self._heads)
