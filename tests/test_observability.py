"""Metrics, traces and JSON logs, from real worker processes."""

import json
from urllib.request import urlopen

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind
from prometheus_client.parser import text_string_to_metric_families

from jobkit import ConfigurationError, EnqueueError, perform_all_later
from jobkit.opentelemetry import Tracing
from jobkit.prometheus import Metrics
from tests.sample import kit
from tests.sample.broker_jobs import LoginJob
from tests.sample.jobs.basic import BarrierJob, EventJob, FailingJob
from tests.sample.jobs.workflows import ApprovalWorkflow, OrderWorkflow
from tests.support.manual_worker import ManualWorker
from tests.support.service import HOST, find_free_port
from tests.support.waiting import wait_until

SECRET = "hunter2-marker"


@pytest.fixture
def environment(environment):
    yield environment
    for listener in ("jobkit.prometheus", "jobkit.opentelemetry"):
        environment.app.extensions.pop(listener, None)


def run_workflow(environment, workflow):
    worker = ManualWorker(environment)
    wait_until(lambda: worker.perform_due() or kit.find(workflow.job_id).finished_at)
    worker.perform_due()  # Its compensations.


def sum_samples(text, name, **labels):
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
    return sum(values) if values else None


def test_counters_aggregate_across_forked_workers_and_restarts(environment):
    (metrics_directory := environment.directory / "metrics").mkdir()
    port = find_free_port()
    env = {"METRICS_PORT": str(port), "PROMETHEUS_MULTIPROC_DIR": str(metrics_directory)}

    def scrape(name, **labels):
        with urlopen(f"http://{HOST}:{port}/metrics") as response:
            return sum_samples(response.read().decode(), name, **labels)

    def start_worker():
        app = "tests.sample.instrumented:create_metrics_app()"
        return environment.start_worker("--processes=2", "--threads=1", app=app, **env)

    worker = start_worker()
    for key in "ab":
        BarrierJob.perform_later(key)
        environment.wait_for_event("start", key)
    assert len({event.pid for event in environment.get_events("start")}) == 2
    assert scrape("jobkit_queue_jobs", queue="default", state="running") == 2
    environment.release_barrier("a")
    wait_until(lambda: scrape("jobkit_runs_total", outcome="finished") == 1)

    for child in worker.get_children():
        child.kill()
    environment.wait_for_event("start", "b", times=2)
    environment.release_barrier("b")
    FailingJob.perform_later()
    wait_until(lambda: scrape("jobkit_runs_total", outcome="failed") == 1)
    wait_until(lambda: not kit.counts()["running"])
    worker.stop()

    start_worker()
    ended = len(environment.get_events("end"))
    assert scrape("jobkit_runs_total", outcome="finished") == ended
    assert scrape("jobkit_run_duration_seconds_count") == ended + 1
    assert scrape("jobkit_wait_seconds_count") == len(environment.get_events("start")) + 1
    assert scrape("jobkit_crashes_total") >= 1
    assert scrape("jobkit_failed_jobs") == 1


def test_forked_workers_without_multiprocess_directory_log_warning(environment):
    worker = environment.start_worker(
        app="tests.sample.instrumented:create_metrics_app()", METRICS_PORT="0"
    )
    worker.wait_for_log("No scrape will count this worker's jobs. Set PROMETHEUS_MULTIPROC_DIR.")


def test_multiprocess_directory_set_after_import_raises(environment, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(environment.directory))
    with pytest.raises(ConfigurationError, match="before prometheus_client is imported"):
        Metrics(environment.app)


def test_scrape_shows_each_queues_depth_and_oldest_wait(environment):
    environment.app.add_url_rule("/metrics", view_func=Metrics(environment.app).response)
    perform_all_later(EventJob() for _ in range(3))
    EventJob.set(queue="later", wait=3600).perform_later()
    kit.pause("later")
    environment.app_state.clock_offset = 600

    text = environment.app.test_client().get("/metrics").text
    assert (
        sum_samples(text, "jobkit_enqueued_total", job_class="tests.sample.jobs.basic.EventJob")
        == 4
    )
    assert sum_samples(text, "jobkit_queue_jobs", queue="default", state="ready") == 3
    assert sum_samples(text, "jobkit_queue_jobs", queue="later", state="scheduled") == 1
    assert 600 <= sum_samples(text, "jobkit_queue_oldest_wait_seconds", queue="default") < 700
    assert sum_samples(text, "jobkit_queue_oldest_wait_seconds", queue="later") == 0
    assert sum_samples(text, "jobkit_queue_paused") == sum_samples(text, "jobkit_store_up") == 1


def test_scrape_succeeds_while_store_is_unreachable(environment):
    environment.configure(
        JOBKIT_DATABASE_URI=f"postgresql+psycopg://{HOST}:{find_free_port()}/queue"
    )
    assert sum_samples(Metrics(environment.app).response().data.decode(), "jobkit_store_up") == 0


def test_broker_adapter_exports_counters_but_no_gauges(environment):
    environment.configure(
        JOBKIT_QUEUE_ADAPTER="rq",
        JOBKIT_BROKER_URL=f"redis://{HOST}:{find_free_port()}",
        JOBKIT_DATABASE_URI="sqlite:///absent.sqlite3",
    )
    metrics = Metrics(environment.app)
    with pytest.raises(EnqueueError):
        EventJob.perform_later()
    assert sum_samples(metrics.response().data.decode(), "jobkit_enqueue_failures_total") == 1
    assert sum_samples(metrics.response().data.decode(), "jobkit_store_up") is None


