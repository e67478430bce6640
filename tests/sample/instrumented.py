"""The sample app with metrics, or with spans that go to a file."""

import os

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from jobkit.opentelemetry import Tracing
from jobkit.prometheus import Metrics
from tests import sample


def create_metrics_app():
    app = sample.create_app()
    Metrics(app, worker_port=int(os.environ["METRICS_PORT"]))
    return app


def create_tracing_app():
    """Spans are exported only by an explicit flush."""
    app = sample.create_app()
    spans = open(os.environ["SPANS"], "a")  # noqa: PTH123, SIM115
    exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: span.to_json(None) + "\n")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
    Tracing(app, tracer_provider=provider)
    return app
