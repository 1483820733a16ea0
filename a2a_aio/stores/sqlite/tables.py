"""The SQLite schema and every statement on it. These functions block; `store` schedules them."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from sqlite3 import Connection
from typing import Any

from msgspec.structs import astuple, replace

from ..._util.clock import Clock
from ..records import (
    FINISHED,
    FORMAT_VERSION,
    Append,
    Claim,
    Delete,
    DeleteClaims,
    DeleteMail,
    DeleteOutbox,
    Enroll,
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
    claim_name,
)

# Statements are parted by blank lines.
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS a2a_format (version INTEGER PRIMARY KEY)

INSERT OR IGNORE INTO a2a_format VALUES ({FORMAT_VERSION})

CREATE TABLE IF NOT EXISTS a2a_tasks (
    namespace TEXT NOT NULL, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL,
    context_id TEXT NOT NULL, state INTEGER NOT NULL, updated INTEGER NOT NULL,
    version INTEGER NOT NULL, node TEXT, private BLOB NOT NULL, task BLOB NOT NULL,
    due INTEGER NOT NULL DEFAULT 0
)

CREATE INDEX IF NOT EXISTS a2a_by_state ON a2a_tasks (namespace, owner, state, updated)

CREATE INDEX IF NOT EXISTS a2a_by_context ON a2a_tasks (namespace, owner, context_id, updated)

CREATE INDEX IF NOT EXISTS a2a_by_node ON a2a_tasks (namespace, node) WHERE node IS NOT NULL

CREATE INDEX IF NOT EXISTS a2a_by_due ON a2a_tasks (namespace, due) WHERE due > 0

-- A listing must give its total, and counting rows would slow down as they grow.
CREATE TABLE IF NOT EXISTS a2a_counts (
    namespace TEXT, owner TEXT, state INTEGER, tasks INTEGER NOT NULL,
    PRIMARY KEY (namespace, owner, state)
) WITHOUT ROWID

CREATE TRIGGER IF NOT EXISTS a2a_count_added AFTER INSERT ON a2a_tasks BEGIN
    INSERT INTO a2a_counts VALUES (new.namespace, new.owner, new.state, 1)
    ON CONFLICT (namespace, owner, state) DO UPDATE SET tasks = tasks + 1;
END

CREATE TRIGGER IF NOT EXISTS a2a_count_moved AFTER UPDATE OF state ON a2a_tasks BEGIN
    UPDATE a2a_counts SET tasks = tasks - 1
    WHERE namespace = old.namespace AND owner = old.owner AND state = old.state;
    INSERT INTO a2a_counts VALUES (new.namespace, new.owner, new.state, 1)
    ON CONFLICT (namespace, owner, state) DO UPDATE SET tasks = tasks + 1;
END

CREATE TRIGGER IF NOT EXISTS a2a_task_removed AFTER DELETE ON a2a_tasks BEGIN
    DELETE FROM a2a_pieces WHERE task_id = old.id;
    DELETE FROM a2a_outbox WHERE task_id = old.id;
    UPDATE a2a_counts SET tasks = tasks - 1
    WHERE namespace = old.namespace AND owner = old.owner AND state = old.state;
    DELETE FROM a2a_counts WHERE namespace = old.namespace AND owner = old.owner AND tasks = 0;
END

CREATE TABLE IF NOT EXISTS a2a_pieces (
    task_id TEXT NOT NULL, position INTEGER NOT NULL, kind INTEGER NOT NULL, body BLOB NOT NULL,
    UNIQUE (task_id, position)
)

CREATE TABLE IF NOT EXISTS a2a_outbox (
    namespace TEXT NOT NULL, task_id TEXT NOT NULL, slot INTEGER NOT NULL,
    version INTEGER NOT NULL, node TEXT, due INTEGER NOT NULL, body BLOB NOT NULL,
    UNIQUE (task_id, slot)
)

CREATE INDEX IF NOT EXISTS a2a_owed ON a2a_outbox (namespace, node, due) WHERE due > 0

CREATE TABLE IF NOT EXISTS a2a_claims (
    namespace TEXT NOT NULL, key TEXT NOT NULL, expires REAL NOT NULL, value BLOB NOT NULL,
    UNIQUE (namespace, key)
)

CREATE TABLE IF NOT EXISTS a2a_nodes (
    node TEXT PRIMARY KEY, namespace TEXT NOT NULL, renewals INTEGER NOT NULL
)

CREATE TABLE IF NOT EXISTS a2a_agents (
    identity TEXT NOT NULL, namespace TEXT NOT NULL, UNIQUE (identity, namespace)
)

CREATE TABLE IF NOT EXISTS a2a_mail (
    id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT NOT NULL, letter BLOB NOT NULL
)

CREATE TABLE IF NOT EXISTS a2a_notices (
    id INTEGER PRIMARY KEY, sent REAL NOT NULL, node TEXT NOT NULL, names TEXT NOT NULL
)
""".split("\n\n")

