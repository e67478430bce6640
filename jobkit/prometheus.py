"""Prometheus metrics. They only listen to signals, and read the queue when scraped.

metrics = Metrics(app, worker_port=9394)
app.add_url_rule("/metrics", view_func=metrics.response)
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from flask import Flask, Response

from jobkit import signals
from jobkit.admin.queries import StoreStatistics, collect_statistics, count_retrying_jobs
from jobkit.admin.status import read_outbox
from jobkit.core.app_state import AppState
from jobkit.core.execution.steps import Step
from jobkit.core.job import Job
from jobkit.errors import ConfigurationError, StoreError, UnsupportedFeature
from jobkit.payload import Outcome, Payload
from jobkit.utils.logging import logger
from jobkit.utils.optional_imports import require_packages

with require_packages("prometheus-client", "jobkit.prometheus"):
    import prometheus_client as client
    from prometheus_client import multiprocess, values
    from prometheus_client.core import GaugeMetricFamily as Gauge
    from prometheus_client.registry import Collector

_MULTIPROCESS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_WORKFLOW_BUCKETS = (0.1, 1, 10, 60, 600, 3600, *(hours * 3600 for hours in (6, 24, 72, 168, 720)))
_DURATION_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800, 3600, 14400)


class Metrics:
    """Counts an app's jobs. `jobkit work` serves the counts on `worker_port`, if it is given.

    With `PROMETHEUS_MULTIPROC_DIR` set, they are summed over a host's processes, exited ones too.
    """

    def __init__(
        self, app: Flask, *, worker_port: int | None = None, worker_address: str = "127.0.0.1"
    ) -> None:
        if "jobkit" not in app.extensions:
            raise ConfigurationError("Set up JobKit on the app before its Metrics.")
        self._app_state: AppState = app.extensions["jobkit"]
        self._worker_port, self._worker_address = worker_port, worker_address
        self._pid = os.getpid()
        #: Holds every metric, for an app that serves them in its own way.
        self.registry = client.CollectorRegistry()
        self.registry.register(QueueGauges(self._app_state))
        self._is_multiprocess = _register_multiprocess_collector(self.registry)
        self._create_metrics(None if self._is_multiprocess else self.registry)
        signals.enqueued.connect(self._on_enqueued, app)
        signals.enqueued_all.connect(self._on_enqueued_all, app)
        signals.enqueue_failed.connect(self._on_enqueue_failed, app)
        signals.perform_started.connect(self._on_perform_started, app)
        signals.performed.connect(self._on_performed, app)
        signals.step_completed.connect(self._on_step_completed, app)
        signals.crashed.connect(self._on_crashed, app)
        signals.supervisor_started.connect(self._on_supervisor_started, app)
        signals.worker_started.connect(self._on_worker_started, app)
        app.extensions["jobkit.prometheus"] = self  # Signals hold their listeners weakly.

    def response(self) -> Response:
        """A view that serves the metrics."""
        text = client.generate_latest(self.registry)
        return Response(text, content_type=client.CONTENT_TYPE_LATEST)

    def _create_metrics(self, registry: client.CollectorRegistry | None) -> None:
        def create_counter(name: str, help_text: str, *labels: str) -> client.Counter:
            return client.Counter(f"jobkit_{name}", help_text, labels, registry=registry)

        def create_histogram(
            name: str, help_text: str, *labels: str, buckets: Sequence[float] = _DURATION_BUCKETS
        ) -> client.Histogram:
            name = f"jobkit_{name}_seconds"
            return client.Histogram(name, help_text, labels, registry=registry, buckets=buckets)

        self._enqueued = create_counter("enqueued", "Jobs enqueued.", "job_class", "queue")
        self._enqueue_failures = create_counter(
            "enqueue_failures", "Jobs that were not stored.", "job_class"
        )
        self._runs = create_counter("runs", "Runs that ended.", "job_class", "queue", "outcome")
        self._crashes = create_counter("crashes", "Jobs whose process died.", "job_class")
        self._duration = create_histogram("run_duration", "How long runs took.", "job_class")
        self._wait = create_histogram("wait", "How long due jobs waited to start.", "queue")
        self._step_duration = create_histogram(
            "workflow_step_duration", "How long finished steps took.", "job_class", "step"
        )
        self._workflow_duration = create_histogram(
            "workflow_duration",
            "The time from a workflow's enqueue to its end.",
            *("job_class", "outcome"),
            buckets=_WORKFLOW_BUCKETS,
        )

    def _on_enqueued(self, app: Flask, payload: Payload, **_: object) -> None:
        self._on_enqueued_all(app, [payload])

    def _on_enqueued_all(self, app: Flask, payloads: Sequence[Payload], **_: object) -> None:
        for payload in payloads:
            self._enqueued.labels(payload.job_class, payload.queue).inc()

    def _on_enqueue_failed(self, app: Flask, payloads: Sequence[Payload], **_: object) -> None:
        for payload in payloads:
            self._enqueue_failures.labels(payload.job_class).inc()

    def _on_perform_started(self, app: Flask, job: Job, payload: Payload) -> None:
        if payload.steps:  # It resumes, and the time at which it became due again is not stored.
            return
        due_at = max(payload.enqueued_at, payload.scheduled_at or 0)
        self._wait.labels(payload.queue).observe(max(self._app_state.now() - due_at, 0))

    def _on_performed(
        self, app: Flask, job: Job, payload: Payload, outcome: Outcome, seconds: float
    ) -> None:
        self._runs.labels(payload.job_class, payload.queue, outcome.kind).inc()
        self._duration.labels(payload.job_class).observe(seconds)
        if job._is_workflow and outcome.kind in ("finished", "failed", "discarded", "cancelled"):
            elapsed = max(self._app_state.now() - payload.enqueued_at, 0)
            self._workflow_duration.labels(payload.job_class, outcome.kind).observe(elapsed)

    def _on_step_completed(self, app: Flask, job: Job, step: Step, seconds: float) -> None:
        if job._is_workflow:  # A plain job's step names can be computed, and so be unbounded.
            self._step_duration.labels(job._definition.name, step.name).observe(seconds)

    def _on_crashed(self, app: Flask, job_class: str, **_: object) -> None:
        self._crashes.labels(job_class).inc()

    def _on_supervisor_started(self, app: Flask) -> None:
        if port := self._worker_port:
            self._worker_port = None  # A web process may start several supervisors.
            client.start_http_server(port, self._worker_address, self.registry)

    def _on_worker_started(self, app: Flask, **_: object) -> None:
        if os.getpid() != self._pid and not self._is_multiprocess:
            logger.warning(
                "No scrape will count this worker's jobs. Set %s.", _MULTIPROCESS_VARIABLE
            )


class QueueGauges(Collector):
    """Gauges that are identical in every process. A broker adapter has only the outbox's."""

    def __init__(self, app_state: AppState) -> None:
        self._app_state = app_state

    def collect(self) -> Iterator[Gauge]:
        outbox = read_outbox(self._app_state)
        yield Gauge("jobkit_outbox_jobs", "Committed jobs that are not sent.", outbox.job_count)
        yield Gauge("jobkit_outbox_oldest_age_seconds", "The oldest's age.", outbox.oldest_age or 0)
        try:
            statistics = collect_statistics(self._app_state)
        except UnsupportedFeature:
            return
        except StoreError:
            statistics = None
        yield Gauge("jobkit_store_up", "Whether the queue could be read.", statistics is not None)
        if statistics:
            yield Gauge(
                "jobkit_failed_jobs", "Failed jobs that are kept.", statistics.counts["failed"]
            )
            retrying_count = count_retrying_jobs(self._app_state)
            yield Gauge("jobkit_retrying_jobs", "Jobs that wait for a retry.", retrying_count)
            yield from self._build_queue_gauges(statistics)

    def _build_queue_gauges(self, statistics: StoreStatistics) -> list[Gauge]:
        depth = Gauge("jobkit_queue_jobs", "Jobs that have not ended.", labels=["queue", "state"])
        oldest = Gauge("jobkit_queue_oldest_wait_seconds", "The longest wait.", labels=["queue"])
        paused = Gauge("jobkit_queue_paused", "Whether the queue is paused.", labels=["queue"])
        now = self._app_state.now()
        for name, queue in statistics.queues.items():
            for state in ("scheduled", "blocked", "ready", "running", "suspended"):
                depth.add_metric([name, state], queue.counts[state])
            oldest.add_metric([name], max(now - (queue.waiting_since or now), 0))
            paused.add_metric([name], queue.paused)
        return [depth, oldest, paused]


def _register_multiprocess_collector(registry: client.CollectorRegistry) -> bool:
    """Aggregate the metric files of all processes. Return False if no directory is set."""
    if not (directory := os.environ.get(_MULTIPROCESS_VARIABLE)):
        return False
    if values.ValueClass is values.MutexValue:
        raise ConfigurationError(
            f"Set {_MULTIPROCESS_VARIABLE} before prometheus_client is imported."
        )
    if not Path(directory).is_dir():
        raise ConfigurationError(
            f"{_MULTIPROCESS_VARIABLE} is {directory}, which is not a directory. Create it."
        )
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return True
