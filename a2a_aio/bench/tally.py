"""What one process has counted and timed, in a form that adds up across processes."""

from collections.abc import Iterable
from time import perf_counter

import msgspec
from hdrh.histogram import HdrHistogram

TIMINGS = {
    "first_event": "First event",
    "first_chunk": "First chunk",
    "chunk_gap": "Gap between chunks",
    "heartbeat_gap": "Heartbeat gap",
    "longest_silence": "Longest silence",
    "total": "Whole request",
}
MAX_ERROR_KINDS = 50
_LONGEST_MICROSECONDS = 2**38


class Failure(msgspec.Struct):
    count: int
    example: str


class Moment(msgspec.Struct, gc=False):
    """One tick of the timeline."""

    completed: int = 0
    failed: int = 0
    chunks: int = 0
    slowest_ms: float = 0


class Counts(msgspec.Struct):
    completed: int = 0
    failed: int = 0
    chunks: int = 0
    # Among the completed: turns that ended by asking for input or auth.
    paused: int = 0
    # Idle streams that were still open at the end.
    held: int = 0
    heartbeats: int = 0
    open: int = 0
    peak_open: int = 0


class Snapshot(msgspec.Struct):
    is_final: bool
    seconds: float
    cpu_seconds: float
    longest_lag: float
    counts: Counts
    errors: dict[str, Failure]
    histograms: dict[str, bytes]
    timeline: dict[int, Moment]


def _histogram() -> HdrHistogram:
    return HdrHistogram(1, _LONGEST_MICROSECONDS, 3)


def merged(encoded: Iterable[bytes]) -> HdrHistogram:
    histogram = _histogram()
    for item in encoded:
        histogram.decode_and_add(item)
    return histogram


class Tally:
    def __init__(self, tick: float) -> None:
        self.counts = Counts()
        self.longest_lag = 0.0
        self._tick = tick
        self._errors: dict[str, Failure] = {}
        self._histograms = {name: _histogram() for name in TIMINGS}
        self._timeline: dict[int, Moment] = {}
        self.began = perf_counter()

    def time(self, name: str, seconds: float, count: int = 1) -> None:
        self._histograms[name].record_value(int(seconds * 1e6), count)

    def _moment(self, now: float) -> Moment:
        index = int((now - self.began) / self._tick)
        return self._timeline.get(index) or self._timeline.setdefault(index, Moment())

    def add_chunks(self, now: float, count: int) -> None:
        self.counts.chunks += count
        self._moment(now).chunks += count

    def complete(self, due: float, now: float) -> None:
        self.time("total", now - due)
        self.counts.completed += 1
        moment = self._moment(now)
        moment.completed += 1
        moment.slowest_ms = max(moment.slowest_ms, (now - due) * 1e3)

    def fail(self, kind: str, example: str, count: int = 1) -> None:
        # A server chooses its error codes, so it could make any number of kinds.
        if kind not in self._errors and len(self._errors) >= MAX_ERROR_KINDS:
            kind = "other"
        self._errors.setdefault(kind, Failure(0, example[:300])).count += count
        self.counts.failed += count
        self._moment(perf_counter()).failed += count

    def snapshot(self, cpu_seconds: float, *, is_final: bool) -> Snapshot:
        return Snapshot(
            is_final,
            perf_counter() - self.began,
            cpu_seconds,
            self.longest_lag,
            self.counts,
            self._errors,
            {name: item.encode() for name, item in self._histograms.items() if item.total_count},
            self._timeline if is_final else {},
        )
