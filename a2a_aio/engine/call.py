"""What a request says beside its parameters."""

from collections.abc import Sequence
from functools import lru_cache
from json import JSONDecoder
from typing import Any

import msgspec

from ..auth.caller import Caller, SignIn
from ..protocol.errors import HttpRefusal, InternalError, StoreError
from ..protocol.model import Metadata
from ..protocol.wire import Wire
from ..stores.checkpoints import CALL, Checkpoint
from .budget import Reservation

MAX_ID_LENGTH = 256
_NO_ONE = ("", "", "")


class Call(msgspec.Struct, frozen=True, gc=False):
    caller: Caller
    # What the store files the task under: the caller's key, and any tenant that it chose.
    owner: str
    # What limits count by, since a caller can choose any number of tenants.
    caller_key: str
    wire: Wire
    tenant: str
    extensions: frozenset[str]
    idempotency_key: str
    memory: Reservation
    # None for an anonymous caller.
    sign_in: SignIn | None = None
    # What the handler has made of a new task's message, while it checked that.
    prepared: Any = None

    def failure_after_taking(self, error: StoreError) -> Exception:
        """`Retry-After` says that nothing has run, so without a key this answer has none."""
        if self.idempotency_key:
            return error
        message = (
            "the agent took the message, but cannot reach its task store; "
            "sending it again may repeat its work"
        )
        return HttpRefusal(503, message, code=InternalError.code)


class StoredCall(msgspec.Struct, frozen=True, gc=False):
    """What a later run needs of the request that began a call. Part of the store format."""

    caller: Caller
    owner: str
    caller_key: str
    tenant: str
    extensions: frozenset[str]
    # The request's own.
    metadata: Metadata | None
    # Of its message in the task's history, and the turn that the message began.
    position: int
    turn: int

    @classmethod
    def among(cls, checkpoints: Sequence[Checkpoint]) -> StoredCall:
        latest = next(each for each in reversed(checkpoints) if each.kind == CALL)
        return msgspec.json.decode(latest.value, type=cls)


@lru_cache(maxsize=1024)
def caller_of(owner: str) -> Caller:
    """Whose an owner is. Where the token named no tenant, it is any that the request chose."""
    (issuer, tenant, subject), end = (
        JSONDecoder().raw_decode(owner) if owner[:1] == "[" else (_NO_ONE, 0)
    )
    return Caller(subject, issuer, tenant or owner[end + 1 :])


def is_id(text: str) -> bool:
    return 0 < len(text) <= MAX_ID_LENGTH and text.isprintable()
