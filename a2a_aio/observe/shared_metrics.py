"""Metrics that several processes add to, and that any of them can report whole.

The files have the format of prometheus-client's multiprocess mode, and it adds them up. The mode
itself is not turned on: that must be done before the library is imported, and would change how the
app's own metrics work.

A process writes to the files of one numbered slot, on which it holds a lock. A slot that is not
locked is a dead process's. Its gauges are set to zero, and the next process to start takes it over
and counts on, so the number of files does not grow as workers are replaced.
"""

import fcntl
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import count
from math import inf
from pathlib import Path
from threading import Lock

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.mmap_dict import MmapedDict, mmap_key
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.utils import floatToGoString

from .workers_folder import WorkersFolder

# prometheus-client reads a file's type from the start of its name.
_FILE_PREFIXES = {"counter": "counter", "histogram": "histogram", "gauge": "gauge_livesum"}
# Each worker runs the same program, so its nth `Metrics` is the same one as the others' nth.
_instance_numbers = count()


class SharedMetrics:
    """Owns this process's slot for one `Metrics`, and is the registry's collector of all slots."""

    def __init__(self, registry: CollectorRegistry, folder: Path | WorkersFolder) -> None:
        self._registry = registry
        self._temporary = folder if isinstance(folder, WorkersFolder) else None
        self._folder = folder.path if isinstance(folder, WorkersFolder) else folder
        self._tag = f"a2a{next(_instance_numbers)}"
        self._descriptions: list[Metric] = []
        self._files: dict[str, MmapedDict] = {}
        self._slot_lock: int | None = None
        self._thread_lock = Lock()
        os.register_at_fork(after_in_child=self._leave_slot_to_parent)

    def metric(
        self, kind: str, name: str, text: str, labels: Sequence[str], buckets: Sequence[float] = ()
    ) -> SharedMetric:
        self._descriptions.append(description := Metric(name, text, kind))
        return SharedMetric(self._add, description, labels, buckets)

    def register(self) -> None:
        self._registry.register(self)
        # Collectors run in order, and the app's must not read a dead process's gauges.
        for collector in self._apps_collectors():
            self._registry.unregister(collector)
            self._registry.register(collector)

    def describe(self) -> Iterable[Metric]:
        return [] if self._apps_collectors() else self._descriptions

    def collect(self) -> Iterable[Metric]:
        with self._thread_lock:
            self._take_slot()
        self._zero_dead_gauges()
        if self._apps_collectors():
            return []
        # A file is empty for a moment when it is made.
        paths = [path for path in self._folder.glob(f"*_{self._tag}-*.db") if path.stat().st_size]
        merged: Iterable[Metric] = MultiProcessCollector.merge(map(str, paths))
        return merged

    def _apps_collectors(self) -> list[MultiProcessCollector]:
        """The registry's own collectors of `PROMETHEUS_MULTIPROC_DIR`, which report our files."""
        collectors = [] if self._temporary else list(self._registry._collector_to_names)
        return [each for each in collectors if isinstance(each, MultiProcessCollector)]

    def _add(self, kind: str, key: str, amount: float) -> None:
        with self._thread_lock:
            self._take_slot()
            file = self._files[kind]
            file.write_value(key, file.read_value(key)[0] + amount, 0)

    def _take_slot(self) -> None:
        if self._files:
            return
        if self._temporary:
            self._temporary.enter()
        self._zero_dead_gauges()
        slots, lock = count(), None
        while lock is None:
            ending = f"{self._tag}-{next(slots)}.db"
            paths = {kind: self._folder / f"{it}_{ending}" for kind, it in _FILE_PREFIXES.items()}
            lock = _claim(paths["gauge"])
        try:
            self._files = {kind: MmapedDict(str(path)) for kind, path in paths.items()}
        except OSError:
            os.close(lock)
            raise
        self._slot_lock = lock

    def _zero_dead_gauges(self) -> None:
        for path in self._folder.glob(f"gauge_*_{self._tag}-*.db"):
            if (lock := _claim(path)) is not None:
                os.close(lock)

    def _leave_slot_to_parent(self) -> None:
        self._thread_lock = Lock()
        while self._files:
            self._files.popitem()[1].close()
        if self._slot_lock is not None:
            os.close(self._slot_lock)
            self._slot_lock = None


def _claim(gauge_path: Path) -> int | None:
    """Locks a slot and zeroes its gauges, unless a process holds it. Gives the lock to close."""
    descriptor = os.open(gauge_path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with closing(MmapedDict(str(gauge_path))) as gauges:
            for key, _, _ in list(gauges.read_all_values()):
                gauges.write_value(key, 0, 0)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


_Add = Callable[[str, str, float], None]


class SharedMetric:
    """Stands in for prometheus-client's `Counter`, `Gauge` or `Histogram`."""

    def __init__(
        self, add: _Add, description: Metric, labels: Sequence[str], buckets: Sequence[float]
    ) -> None:
        self._add, self._description, self._label_names = add, description, labels
        self._bounds = (*buckets, inf) if buckets else ()
        self._series: dict[tuple[str, ...], _Series] = {}

    def labels(self, *values: str) -> _Series:
        if (series := self._series.get(values)) is None:
            labels = dict(zip(self._label_names, values, strict=True))
            series = _Series(self._add, self._description, labels, self._bounds)
            self._series[values] = series
        return series


class _Series:
    """A metric with one value for each of its labels."""

    def __init__(
        self, add: _Add, metric: Metric, labels: dict[str, str], bounds: Sequence[float]
    ) -> None:
        def key(suffix: str, **more: str) -> str:
            names, values = [*labels, *more], [*labels.values(), *more.values()]
            return mmap_key(metric.name, metric.name + suffix, names, values, metric.documentation)

        self._add, self._kind, self._bounds = add, metric.type, bounds
        self._key = key({"counter": "_total", "histogram": "_sum", "gauge": ""}[metric.type])
        self._bucket_keys = [key("_bucket", le=floatToGoString(bound)) for bound in bounds]
        # A bucket is reported only if a file holds it, and quantiles need the empty ones too.
        for bucket_key in self._bucket_keys:
            add(self._kind, bucket_key, 0)

    def inc(self, amount: float = 1) -> None:
        self._add(self._kind, self._key, amount)

    def dec(self) -> None:
        self.inc(-1)

    def observe(self, amount: float) -> None:
        self.inc(amount)
        self._add(self._kind, self._bucket_keys[bisect_left(self._bounds, amount)], 1)
