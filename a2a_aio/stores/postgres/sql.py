"""The PostgreSQL schema and every statement on it.

`space` stands for a namespace. `listing` and `conversation` are digests of an owner and of its
context, since an index cannot hold long text. An empty `node` stands for none.
"""

import hashlib

from .. import rows
from ..records import FINISHED, FORMAT_VERSION

FORMAT = "SELECT max(version) FROM a2a_format"

# Each statement passes over what is there, so that a migration can add the rest with these.
TABLES = f"""
CREATE TABLE IF NOT EXISTS a2a_format (version integer PRIMARY KEY);
INSERT INTO a2a_format VALUES ({FORMAT_VERSION});

CREATE TABLE IF NOT EXISTS a2a_tasks (
    space bytea NOT NULL, id bytea NOT NULL, listing bytea NOT NULL, conversation bytea NOT NULL,
    owner bytea NOT NULL, context_id bytea NOT NULL, state integer NOT NULL,
    updated bigint NOT NULL, version bigint NOT NULL, node bytea NOT NULL,
    private bytea NOT NULL, task bytea NOT NULL, due bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (id, space)
);
CREATE INDEX IF NOT EXISTS a2a_by_state ON a2a_tasks (listing, state, updated, id);
CREATE INDEX IF NOT EXISTS a2a_by_context ON a2a_tasks (conversation, state, updated, id);
CREATE INDEX IF NOT EXISTS a2a_by_node ON a2a_tasks (space, node) WHERE node <> '';
CREATE INDEX IF NOT EXISTS a2a_by_age ON a2a_tasks (space, updated) WHERE state IN {FINISHED};
CREATE INDEX a2a_by_due ON a2a_tasks (space, due) WHERE due > 0;

-- A total is the sum of a few rows. A commit takes one that no other holds, or adds one.
CREATE TABLE IF NOT EXISTS a2a_counts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    listing bytea NOT NULL, state integer NOT NULL, tasks bigint NOT NULL, space bytea, owner bytea
);
CREATE INDEX IF NOT EXISTS a2a_counts_by_state ON a2a_counts (listing, state);

CREATE TABLE a2a_pieces (
    space bytea, task_id bytea, position bigint, kind integer NOT NULL, body bytea NOT NULL,
    PRIMARY KEY (task_id, space, position)
);
CREATE TABLE a2a_outbox (
    space bytea, task_id bytea, slot bigint, version bigint NOT NULL, node bytea NOT NULL,
    due bigint NOT NULL, body bytea NOT NULL, PRIMARY KEY (task_id, space, slot)
);
CREATE INDEX a2a_owed ON a2a_outbox (space, node, due) WHERE due > 0;
CREATE TABLE IF NOT EXISTS a2a_claims (
    key bytea PRIMARY KEY, expires timestamptz NOT NULL, value bytea NOT NULL, listing bytea
);
CREATE INDEX IF NOT EXISTS a2a_claims_by_age ON a2a_claims (expires);
CREATE TABLE a2a_nodes (node bytea PRIMARY KEY, space bytea NOT NULL, renewals bigint NOT NULL);
CREATE TABLE a2a_agents (
    identity bytea, space bytea, namespace bytea NOT NULL, PRIMARY KEY (identity, space)
);
CREATE TABLE IF NOT EXISTS a2a_mail (
    node bytea, id bigint GENERATED ALWAYS AS IDENTITY, letter bytea NOT NULL,
    PRIMARY KEY (node, id)
);

-- Compressing a large value takes longer than writing it.
ALTER TABLE a2a_tasks ALTER task SET STORAGE EXTERNAL;
ALTER TABLE a2a_pieces ALTER body SET STORAGE EXTERNAL;
"""


def _digest(parent: str, text: str) -> str:
    return f"substr(sha256({parent} || {text}), 1, 16)"


def _conversation(space: str, owner: str, context_id: str) -> str:
    return _digest(_digest(space, owner), context_id)


def _moved(owner: str, state: str, by: int) -> str:
    return f"owners := owners || {owner}; states := states || {state}; steps := steps || {by};"


