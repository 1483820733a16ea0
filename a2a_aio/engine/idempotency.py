"""Makes a send run once, however often it comes with the same key (3.3.1).

A key's record is committed before anything runs. Its JSON is part of the store format.
"""

import msgspec

from ..protocol.errors import InvalidParamsError
from ..protocol.model import Message
from ..protocol.wire import IDEMPOTENCY_HEADER, encode, fingerprint
from ..stores.base import Store
from ..stores.records import Claim
from .call import Call

KEY_SECONDS = 24 * 3600


class IdempotencyRecord(msgspec.Struct, array_like=True, gc=False):
    task_id: str
    fingerprint: str
    # Of the first try, which later ones take for theirs.
    message_id: str
    # How long the task's history was before the message, and the time then.
    since: int
    moment: int
    # The process that took the first try.
    node: str = ""

    @classmethod
    def of(cls, task_id: str, message: Message, since: int, store: Store) -> IdempotencyRecord:
        now = store.clock.now()
        return cls(task_id, fingerprint(message), message.message_id, since, now, store.node)

    def claim(self, call: Call) -> Claim:
        return Claim(call.owner, call.idempotency_key, encode(self), KEY_SECONDS)


async def recall(store: Store, call: Call, message: Message) -> IdempotencyRecord | None:
    value = await store.claimed(call.owner, call.idempotency_key)
    if value is None:
        return None
    record = msgspec.json.decode(value, type=IdempotencyRecord)
    if record.fingerprint != fingerprint(message):
        raise InvalidParamsError(
            f"this {IDEMPOTENCY_HEADER} came with another message in the last 24 hours"
        )
    return record
