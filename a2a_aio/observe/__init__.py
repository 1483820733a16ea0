"""Prometheus metrics and OpenTelemetry spans. Each needs its extra, and loads on first use."""

from .._util.observer import Activity, Observer
lazy from .metrics import Metrics
lazy from .tracing import Tracing

__all__ = ["Activity", "Metrics", "Observer", "Tracing"]