def _delete(task_id: str) -> str:
    return f"""
        DELETE FROM a2a_tasks WHERE id = {task_id} AND space = here
        RETURNING owner, state INTO gone;
        applied := FOUND;
        IF applied THEN {_moved("gone.owner", "gone.state", -1)} END IF;
        DELETE FROM a2a_pieces WHERE task_id = {task_id} AND space = here;
        DELETE FROM a2a_outbox WHERE task_id = {task_id} AND space = here;
    """


_THE_TASK = "WHERE id = w.name AND space = here"
_OF_THE_TASK = "WHERE task_id = w.name AND space = here"
_NUMBERS = "ANY (string_to_array(encode(w.body, 'escape'), ' ')::bigint[])"
_IS_OWED = "EXISTS (SELECT FROM a2a_outbox WHERE task_id = {}.id AND space = here AND due > 0)"

# A write to a task's outbox locks the task's head, so that no write to the task can miss the row.
# Whatever comes after the callers' own rows (purges, sweeps, counts) skips locked rows, and so
# never waits.
_ROUTINES = f"""
CREATE TYPE a2a_write_SUFFIX AS (
    kind integer, name bytea, version bigint, replaces bigint, number bigint, updated bigint,
    due bigint, owner bytea, context_id bytea, node bytea, private bytea, body bytea
);
CREATE FUNCTION a2a_commit_SUFFIX(
    here bytea, writes a2a_write_SUFFIX[], channel text, notices text[]
) RETURNS boolean[] LANGUAGE plpgsql AS $commit$
DECLARE
    w a2a_write_SUFFIX; old record; gone record; applied boolean; known bigint;
    outcomes boolean[] := '{{}}'; has_due boolean := false;
    claims integer := 0; has_renewed boolean := false;
    owners bytea[] := '{{}}'; states integer[] := '{{}}'; steps integer[] := '{{}}';
BEGIN
    FOREACH w IN ARRAY writes LOOP
        IF w.kind < {rows.SAVE} THEN
            CONTINUE WHEN NOT applied;
            IF w.kind = {rows.PIECE} THEN
                INSERT INTO a2a_pieces VALUES (here, w.name, w.version, w.number, w.body);
            ELSIF w.kind = {rows.DROP} THEN
                DELETE FROM a2a_pieces {_OF_THE_TASK} AND position = {_NUMBERS};
            ELSE
                INSERT INTO a2a_outbox
                VALUES (here, w.name, w.number, w.version, w.node, w.due, w.body);
                has_due := true;
            END IF;
            CONTINUE;
        END IF;
        applied := true;
        IF w.kind = {rows.SAVE} AND w.replaces = 0 THEN
            INSERT INTO a2a_tasks VALUES (
                here, w.name, {_digest("here", "w.owner")},
                {_conversation("here", "w.owner", "w.context_id")}, w.owner, w.context_id,
                w.number, w.updated, w.version, w.node, w.private, w.body, w.due
            ) ON CONFLICT DO NOTHING;
            applied := FOUND;
            IF applied THEN {_moved("w.owner", "w.number::integer", 1)} END IF;
            has_due := has_due OR w.due > 0;
        ELSIF w.kind IN ({rows.SAVE}, {rows.APPEND}) THEN
            SELECT owner, state INTO gone FROM a2a_tasks {_THE_TASK} AND version = w.replaces
            FOR UPDATE;
            applied := FOUND;
            IF applied AND w.kind = {rows.APPEND} THEN
                UPDATE a2a_tasks SET version = w.version {_THE_TASK};
            ELSIF applied THEN
                UPDATE a2a_tasks SET state = w.number, updated = w.updated, version = w.version,
                    node = w.node, due = w.due, private = w.private, task = w.body {_THE_TASK};
                {_moved("gone.owner", "gone.state", -1)}
                {_moved("gone.owner", "w.number::integer", 1)}
            END IF;
            UPDATE a2a_outbox SET due = w.updated {_OF_THE_TASK} AND due = 0 AND applied;
            has_due := has_due OR FOUND OR w.due > 0;
        ELSIF w.kind = {rows.CLAIM} THEN
            INSERT INTO a2a_claims VALUES (
                {_digest("here", "w.name")},
                clock_timestamp() + w.number * interval '1 millisecond',
                w.body, {_digest("here", "w.owner")}
            ) ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, value = excluded.value
            WHERE a2a_claims.expires <= clock_timestamp();
            applied := FOUND;
            claims := claims + 1;
        ELSIF w.kind = {rows.UNCLAIM} THEN
            DELETE FROM a2a_claims WHERE key = {_digest("here", "w.name")} AND value = w.body;
        ELSIF w.kind = {rows.DELETE_CLAIMS} THEN
            DELETE FROM a2a_claims WHERE key IN (
                SELECT key FROM a2a_claims WHERE listing = {_digest("here", "w.owner")}
                FOR UPDATE SKIP LOCKED
            );
        ELSIF w.kind = {rows.DELETE} THEN
            {_delete("w.name")}
        ELSIF w.kind = {rows.SAVE_OUTBOX} THEN
            SELECT version, updated INTO old FROM a2a_tasks {_THE_TASK} FOR UPDATE;
            applied := FOUND;
            SELECT version INTO known FROM a2a_outbox {_OF_THE_TASK} AND slot = w.number FOR UPDATE;
            IF applied AND coalesce(known, 0) = w.replaces THEN
                IF w.due = 0 AND old.version <> w.updated THEN w.due := old.updated; END IF;
                INSERT INTO a2a_outbox
                VALUES (here, w.name, w.number, w.version, w.node, w.due, w.body)
                ON CONFLICT (task_id, space, slot) DO UPDATE
                SET version = w.version, node = w.node, due = w.due, body = w.body;
                has_due := has_due OR (w.due > 0 AND w.node = '');
            ELSE
                applied := coalesce(known = w.version, false);
            END IF;
        ELSIF w.kind = {rows.DELETE_OUTBOX} THEN
            PERFORM FROM a2a_tasks {_THE_TASK} FOR UPDATE;
            DELETE FROM a2a_outbox {_OF_THE_TASK} AND slot = w.number AND version = w.replaces;
            applied := FOUND;
        ELSIF w.kind = {rows.MAIL} THEN
            INSERT INTO a2a_mail (node, letter) VALUES (w.node, w.body);
        ELSIF w.kind = {rows.DELETE_MAIL} THEN
            DELETE FROM a2a_mail WHERE node = w.node AND id = {_NUMBERS};
        ELSIF w.kind = {rows.RENEW} THEN
            INSERT INTO a2a_nodes VALUES (w.node, here, 1)
            ON CONFLICT (node) DO UPDATE SET renewals = a2a_nodes.renewals + 1
            RETURNING renewals > 1 INTO applied;
            has_renewed := true;
        ELSIF w.kind = {rows.RELEASE} THEN
            DELETE FROM a2a_nodes WHERE node = (
                SELECT node FROM a2a_nodes
                WHERE node = w.node AND w.number IN (renewals, {rows.ANY_COUNT})
                FOR UPDATE SKIP LOCKED
            );
            applied := NOT EXISTS (SELECT FROM a2a_nodes WHERE node = w.node);
            -- A row that is skipped keeps its node among the leases, to be released again.
            UPDATE a2a_tasks SET node = '', due = w.due, version = version + 1
            WHERE applied AND space = here AND id = ANY (ARRAY(
                SELECT id FROM a2a_tasks WHERE space = here AND node = w.node AND node <> ''
                FOR UPDATE SKIP LOCKED
            ));
            UPDATE a2a_outbox SET node = '', version = version + 1
            WHERE applied AND space = here AND (task_id, slot) IN (
                SELECT task_id, slot FROM a2a_outbox
                WHERE space = here AND node = w.node AND due > 0 FOR UPDATE SKIP LOCKED
            );
            has_due := has_due OR applied;
        ELSIF w.kind = {rows.ENROLL} THEN
            INSERT INTO a2a_agents VALUES (sha256(w.name), here, w.body) ON CONFLICT DO NOTHING;
        ELSIF w.kind = {rows.PURGE} THEN
            known := 0;
            FOR old IN
                SELECT id FROM a2a_tasks AS t
                WHERE space = here AND state IN {FINISHED} AND updated < w.updated
                    AND NOT {_IS_OWED.format("t")}
                ORDER BY updated LIMIT w.number FOR UPDATE SKIP LOCKED
            LOOP
                CONTINUE WHEN {_IS_OWED.format("old")};
                known := known + 1;
                {_delete("old.id")}
            END LOOP;
            applied := known = w.number;
        END IF;
        outcomes := outcomes || applied;
    END LOOP;

    IF has_renewed OR claims > 0 THEN
        DELETE FROM a2a_claims WHERE key = ANY (ARRAY(
            SELECT key FROM a2a_claims WHERE expires <= now()
            ORDER BY expires LIMIT 200 + 2 * claims FOR UPDATE SKIP LOCKED
        ));
    END IF;
    IF has_renewed THEN
        DELETE FROM a2a_mail WHERE (node, id) IN (
            SELECT node, id FROM a2a_mail WHERE node NOT IN (SELECT node FROM a2a_nodes)
            FOR UPDATE SKIP LOCKED
        );
    END IF;

    -- A count is the sum of its rows, so that no commit waits for another's. Spare rows are merged.
    DECLARE
        change record; rows_free bigint[]; total bigint;
    BEGIN
        FOR change IN
            SELECT owner, {_digest("here", "owner")} AS listing, state, sum(step) AS step
            FROM unnest(owners, states, steps) AS moves (owner, state, step)
            GROUP BY owner, state HAVING sum(step) <> 0
        LOOP
            SELECT array_agg(id), coalesce(sum(tasks), 0) + change.step INTO rows_free, total FROM (
                SELECT id, tasks FROM a2a_counts
                WHERE listing = change.listing AND state = change.state FOR UPDATE SKIP LOCKED
            ) AS free;
            IF rows_free IS NULL THEN
                INSERT INTO a2a_counts (listing, state, tasks, space, owner)
                VALUES (change.listing, change.state, total, here, change.owner);
            ELSIF total = 0 THEN
                DELETE FROM a2a_counts WHERE id = ANY (rows_free);
            ELSE
                UPDATE a2a_counts SET tasks = total WHERE id = rows_free[1];
                IF cardinality(rows_free) > 1 THEN
                    DELETE FROM a2a_counts WHERE id = ANY (rows_free[2:]);
                END IF;
            END IF;
        END LOOP;
    END;

    PERFORM pg_notify(channel, notice) FROM unnest(notices) AS notice;
    RETURN outcomes || has_due;
END
$commit$;
"""

