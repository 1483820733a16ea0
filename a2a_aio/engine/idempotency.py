"""Makes a send run once, however often it comes with the same key.

A key's ticket is committed before anything runs. Its JSON is part of the store format.
"""

from __future__ import annotations

import hashlib

import msgspec

from ..protocol.errors import InvalidParamsError
from ..protocol.model import Message
from ..protocol.wire import IDEMPOTENCY_HEADER, encode
from ..stores.base import Store
from ..stores.records import Claim
from .context import Call

KEY_SECONDS = 24 * 3600

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Ticket(msgspec.Struct, array_like=True, gc=False):
    task_id: str
    fingerprint: str
    # Of the first try, which later ones take for theirs.
    message_id: str
    # How long the task's history was before the message, and the time then.
    since: int
    moment: int

    def claim(self, call: Call) -> Claim:
        return Claim(_key(call), encode(self), KEY_SECONDS)


def _key(call: Call) -> str:
    # An owner holds no line end, so no two pairs run together.
    return f"{call.owner}\n{call.idempotency_key}"


def fingerprint(message: Message) -> str:
    """Leaves out the message's id, which many clients make afresh for each try."""
    said = (message.parts, message.task_id or "", message.context_id or "", message.metadata or {})
    json = _encode_sorted((*said, message.reference_task_ids))
    return hashlib.blake2b(json, digest_size=16).hexdigest()


async def recall(store: Store, call: Call, message: Message) -> Ticket | None:
    value = await store.claimed(_key(call))
    if value is None:
        return None
    ticket = msgspec.json.decode(value, type=Ticket)
    if ticket.fingerprint != fingerprint(message):
        raise InvalidParamsError(
            f"this {IDEMPOTENCY_HEADER} came with another message in the last 24 hours"
        )
    return ticket
