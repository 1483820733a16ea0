"""Prometheus metrics. No label holds anything that a caller chooses."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

from aiohttp import web

from .._util.extras import extra
from .._util.observer import Activity
from .._util.supervisor import current_supervisor

with extra("prometheus"):
    from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
    from prometheus_client.aiohttp import make_aiohttp_handler

lazy from .shared_metrics import SharedMetrics
lazy from .workers_folder import WorkersFolder

# From a fast commit to a long job.
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)
_CLASSES = {"counter": Counter, "gauge": Gauge, "histogram": Histogram}


def _shared_between_processes(registry: CollectorRegistry) -> SharedMetrics | None:
    """None for a process that serves alone, whose numbers stay in its memory."""
    if os.name != "posix":
        return None
    if chosen := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        return SharedMetrics(registry, Path(chosen).absolute())
    supervisor = current_supervisor()
    return SharedMetrics(registry, WorkersFolder(supervisor)) if supervisor else None


class Metrics:
    """Share one between an app's agents. Pass your app's `registry`, or it has one of its own."""

    def __init__(self, registry: CollectorRegistry | None = None) -> None:
        self.registry = registry = registry or CollectorRegistry()
        shared = _shared_between_processes(registry)

        def metric(kind: str, name: str, text: str, *labels: str) -> Any:
            labels = ("agent", *labels)
            options: dict[str, Any] = {"buckets": _BUCKETS} if kind == "histogram" else {}
            if shared:
                return shared.metric(kind, name, text, labels, **options)
            if kind == "gauge":
                options["multiprocess_mode"] = "livesum"
            return _CLASSES[kind](name, text, labels, registry=registry, **options)

        by_operation = ("operation", "outcome")
        self._tasks = metric("counter", "a2a_tasks", "Turns, by how they closed", "outcome")
        self._task_seconds = metric("histogram", "a2a_task_seconds", "How long a turn ran")
        self._store_lag = metric(
            "histogram", "a2a_store_lag_seconds", "From a write to its commit", "outcome"
        )
        self._seconds = {
            "request": metric("histogram", "a2a_request_seconds", "Requests served", *by_operation),
            "call": metric("histogram", "a2a_call_seconds", "Calls to other agents", *by_operation),
        }
        self._under_way = {
            "run": metric("gauge", "a2a_running_tasks", "Turns that are running"),
            "stream": metric("gauge", "a2a_open_streams", "Streams that are open"),
        }
        if shared:
            shared.register()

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