_NOTICE_SECONDS = 5
_CLAIMS_PER_SWEEP = 100
_OUTBOX_ROW = "SELECT task_id, slot, version, node, due, body FROM a2a_outbox"
_PIECES = "FROM a2a_pieces WHERE task_id = ? AND position > ? AND kind & ?"


def has_table(db: Connection, name: str) -> bool:
    return bool(column(db, "SELECT 1 FROM sqlite_master WHERE name = ?", name))


def stored_format(db: Connection) -> int:
    if not has_table(db, "a2a_format"):
        return 0
    return int(column(db, "SELECT max(version) FROM a2a_format")[0])


def create_tables(db: Connection) -> None:
    for statement in SCHEMA:
        db.execute(statement)


def vacuum(db: Connection) -> bool:
    # Its working copy is as large as the database.
    db.execute("PRAGMA temp_store = FILE")
    try:
        db.execute("VACUUM")
    finally:
        db.execute("PRAGMA temp_store = MEMORY")
    return True


def empty_wal(db: Connection) -> bool:
    """False while another connection is reading from it."""
    [(is_busy, _, _)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    return not is_busy


def column(db: Connection, query: str, *values: Any) -> list[Any]:
    return [value for (value,) in db.execute(query, values).fetchall()]


@contextmanager
def _one_moment(db: Connection) -> Iterator[None]:
    db.execute("BEGIN")
    try:
        yield
    finally:
        db.rollback()


class Tables:
    """One process's statements on one namespace."""

    def __init__(self, namespace: str, node: str, clock: Clock) -> None:
        self.namespace = namespace
        self._node = node
        self._clock = clock
        self._claims_made = 0
        # These three are of the commit that is under way.
        self._commit_time = 0.0
        self._has_due = False
        self._has_outbox: bool | None = None

    def _seconds(self) -> float:
        return self._clock.now() / 1e6

    def apply(self, db: Connection, writes: list[Write], changed: list[str]) -> list[bool]:
        """Runs the writes inside the caller's transaction. The result is that of `_commit`."""
        self._has_due, self._has_outbox, self._commit_time = False, None, self._seconds()
        outcomes = [self._apply(db, write) for write in writes]
        if changed:
            db.execute(
                "INSERT INTO a2a_notices (sent, node, names) VALUES (?, ?, ?)",
                (self._commit_time, self._node, " ".join(changed)),
            )
        outcomes.append(self._has_due)
        return outcomes

    def _apply(self, db: Connection, write: Write) -> bool:
        if type(write) is Save:
            return self._save(db, write)
        if type(write) is Claim:
            return self._claim(db, write)
        namespace = self.namespace
        match write:
            case Append(task_id, version, replaces, now):
                query = "UPDATE a2a_tasks SET version = ? WHERE id = ? AND version = ?"
                if not db.execute(query, (version, task_id, replaces)).rowcount:
                    return False
                self._add_pieces(db, task_id, write, now)
            case Unclaim(owner, key, value):
                query = "DELETE FROM a2a_claims WHERE namespace = ? AND key = ? AND value = ?"
                db.execute(query, (namespace, claim_name(owner, key), value))
            case DeleteClaims(owner):
                # An owner's names all begin with it and a line feed, which 0x0b follows.
                query = "DELETE FROM a2a_claims WHERE namespace = ? AND key >= ? AND key < ?"
                db.execute(query, (namespace, claim_name(owner, ""), f"{owner}\x0b"))
            case Delete(task_id):
                query = "DELETE FROM a2a_tasks WHERE id = ? AND namespace = ?"
                return db.execute(query, (task_id, namespace)).rowcount > 0
            case SaveOutbox():
                return self._save_outbox(db, write)
            case DeleteOutbox():
                query = "DELETE FROM a2a_outbox WHERE task_id = ? AND slot = ? AND version = ?"
                return db.execute(query, astuple(write)).rowcount > 0
            case Mail():
                db.execute("INSERT INTO a2a_mail (node, letter) VALUES (?, ?)", astuple(write))
            case DeleteMail(numbers):
                db.executemany("DELETE FROM a2a_mail WHERE id = ?", zip(numbers))
            case Renew():
                return self._renew(db)
            case Release():
                return self._release(db, write)
            case Enroll(identity):
                db.execute("INSERT OR IGNORE INTO a2a_agents VALUES (?, ?)", (identity, namespace))
            case Purge():
                return self._purge(db, write)
        return True

    def _save(self, db: Connection, write: Save) -> bool:
        head = write.head
        if write.replaces:
            saved = db.execute(
                "UPDATE a2a_tasks SET state = ?, updated = ?, version = ?, node = ?, due = ?,"
                " private = ?, task = ? WHERE id = ? AND version = ?",
                (*astuple(head)[3:], head.id, write.replaces),
            )
        else:
            saved = db.execute(
                "INSERT OR IGNORE INTO a2a_tasks (id, owner, context_id, state, updated, version,"
                " node, due, private, task, namespace) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*astuple(head), self.namespace),
            )
        if not saved.rowcount:
            return False
        if write.pieces or write.replaces:
            self._add_pieces(db, head.id, write, head.updated)
        if write.outbox:
            self._put_outbox(db, write.outbox)
        if head.due:
            self._has_due = True
        return True

    def _add_pieces(self, db: Connection, task_id: str, write: Save | Append, now: int) -> None:
        if write.drop:
            query = "DELETE FROM a2a_pieces WHERE task_id = ? AND position = ?"
            db.executemany(query, zip(repeat(task_id), write.drop))
        for piece in write.pieces:
            row = (task_id, piece.position, piece.kind, piece.body)
            db.execute("INSERT INTO a2a_pieces VALUES (?, ?, ?, ?)", row)
        query = "UPDATE a2a_outbox SET due = ? WHERE task_id = ? AND due = 0"
        if self._may_have_outbox(db) and db.execute(query, (now, task_id)).rowcount:
            self._has_due = True

    def _may_have_outbox(self, db: Connection) -> bool:
        """Asked once in a commit, to spare agents without webhooks a statement for each task."""
        if self._has_outbox is None:
            self._has_outbox = bool(column(db, "SELECT 1 FROM a2a_outbox LIMIT 1"))
        return self._has_outbox

    def _save_outbox(self, db: Connection, write: SaveOutbox) -> bool:
        row = write.row
        found = db.execute(
            "SELECT t.version, t.updated, coalesce(o.version, 0) FROM a2a_tasks t"
            " LEFT JOIN a2a_outbox o ON o.task_id = t.id AND o.slot = ? WHERE t.id = ?",
            (row.slot, row.task_id),
        ).fetchall()
        if not found:
            return False
        [(task_version, updated, version)] = found
        if version != write.replaces:
            return bool(version == row.version)
        self._put_outbox(db, replace(row, due=row.due or updated * (task_version != write.seen)))
        return True

    def _put_outbox(self, db: Connection, row: OutboxRow) -> None:
        query = "INSERT OR REPLACE INTO a2a_outbox VALUES (?, ?, ?, ?, ?, ?, ?)"
        db.execute(query, (self.namespace, *astuple(row)))
        self._has_outbox = True
        if row.due and not row.node:
            self._has_due = True

    def _claim(self, db: Connection, claim: Claim) -> bool:
        now = self._commit_time
        row = (self.namespace, claim_name(claim.owner, claim.key), now + claim.seconds, claim.value)
        insert = "INSERT OR IGNORE INTO a2a_claims VALUES (?, ?, ?, ?)"
        if db.execute(insert, row).rowcount:
            # Rows expire in the order that they came, so new ones can clear away old ones.
            self._claims_made += 1
            if self._claims_made % _CLAIMS_PER_SWEEP == 0:
                self._sweep_claims(db, now)
            return True
        expired = "DELETE FROM a2a_claims WHERE namespace = ? AND key = ? AND expires <= ?"
        return bool(db.execute(expired, (*row[:2], now)).rowcount and db.execute(insert, row))

    def _sweep_claims(self, db: Connection, now: float) -> None:
        db.execute(
            "DELETE FROM a2a_claims WHERE expires <= ?"
            " AND rowid < (SELECT min(rowid) FROM a2a_claims) + ?",
            (now, 2 * _CLAIMS_PER_SWEEP),
        )

    def _renew(self, db: Connection) -> bool:
        query = "UPDATE a2a_nodes SET renewals = renewals + 1 WHERE node = ?"
        if not (had_lease := db.execute(query, (self._node,)).rowcount > 0):
            db.execute("INSERT INTO a2a_nodes VALUES (?, ?, 1)", (self._node, self.namespace))
        now = self._commit_time
        self._sweep_claims(db, now)
        db.execute("DELETE FROM a2a_mail WHERE node NOT IN (SELECT node FROM a2a_nodes)")
        # The newest notice stays, so that ids keep rising and a reader can see a gap.
        db.execute(
            "DELETE FROM a2a_notices WHERE sent < ? AND id < (SELECT max(id) FROM a2a_notices)",
            (now - _NOTICE_SECONDS,),
        )
        return had_lease

    def _release(self, db: Connection, release: Release) -> bool:
        counts = column(db, "SELECT renewals FROM a2a_nodes WHERE node = ?", release.node)
        if counts and release.renewals not in (None, *counts):
            return False
        db.execute("DELETE FROM a2a_nodes WHERE node = ?", (release.node,))
        freed, held = "SET node = NULL, version = version + 1", "namespace = ? AND node = ?"
        holder = (self.namespace, release.node)
        db.execute(f"UPDATE a2a_tasks {freed}, due = ? WHERE {held}", (release.now, *holder))
        db.execute(f"UPDATE a2a_outbox {freed} WHERE {held} AND due > 0", holder)
        self._has_due = True
        return True

    def _purge(self, db: Connection, purge: Purge) -> bool:
        # The counts name each owner and state, whose oldest tasks the index then gives at once.
        old = column(
            db,
            "SELECT t.id FROM a2a_counts c CROSS JOIN a2a_tasks t INDEXED BY a2a_by_state"
            " ON t.namespace = c.namespace AND t.owner = c.owner AND t.state = c.state"
            f" WHERE c.namespace = ? AND c.state IN {FINISHED} AND t.updated < ?"
            " AND NOT EXISTS (SELECT 1 FROM a2a_outbox WHERE task_id = t.id AND due > 0) LIMIT ?",
            self.namespace,
            purge.before,
            purge.limit,
        )
        db.executemany("DELETE FROM a2a_tasks WHERE id = ?", zip(old))
        return len(old) == purge.limit

    def load(
        self, db: Connection, task_ids: Sequence[str], kinds: int, after: int, most: int
    ) -> list[Record] | int:
        if len(task_ids) == 1:
            # Most tasks are one row, which needs no transaction around it.
            head = self._head(db, task_ids[0], most)
            if isinstance(head, int):
                return head or []
            if not (head.private and kinds):
                return [Record(head)]
        records, size = [], 0
        with _one_moment(db):
            for task_id in task_ids:
                head = self._head(db, task_id, most - size)
                if not isinstance(head, Head):
                    size += head
                    continue
                records.append(record := Record(head))
                size += len(head.task)
                if head.private and kinds:
                    wanted = (task_id, after, kinds)
                    [more] = column(db, f"SELECT total(length(body)) {_PIECES}", *wanted)
                    size += int(more)
                    if more and size <= most:
                        rows = db.execute(f"SELECT position, kind, body {_PIECES}", wanted)
                        record.pieces = [Piece(*row) for row in rows]
        return size if size > most else records

    def _head(self, db: Connection, task_id: str, most: int) -> Head | int:
        """Only its size if that is over `most` bytes, and 0 if there is no such task."""
        rows = db.execute(
            "SELECT owner, context_id, state, updated, version, node, due, private,"
            " CASE WHEN length(task) <= ? THEN task ELSE length(task) END"
            " FROM a2a_tasks WHERE id = ? AND namespace = ?",
            (most, task_id, self.namespace),
        ).fetchall()
        if not rows:
            return 0
        return size if type(size := rows[0][-1]) is int else Head(task_id, *rows[0])

    def claimed(self, db: Connection, name: str) -> bytes | None:
        query = "SELECT value FROM a2a_claims WHERE namespace = ? AND key = ? AND expires > ?"
        return next(iter(column(db, query, self.namespace, name, self._seconds())), None)

    def page(self, db: Connection, query: Query) -> Page:
        states = f"state IN ({', '.join(map(str, query.states))})"
        values = {
            "namespace": self.namespace,
            "owner": query.owner,
            "context": query.context_id,
            "since": query.since,
            "updated": query.before[0],
            "id": query.before[1],
            "limit": query.limit,
        }
        owned = "WHERE namespace = :namespace AND owner = :owner"
        if query.context_id is None:
            index, filters = "a2a_by_state", [f"state = {state}" for state in query.states]
        else:
            index, filters = "a2a_by_context", [f"context_id = :context AND {states}"]
        recent = f"FROM a2a_tasks INDEXED BY {index} {owned} AND updated >= :since"
        if query.context_id is None and not query.since:
            counts = [f"SELECT total(tasks) FROM a2a_counts {owned} AND {states}"]
        else:
            counts = [f"SELECT count(*) {recent} AND {match}" for match in filters]
        with _one_moment(db):
            # One short walk down the index for each state, instead of a sort of them all.
            positions = [
                position
                for match in filters
                for position in db.execute(
                    f"SELECT updated, id {recent} AND {match} AND updated <= :updated"
                    " AND (updated < :updated OR id < :id)"
                    " ORDER BY updated DESC, id DESC LIMIT :limit",
                    values,
                )
            ]
            total = sum(db.execute(count, values).fetchall()[0][0] for count in counts)
        return Page(heapq.nlargest(query.limit, positions), int(total))

    def owners(self, db: Connection, containing: str) -> list[str]:
        query = "SELECT DISTINCT owner FROM a2a_counts WHERE namespace = ? AND instr(owner, ?)"
        return column(db, f"{query} AND tasks > 0", self.namespace, containing)

    def outbox(self, db: Connection, task_id: str) -> list[OutboxRow]:
        return [
            OutboxRow(*row) for row in db.execute(f"{_OUTBOX_ROW} WHERE task_id = ?", (task_id,))
        ]

    def due_tasks(self, db: Connection, now: int, limit: int) -> list[str]:
        query = "SELECT id FROM a2a_tasks WHERE namespace = ? AND due > 0 AND due <= ?"
        return column(db, f"{query} ORDER BY due LIMIT ?", self.namespace, now, limit)

    def due_outbox(self, db: Connection, now: int, limit: int) -> list[OutboxRow]:
        due = "namespace = ? AND node IS NULL AND due > 0 AND due <= ? ORDER BY due LIMIT ?"
        rows = db.execute(f"{_OUTBOX_ROW} WHERE {due}", (self.namespace, now, limit))
        return [OutboxRow(*row) for row in rows]

    def running(self, db: Connection) -> list[str]:
        query = "SELECT id FROM a2a_tasks WHERE namespace = ? AND node = ?"
        return column(db, query, self.namespace, self._node)

    def leases(self, db: Connection) -> dict[str, int]:
        held = "WHERE namespace = :namespace AND node IS NOT NULL"
        rows = db.execute(
            f"SELECT DISTINCT node, 0 FROM a2a_tasks INDEXED BY a2a_by_node {held}"
            f" UNION ALL SELECT DISTINCT node, 0 FROM a2a_outbox {held} AND due > 0"
            " UNION ALL SELECT node, renewals FROM a2a_nodes WHERE namespace = :namespace",
            {"namespace": self.namespace},
        )
        return dict(sorted(rows))

    def mail(self, db: Connection) -> list[tuple[int, bytes]]:
        query = "SELECT id, letter FROM a2a_mail WHERE node = ? ORDER BY id"
        return db.execute(query, (self._node,)).fetchall()

    def namespaces_of(self, db: Connection, identity: str) -> list[str]:
        return column(db, "SELECT namespace FROM a2a_agents WHERE identity = ?", identity)

    def namespaces(self, db: Connection) -> list[str]:
        # A migration brings namespaces whose agents have yet to start again.
        return column(db, "SELECT namespace FROM a2a_agents UNION SELECT namespace FROM a2a_counts")

    def has_tasks(self, db: Connection, namespace: str) -> bool:
        query = "SELECT 1 FROM a2a_counts WHERE namespace = ? AND tasks > 0 LIMIT 1"
        return bool(column(db, query, namespace))

    def last_notice(self, db: Connection) -> int:
        return int(column(db, "SELECT max(id) FROM a2a_notices")[0] or 0)

    def notices(self, db: Connection, after: int) -> list[tuple[int, str]]:
        """Later notices, with the names left out of this process's own."""
        return db.execute(
            "SELECT id, CASE WHEN node = ? THEN '' ELSE names END FROM a2a_notices"
            " WHERE id > ? ORDER BY id",
            (self._node, after),
        ).fetchall()
