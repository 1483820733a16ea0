"""What a delegating caller says in a request's metadata. Other servers ignore it."""

from __future__ import annotations

from contextvars import ContextVar

from .errors import InvalidParamsError
from .model import Metadata

TIMEOUT = "timeoutSeconds"
DEPTH = "delegationDepth"
LIGHTWEIGHT = "lightweightContext"
# In the metadata of the closing message of a task that its timeout canceled.
TIMED_OUT = "timedOut"

# How many delegations led to the handler that is running.
delegation_depth = ContextVar("a2a_aio.delegation_depth", default=0)

MAX_DEPTH = 8

_LARGEST = 10**9


def number(metadata: Metadata, key: str) -> float | None:
    value = metadata.get(key)
    if value is not None and not (type(value) in (int, float) and 0 <= value <= _LARGEST):
        raise InvalidParamsError(f"`metadata.{key}` must be a number from 0 to {_LARGEST}")
    return value