@pytest.mark.parametrize("adapter", ["solid", "celery", "rq"])
def test_each_run_links_to_the_request_that_enqueued_it(environment, redis, adapter):
    environment.configure(
        JOBKIT_QUEUE_ADAPTER=adapter, JOBKIT_BROKER_URL=redis.url, JOBKIT_QUEUE_PREFIX=adapter
    )
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    Tracing(environment.app, tracer_provider=provider)
    with provider.get_tracer("web").start_as_current_span("POST /login") as request:
        login = LoginJob.perform_later("ann", SECRET)
    perform_all_later([EventJob()])
    send, _, bulk_send = exporter.get_finished_spans()
    assert (send.name, send.kind) == ("send LoginJob", SpanKind.PRODUCER)
    assert send.parent.span_id == request.context.span_id
    assert dict(send.attributes) == {
        "messaging.system": "jobkit",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.destination.name": f"{adapter}_default",
        "messaging.message.id": login.job_id,
        "jobkit.job_class": "tests.sample.broker_jobs.LoginJob",
    }

    file = environment.directory / "spans"
    flags = ["--drain", f"--queues={adapter}_default"]
    assert (
        environment.start_worker(
            *flags, app="tests.sample.instrumented:create_tracing_app()", SPANS=file
        ).wait()
        == 0
    )
    spans = [json.loads(line) for line in file.read_text().splitlines()]
    plain, *attempt_spans = sorted(spans, key=lambda span: (span["name"], span["start_time"]))
    assert [span["attributes"]["jobkit.outcome"] for span in attempt_spans] == ["retry", "failed"]
    for span in attempt_spans:
        [link] = span["links"]
        assert int(link["context"]["span_id"], 16) == send.context.span_id
        assert span["attributes"]["messaging.operation.name"] == "process"
        assert span["parent_id"] is None
        assert span["attributes"]["messaging.message.id"] == login.job_id
        assert span["status"] == {"status_code": "ERROR", "description": "[FILTERED] is wrong"}
    assert plain["name"] == "process EventJob"
    assert int(plain["links"][0]["context"]["span_id"], 16) == bulk_send.context.span_id
    assert SECRET not in file.read_text()


def test_run_can_join_request_trace_and_have_child_spans(environment):
    class ChildSpanJob(EventJob):
        async def perform(self):
            tracer.start_span("query").end()

    environment.configure(JOBKIT_QUEUE_ADAPTER="inline")
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    Tracing(environment.app, tracer_provider=provider, same_trace=True)
    tracer = provider.get_tracer("web")
    with tracer.start_as_current_span("request"):
        ChildSpanJob.perform_later()

    spans = {span.name.split()[0]: span for span in exporter.get_finished_spans()}
    query, run, send, request = (spans[name] for name in ("query", "process", "send", "request"))
    assert query.parent.span_id == run.context.span_id
    assert run.parent.span_id == send.context.span_id
    assert send.parent.span_id == request.context.span_id


def test_workflow_and_its_children_share_one_trace(environment):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    Tracing(environment.app, tracer_provider=provider)
    workflow = OrderWorkflow.perform_later(1, "step fails")
    EventJob.perform_later()
    run_workflow(environment, workflow)

    spans = exporter.get_finished_spans()
    by_name = {span.name: span for span in spans}
    trace_id = by_name["send OrderWorkflow"].context.trace_id
    outside = {span.name for span in spans if span.context.trace_id != trace_id}
    assert outside == {"send EventJob", "process EventJob"}
    assert {"process PackingWorkflow", "process SquareJob", "step write_stage"} <= by_name.keys()
    errors = [span.name for span in spans if not span.status.is_ok]
    assert errors == ["step decline", "process OrderWorkflow"]
    assert (
        by_name["step decline"].parent.span_id == by_name["process OrderWorkflow"].context.span_id
    )


def test_workflow_metrics_count_each_step_and_end_once(environment):
    metrics = Metrics(environment.app)
    run_workflow(environment, OrderWorkflow.perform_later(1, "timeout"))
    ApprovalWorkflow.perform_later(2)
    ManualWorker(environment).perform_due()

    text, labels = metrics.response().data.decode(), {"job_class": OrderWorkflow._definition.name}
    assert sum_samples(text, "jobkit_workflow_duration_seconds_count", **labels) == 1
    assert sum_samples(text, "jobkit_workflow_step_duration_seconds_count", **labels) == 3
    assert sum_samples(text, "jobkit_runs_total", outcome="finished", **labels) == 1
    assert sum_samples(text, "jobkit_queue_jobs", state="suspended") == 1


def test_json_logs_are_one_object_a_line_with_the_jobs_fields(environment):
    failing = FailingJob.perform_later("two\nlines \x1b[31m", password=SECRET)
    output = environment.drain("--log-format=json")

    lines = [json.loads(line) for line in output.splitlines()]
    assert all({"time", "level", "logger", "pid", "message"} <= line.keys() for line in lines)
    assert lines[0]["message"].startswith("Environment:")
    [ended] = [line for line in lines if line.get("event") == "performed"]
    fields = {"level": "error", "job_id": failing.job_id, "job_class": "FailingJob"}
    fields |= {"queue": "default", "executions": 1, "outcome": "failed"}
    assert fields.items() <= ended.items()
    assert ended["error_class"] == "ValueError"
    assert ended["duration_ms"] >= 0
    assert SECRET not in output