# The routines are named for their text, so that two releases of one format can share a database.
_SUFFIX = hashlib.sha256(_ROUTINES.encode()).hexdigest()[:12]
COMMIT = f"SELECT a2a_commit_{_SUFFIX}($1, $2, $3, $4)"

# Without the lock, two first starts collide in the catalog.
LOCK_CATALOG = "PERFORM pg_advisory_xact_lock(hashtext('a2a_aio'))"
INSTALL = f"""
DO $install$ BEGIN
    {LOCK_CATALOG};
    IF NOT EXISTS (
        SELECT FROM pg_class WHERE relname = 'a2a_format' AND pg_table_is_visible(oid)
    ) THEN {TABLES} END IF;
    IF NOT EXISTS (
        SELECT FROM pg_proc WHERE proname = 'a2a_commit_{_SUFFIX}' AND pg_function_is_visible(oid)
    ) THEN {_ROUTINES.replace("SUFFIX", _SUFFIX)} END IF;
END $install$
"""


def _read(source: str, plain: str, size: str = "0", *large: str) -> str:
    """A read's $1 is the space. Its first column is the size of the whole answer, and the large
    columns are left out if that is over $2."""
    held = [f"CASE WHEN size <= given.most THEN {column} END" for column in large]
    return f"""
        SELECT {", ".join(filter(None, ["size", plain, *held]))}
        FROM (SELECT $1::bytea AS space, $2::bigint AS most) AS given,
            (SELECT *, sum({size}) OVER ()::bigint AS size FROM ({source}) AS found) AS t
    """


