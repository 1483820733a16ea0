"""What a delegating caller says in a request's metadata. Other servers ignore it."""

from .model import Metadata

TIMEOUT = "timeoutSeconds"
DEPTH = "delegationDepth"
LIGHTWEIGHT = "lightweightContext"
# In the metadata of the closing message of a task that its timeout canceled.
TIMED_OUT = "timedOut"
# In that of a question which asks only for a new token. Its value says whether the next turn's
# output will follow on from this one's, or take its place.
SIGN_IN_AGAIN = "signInAgain"
GOES_ON, STARTS_OVER = "goesOn", "startsOver"

MAX_DEPTH = 8

_LARGEST = 10**9


def positive_number(metadata: Metadata | None, key: str) -> float | None:
    """Any other value under that key is the user's own, and no hint."""
    value = metadata.get(key) if metadata else None
    return min(value, _LARGEST) if value and type(value) in (int, float) and value > 0 else None
