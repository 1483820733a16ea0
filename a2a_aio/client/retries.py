"""When a failed request is tried again, and after how long."""

import random
from time import monotonic

from .._util.clock import Clock
from ..protocol.errors import A2AError, DeadlineError, TransportError, UsageError

_DEFAULT_RETRIES = 5
_FIRST_PAUSE_SECONDS = 0.1
# A server that asks for more than this gets no retry, and the caller gets its error.
_LONGEST_PAUSE_SECONDS = 30.0
# After a 504 the same slow call would only time out again.
_PASSING = (None, 429, 502, 503)

# How long work that has begun waits for an agent that is away, as in a slow deploy.
PATIENCE_SECONDS = 300.0
# The waits before each try at it. The last one repeats.
_RECONNECT_SECONDS = (0, 0.05, 0.2, 0.5, 1, 1, 2)


def is_away(error: A2AError) -> bool:
    """Whether the agent could not be reached, or asked for time."""
    is_transport = isinstance(error, TransportError) and not isinstance(error, DeadlineError)
    return is_transport and getattr(error, "status", None) in (*_PASSING, 408, 504)


def _spread(seconds: float) -> float:
    """So that callers that failed together do not come back together."""
    return seconds * random.uniform(1, 1.25)


class Retries:
    def __init__(self, most: int | None, clock: Clock) -> None:
        if not (most is None or (isinstance(most, int) and most >= 0)):
            raise UsageError("`retries` must be a whole number, 0 or more")
        self.is_users_limit = most is not None
        self._most = _DEFAULT_RETRIES if most is None else most
        self._clock = clock

    @staticmethod
    def may_help(error: TransportError) -> bool:
        return error.status in _PASSING and (error.retry_after or 0) <= _LONGEST_PAUSE_SECONDS

    def pause(self, error: TransportError, made: int, is_patient: bool) -> float | None:
        """For a request that is safe to send again. None to give up."""
        most, longest = self._most, _LONGEST_PAUSE_SECONDS
        if is_patient and not self.is_users_limit:
            longest = _RECONNECT_SECONDS[-1]
            most = int(PATIENCE_SECONDS / max(longest, error.retry_after or 0))
        if made >= most or not self.may_help(error):
            return None
        backoff = min(_FIRST_PAUSE_SECONDS * 2.0**made, longest)
        return _spread(max(self._clock.real(backoff), error.retry_after or 0))


class Patience:
    """Paces the tries at getting back to one task, and says when to give up."""

    __slots__ = ("_away_since", "_clock", "_tries")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._away_since: float | None = None
        self._tries = 0

    def note_answer(self) -> None:
        self._away_since = None

    def note_progress(self) -> None:
        """The next try need not wait."""
        self._tries = 0

    def outlasts_absence(self) -> bool:
        """Notes that the agent is away. False once it has been for too long."""
        self._away_since = self._away_since or monotonic()
        return monotonic() - self._away_since < self._clock.real(PATIENCE_SECONDS)

    def pause(self, error: A2AError | None) -> float:
        backoff = _RECONNECT_SECONDS[min(self._tries, len(_RECONNECT_SECONDS) - 1)]
        self._tries += 1
        asked = min(getattr(error, "retry_after", None) or 0, _LONGEST_PAUSE_SECONDS)
        return _spread(max(self._clock.real(backoff), asked))