def _newest(columns: str, match: str, states: str) -> str:
    """One short walk down an index for each state, instead of a sort of them all."""
    order = "ORDER BY updated DESC, id DESC LIMIT $5"
    return f"""
        SELECT walk.* FROM unnest({states}::integer[]) AS wanted, LATERAL (
            SELECT {columns} FROM a2a_tasks WHERE {match} AND state = wanted {order}
        ) AS walk {order}
    """


def _page(match: str, total: str) -> str:
    below = f"{match} AND updated >= $6 AND (updated, id) < ($7, $8)"
    source = f"""
        SELECT $4::bytea, ({total})::bigint AS total,
            coalesce(array_agg(updated), '{{}}') AS times, coalesce(array_agg(id), '{{}}') AS ids
        FROM ({_newest("updated, id", below, "$9")}) AS newest
    """
    return _read(source, "total, times, ids")


_OWNED = f"listing = {_digest('$1', '$3::bytea')}"
_IN_CONTEXT = f"conversation = {_conversation('$1', '$3::bytea', '$4::bytea')}"
_WANTED = "state = ANY ($9::integer[])"
_COUNT = f"SELECT count(*) FROM a2a_tasks WHERE {{}} AND {_WANTED} AND updated >= $6::bigint"
_SUM = f"SELECT coalesce(sum(tasks), 0) FROM a2a_counts WHERE {_OWNED} AND {_WANTED}"
_PIECES = (
    "FROM a2a_pieces WHERE task_id = {0}.id AND space = $1 AND length({0}.private) > 0"
    " AND position > $4::bigint AND kind & $3::integer <> 0"
)
_OUTBOX_ROW = "task_id, slot, version, node, due"
_OWNERS = "SELECT owner FROM a2a_counts WHERE {} GROUP BY owner HAVING sum(tasks) > 0"
_DUE = "space = $1 AND due > 0 AND due <= $3 ORDER BY due LIMIT $4"

