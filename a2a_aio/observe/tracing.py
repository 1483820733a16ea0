"""OpenTelemetry spans: one for each request, run and call. They hold no message text."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from aiohttp import web

from .._util.extras import extra
from .._util.observer import Activity
from ..protocol.errors import ERRORS_BY_CODE, HttpRefusal

with extra("otel"):
    from opentelemetry import context, propagate, trace

_KINDS = {
    "request": trace.SpanKind.SERVER,
    "run": trace.SpanKind.INTERNAL,
    "call": trace.SpanKind.CLIENT,
}
_FINE = ("ok", "completed", "input-required", "auth-required", "canceled")
# OpenTelemetry's HTTP conventions make a 4xx an error of the client's span, and not of the
# server's. JSON-RPC sends most of these with a 200, and they are judged as REST sends them.
_CALLERS_FAULTS = {kind.reason for kind in ERRORS_BY_CODE.values() if kind.http_status < 500}
_CALLERS_FAULTS.add(HttpRefusal.reason)


class Tracing:
    """Uses the global tracer provider unless it is given one, and the global propagator."""

    def __init__(self, tracer_provider: trace.TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("a2a_aio", tracer_provider=tracer_provider)

    def observe(self, activity: Activity) -> AbstractContextManager[object]:
        if activity.kind not in _KINDS:
            return nullcontext()
        return self._span(activity)

    @contextmanager
    def _span(self, activity: Activity) -> Iterator[None]:
        parent = context.get_current()
        # A host app's own instrumentation may have continued the caller's trace already.
        if activity.kind == "request" and not trace.get_current_span().is_recording():
            parent = propagate.extract(activity.headers)
        span = self._tracer.start_span(f"a2a {activity.kind}", parent, _KINDS[activity.kind])
        token = context.attach(trace.set_span_in_context(span, parent))
        is_callers_fault = False
        try:
            if activity.kind == "call":
                propagate.inject(activity.headers)
            yield
            is_callers_fault = activity.outcome in _CALLERS_FAULTS
        except web.HTTPException as response:
            # An app's own auth may answer by raising one.
            is_callers_fault = response.status < 500
            raise
        finally:
            context.detach(token)
            span.update_name(f"a2a {activity.name or activity.kind}")
            span.set_attributes({"a2a.agent": activity.agent, "a2a.outcome": activity.outcome})
            if activity.task_id:
                span.set_attribute("a2a.task_id", activity.task_id)
            is_excused = is_callers_fault and activity.kind == "request"
            if activity.outcome not in _FINE and not is_excused:
                span.set_attribute("error.type", activity.outcome)
                span.set_status(trace.StatusCode.ERROR)
            span.end()
