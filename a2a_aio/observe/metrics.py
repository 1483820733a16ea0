"""Prometheus metrics. No label holds anything that a caller chooses."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic

from aiohttp import web

from ..protocol.extras import extra
from ..protocol.observer import Activity

with extra("prometheus"):
    from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
    from prometheus_client.aiohttp import make_aiohttp_handler

# From a fast commit to a long job.
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)


class Metrics:
    """Share one between an app's agents. Pass your app's `registry`, or it has one of its own."""

    def __init__(self, registry: CollectorRegistry | None = None) -> None:
        self.registry = registry = registry or CollectorRegistry()
        histogram = partial(Histogram, buckets=_BUCKETS, registry=registry)
        gauge = partial(Gauge, labelnames=["agent"], registry=registry, multiprocess_mode="livesum")
        by_operation = ["agent", "operation", "outcome"]
        self._tasks = Counter(
            "a2a_tasks", "Turns, by how they closed", ["agent", "outcome"], registry=registry
        )
        self._task_seconds = histogram("a2a_task_seconds", "How long a turn ran", ["agent"])
        self._store_lag = histogram(
            "a2a_store_lag_seconds", "From a write to its commit", ["agent", "outcome"]
        )
        self._seconds = {
            "request": histogram("a2a_request_seconds", "Requests served", by_operation),
            "call": histogram("a2a_call_seconds", "Calls to other agents", by_operation),
        }
        self._under_way = {
            "run": gauge("a2a_running_tasks", "Turns that are running"),
            "stream": gauge("a2a_open_streams", "Streams that are open"),
        }

    def setup(self, app: web.Application, path: str = "/metrics") -> None:
        """Serves the registry, to anyone who can reach the app."""
        app.router.add_get(path, make_aiohttp_handler(self.registry))

    @contextmanager
    def observe(self, activity: Activity) -> Iterator[None]:
        under_way = self._under_way.get(activity.kind)
        if under_way:
            under_way.labels(activity.agent).inc()
        try:
            yield
        finally:
            if under_way:
                under_way.labels(activity.agent).dec()
            self._record(activity, monotonic() - activity.began)

    def _record(self, done: Activity, seconds: float) -> None:
        if done.kind == "run":
            self._tasks.labels(done.agent, done.outcome).inc()
            self._task_seconds.labels(done.agent).observe(seconds)
        elif done.kind == "commit":
            self._store_lag.labels(done.agent, done.outcome).observe(seconds)
        elif histogram := self._seconds.get(done.kind):
            histogram.labels(done.agent, done.name, done.outcome).observe(seconds)