READS = {
    "load": _read(
        "SELECT * FROM a2a_tasks WHERE id = ANY ($5::bytea[]) AND space = $1",
        "id, owner, context_id, state, updated, version, node, due, private",
        f"length(task) + (SELECT coalesce(sum(length(body)), 0) {_PIECES.format('found')})",
        "task",
        f"ARRAY(SELECT (position << {rows.KIND_BITS}) + kind {_PIECES.format('t')} ORDER BY 1)",
        f"ARRAY(SELECT body {_PIECES.format('t')} ORDER BY position)",
    ),
    "claimed": _read(
        f"SELECT * FROM a2a_claims WHERE key = {_digest('$1', '$3::bytea')} AND expires > now()",
        "value",
    ),
    "page": _page(
        _OWNED, f"CASE WHEN $6::bigint = 0 THEN ({_SUM}) ELSE ({_COUNT.format(_OWNED)}) END"
    ),
    "context_page": _page(_IN_CONTEXT, _COUNT.format(_IN_CONTEXT)),
    "owners": _read(_OWNERS.format("space = $1 AND position($3::bytea IN owner) > 0"), "owner"),
    "outbox": _read(
        "SELECT * FROM a2a_outbox WHERE task_id = $3 AND space = $1", f"{_OUTBOX_ROW}, body"
    ),
    "due_tasks": _read(f"SELECT id, due FROM a2a_tasks WHERE {_DUE}", "id") + "ORDER BY due",
    "due_outbox": _read(
        f"SELECT * FROM a2a_outbox WHERE node = '' AND {_DUE}", f"{_OUTBOX_ROW}, body"
    )
    + "ORDER BY due",
    "running": _read(
        "SELECT id FROM a2a_tasks WHERE space = $1 AND node <> '' AND node = $3", "id"
    ),
    "leases": _read(
        "SELECT node, renewals FROM a2a_nodes WHERE space = $1"
        " UNION SELECT node, 0 FROM a2a_tasks WHERE space = $1 AND node <> ''"
        " UNION SELECT node, 0 FROM a2a_outbox WHERE space = $1 AND node > '' AND due > 0",
        "node, renewals",
    ),
    "mail": _read("SELECT * FROM a2a_mail WHERE node = $3", "id", "length(letter)", "letter"),
    "namespaces_of": _read("SELECT * FROM a2a_agents WHERE identity = sha256($3)", "namespace"),
    "namespaces": _read("SELECT DISTINCT namespace FROM a2a_agents", "namespace"),
    "has_tasks": _read(
        _OWNERS.format("space = decode(encode($3::bytea, 'escape'), 'hex')") + " LIMIT 1", "owner"
    ),
}

# For each name in $2, a text that changes whenever that task does, or that node's mail.
MARKS = """
SELECT name, concat(
    (SELECT version FROM a2a_tasks WHERE id = name AND space = $1), ' ',
    ARRAY(SELECT id FROM a2a_mail WHERE node = name ORDER BY id)
) FROM unnest($2::bytea[]) AS name
"""
