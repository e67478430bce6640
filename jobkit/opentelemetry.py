"""OpenTelemetry spans for each enqueue and each run, after the messaging conventions.

Tracing(app)
"""

import weakref
from collections.abc import Sequence
from contextvars import ContextVar, Token

from flask import Flask

from jobkit import signals
from jobkit.core.execution.steps import Step
from jobkit.core.job import Job
from jobkit.payload import ErrorReport, Outcome, Payload
from jobkit.utils.class_names import get_dotted_name
from jobkit.utils.optional_imports import require_packages

with require_packages("opentelemetry-api", "jobkit.opentelemetry"):
    from opentelemetry import context, propagate, trace

METADATA_KEY = "trace_context"
# In a carrier: the job is a workflow or descends from one, so its runs join the producer's trace.
_WORKFLOW_KEY = "jobkit-workflow"

# Each run has a context of its own, so the variable needs no reset.
_run_span: ContextVar[trace.Span] = ContextVar("run_span", default=trace.INVALID_SPAN)
_is_in_workflow: ContextVar[bool] = ContextVar("is_in_workflow", default=False)
# The span of the step that is running, and the token that restores the context from before it.
_step: ContextVar[tuple[trace.Span, Token[context.Context]] | None] = ContextVar(
    "step", default=None
)


class Tracing:
    """Each run starts a trace with a link to its origin, or with `same_trace` joins that one.

    A workflow's runs, steps and descendants all join the trace in which it was enqueued.

    Spans hold no arguments, and errors only as they are stored, with secrets masked.
    """

    def __init__(
        self,
        app: Flask,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        same_trace: bool = False,
    ) -> None:
        self._provider, self._same_trace = tracer_provider, same_trace
        self._tracer = trace.get_tracer("jobkit", tracer_provider=tracer_provider)
        self._send_spans: dict[str, trace.Span] = {}  # By job id.
        signals.enqueuing.connect(self._start_send_span, app)
        signals.enqueued.connect(self._end_send_span, app)
        signals.enqueued_all.connect(self._end_send_spans, app)
        signals.enqueue_failed.connect(self._end_send_spans, app)
        signals.perform_started.connect(self._start_run_span, app)
        signals.performed.connect(self._end_run_span, app)
        signals.step_started.connect(self._start_step_span, app)
        signals.step_completed.connect(self._finish_step_span, app)
        signals.worker_stopped.connect(self._flush, app)
        app.extensions["jobkit.opentelemetry"] = self  # Signals hold their listeners weakly.

    def _start_send_span(self, app: Flask, job: Job) -> None:
        name, attributes = f"send {type(job).__name__}", _describe_operation("send")
        span = self._tracer.start_span(name, kind=trace.SpanKind.PRODUCER, attributes=attributes)
        self._send_spans[job.job_id] = span
        # A job that is serialized but not sent, such as a schedule's template, exports no span.
        weakref.finalize(job, self._send_spans.pop, job.job_id, None)
        carrier: dict[str, str] = {}
        propagate.inject(carrier, trace.set_span_in_context(span))
        if carrier:
            if job._is_workflow or _is_in_workflow.get():
                carrier[_WORKFLOW_KEY] = "1"
            job.metadata[METADATA_KEY] = carrier

    def _end_send_span(self, app: Flask, payload: Payload, **_: object) -> None:
        self._end_send_spans(app, [payload])

    def _end_send_spans(
        self, app: Flask, payloads: Sequence[Payload], error: Exception | None = None, **_: object
    ) -> None:
        for payload in payloads:
            if span := self._send_spans.pop(payload.job_id, None):
                span.set_attributes(_describe_message(payload))
                if error:
                    span.set_status(trace.StatusCode.ERROR)
                    span.set_attribute("error.type", get_dotted_name(type(error)))
                span.end()

    def _start_run_span(self, app: Flask, job: Job, payload: Payload) -> None:
        carrier = job.metadata.get(METADATA_KEY, {})
        parent_context, is_in_workflow = propagate.extract(carrier), _WORKFLOW_KEY in carrier
        _is_in_workflow.set(is_in_workflow)
        _step.set(None)  # A job that runs inline in a step inherits that step's context.
        origin = trace.get_current_span(parent_context).get_span_context()
        span = self._tracer.start_span(
            f"process {type(job).__name__}",
            parent_context if self._same_trace or is_in_workflow else context.Context(),
            trace.SpanKind.CONSUMER,
            {
                **_describe_operation("process"),
                **_describe_message(payload),
                "jobkit.executions": job.executions,
            },
            [trace.Link(origin)] if origin.is_valid else [],
        )
        _run_span.set(span)
        context.attach(trace.set_span_in_context(span, parent_context))

    def _end_run_span(self, app: Flask, outcome: Outcome, **_: object) -> None:
        _end_step_span(is_finished=False)
        span = _run_span.get()
        span.set_attribute("jobkit.outcome", outcome.kind)
        if outcome.error and outcome.kind != "finished":
            _record_error(span, outcome.error)
        span.end()

    def _start_step_span(self, app: Flask, job: Job, step: Step) -> None:
        if job._is_workflow:
            _end_step_span(is_finished=False)  # `perform` may have caught the last step's error.
            span = self._tracer.start_span(f"step {step.name}")
            _step.set((span, context.attach(trace.set_span_in_context(span))))

    def _finish_step_span(self, app: Flask, job: Job, **_: object) -> None:
        if job._is_workflow:
            _end_step_span(is_finished=True)

    def _flush(self, app: Flask, **_: object) -> None:
        """A forked worker runs no exit handlers, so a batch of spans would be lost."""
        if flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            flush()


def _end_step_span(*, is_finished: bool) -> None:
    if current := _step.get():
        span, token = current
        if not is_finished:
            span.set_status(trace.StatusCode.ERROR)
        span.end()
        context.detach(token)
        _step.set(None)


def _describe_operation(operation: str) -> dict[str, str]:
    return {
        "messaging.system": "jobkit",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
    }


def _describe_message(payload: Payload) -> dict[str, str]:
    return {
        "messaging.destination.name": payload.queue,
        "messaging.message.id": payload.job_id,
        "jobkit.job_class": payload.job_class,
    }


def _record_error(span: trace.Span, error: ErrorReport) -> None:
    span.set_status(trace.StatusCode.ERROR, error.message)
    span.set_attribute("error.type", error.error_class)
    details = {"type": error.error_class, "message": error.message, "stacktrace": error.traceback}
    span.add_event("exception", {f"exception.{name}": text for name, text in details.items()})
