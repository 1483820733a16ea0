from a2a_aio import TaskState
from a2a_aio.stores.records import STATE_CODES, Record

WORKING = STATE_CODES[TaskState.WORKING]
COMPLETED = STATE_CODES[TaskState.COMPLETED]
PAUSED = STATE_CODES[TaskState.INPUT_REQUIRED]


def record(task_id="t1", **fields):
    defaults = {
        "owner": "ann",
        "context_id": "c1",
        "state": WORKING if fields.get("node") else COMPLETED,
        "updated": 1_000,
        "version": 1,
        "node": None,
        "private": b"",
        "task": b'{"n":1}',
    }
    return Record(id=task_id, **defaults | fields)
