"""When a failed request is tried again, and after how long."""

from __future__ import annotations

import random

from ..protocol.errors import TransportError, UsageError

DEFAULT_RETRIES = 5
FIRST_PAUSE_SECONDS = 0.1
# A server that asks for more than this gets no retry, and the caller gets its error.
LONGEST_PAUSE_SECONDS = 30.0

# After a 504 the same slow call would only time out again.
_PASSING = (None, 429, 502, 503)


class Retries:
    def __init__(self, most: int) -> None:
        if not (isinstance(most, int) and most >= 0):
            raise UsageError("`retries` must be a whole number, 0 or more")
        self._most = most

    def pause(self, error: TransportError, made: int) -> float | None:
        """For a request that is safe to send again. None to give up."""
        if made >= self._most or error.status not in _PASSING:
            return None
        if (error.retry_after or 0) > LONGEST_PAUSE_SECONDS:
            return None
        backoff = min(FIRST_PAUSE_SECONDS * 2.0**made, LONGEST_PAUSE_SECONDS)
        # Spread out, so that callers that were refused together do not come back together.
        return max(backoff, error.retry_after or 0) * random.uniform(1, 1.25)
