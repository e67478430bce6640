"""Names that are stored in databases and brokers, or shared between releases during a deploy.

Each is compared with a literal, so that renaming an identifier cannot change it unnoticed.
"""

import hashlib
import json
import logging
import pkgutil
import sys
from pathlib import Path
from typing import get_args

import msgspec
import psutil
import psycopg
import pytest
from opentelemetry.sdk.trace import TracerProvider
from redis import Redis as RedisClient
from rq.job import Job as RQJob
from rq.serializers import JSONSerializer
from sqlalchemy import inspect, make_url, text

from jobkit import Job, StoreError, errors, retry_on
from jobkit.adapters import Payload
from jobkit.adapters.outbox.messages import ENQUEUE
from jobkit.adapters.solid import OUTBOX_OPERATIONS
from jobkit.arguments import serializers
from jobkit.mailer import Mailer, email
from jobkit.opentelemetry import Tracing
from jobkit.payload import Outcome
from jobkit.store import schema
from jobkit.workflow_history import FINAL_REPLAY_CLASS, EntryKind, EntryState
from tests.formats import EVERY_TYPE, ControlledJob, SteppedJob
from tests.formats.version_2 import (
    ADDED_TYPES,
    APPROVED,
    ChunkedJob,
    DebouncedJob,
    FairJob,
    StoredWorkflow,
)
from tests.sample import Account, db, kit
from tests.sample.jobs.admin import ProgressBarrierJob
from tests.sample.jobs.basic import EchoJob, EventJob, FailingJob
from tests.sample.jobs.flow_control import DiscardOnConflictJob, LimitOneJob
from tests.support.admin import run_json_command, update_job_row
from tests.support.manual_worker import ManualWorker
from tests.support.servers import Redis
from tests.support.waiting import wait_until

ERROR_CLASS_NAMES = [
    "jobkit.errors.Abort",
    "jobkit.errors.ConfigurationError",
    "jobkit.errors.DeserializationError",
    "jobkit.errors.EnqueueError",
    "jobkit.errors.Interrupt",
    "jobkit.errors.InvalidStep",
    "jobkit.errors.JobExpired",
    "jobkit.errors.JobFailed",
    "jobkit.errors.JobKitError",
    "jobkit.errors.JobTimeout",
    "jobkit.errors.MissingDefinition",
    "jobkit.errors.RecordNotFound",
    "jobkit.errors.ReplayMismatch",
    "jobkit.errors.SchemaError",
    "jobkit.errors.SerializationError",
    "jobkit.errors.StoreError",
    "jobkit.errors.TransactionError",
    "jobkit.errors.UncommittedChanges",
    "jobkit.errors.UncommittedJobs",
    "jobkit.errors.UnknownJobClass",
    "jobkit.errors.UnsupportedFeature",
    "jobkit.errors.WorkerCrashed",
    "jobkit.errors.WorkflowError",
    "jobkit.mailer.errors.MailError",
    "jobkit.mailer.errors.TransientMailError",
    "jobkit.mailer.errors.UnknownMailer",
]


def read_rows(query):
    with db.engine.connect() as connection:
        return connection.execute(text(query)).all()


def read_json_column(job, column):
    [(value,)] = read_rows(f"SELECT {column} FROM jobkit_jobs WHERE job_id = '{job.job_id}'")
    return json.loads(value)


def split_names(names):
    return set(names.split())


class TestClassNames:
    def test_mail_delivery_job(self, environment):
        class GreetingMailer(Mailer):
            @email
            def greet(self): ...

        GreetingMailer.greet().deliver_later()

        [(job_class,)] = read_rows("SELECT job_class FROM jobkit_jobs")
        assert job_class == "jobkit.mailer.job.MailDeliveryJob"

    @pytest.mark.parametrize("name", ERROR_CLASS_NAMES)
    def test_error_class_is_defined_under_its_stored_name(self, name):
        error_class = pkgutil.resolve_name(name)

        assert f"{error_class.__module__}.{error_class.__qualname__}" == name


class TestAttemptKeys:
    def test_retry_rule_is_keyed_by_error_class(self, environment):
        @retry_on(errors.JobTimeout, wait=60)
        class TimingOutJob(Job):
            def perform(self):
                raise errors.JobTimeout

        job = TimingOutJob.perform_later()
        ManualWorker(environment).perform_due()

        assert read_json_column(job, "attempts") == {"jobkit.errors.JobTimeout": 1}
        assert read_rows("SELECT error_class FROM jobkit_jobs") == [("jobkit.errors.JobTimeout",)]

    def test_transient_error(self, environment):
        class TransientErrorJob(Job):
            transactional = True

            def perform(self):
                raise StoreError("unavailable")

        job, worker = TransientErrorJob.perform_later(), ManualWorker(environment)
        worker.perform(worker.claim()[0])

        assert read_json_column(job, "attempts") == {"jobkit.failures._Outage": 1}

    def test_unknown_class(self, environment):
        job, worker = EventJob.perform_later(), ManualWorker(environment)
        update_job_row(environment, job, job_class="removed.RemovedJob")
        worker.perform(worker.claim()[0])

        assert read_json_column(job, "attempts").keys() == {"class missing since"}


class TestJsonFormats:
    def test_payload_field_order(self):
        version_1_fields = [
            *("job_id", "job_class", "queue", "priority", "arguments", "enqueued_at"),
            *("scheduled_at", "flow", "batch_id", "stop", "executions", "attempts", "steps", "row"),
        ]
        # Each field holds its own name. Omitting newer fields checks that they have defaults.
        payload = Payload(**{name: name for name in version_1_fields})

        assert msgspec.json.decode(msgspec.json.encode(payload))[:14] == version_1_fields
        assert Payload.__struct_fields__[14:17] == ("expires_at", "share_key", "share_weight")

    def test_call(self, environment):
        job = FailingJob("message", password="value")
        job.metadata["tenant"] = "acme"

        assert read_json_column(job.enqueue(), "arguments") == {
            "args": ["message"],
            "names": ["message"],
            "kwargs": {"password": "value"},
            "metadata": {"tenant": "acme"},
        }

    def test_call_options_and_contexts(self, environment):
        environment.configure(TRUSTED_HOSTS=["example.com"])
        with environment.app.test_request_context(base_url="https://example.com"):
            job = ChunkedJob.set(timeout=5, immediately=True).perform_later(1)

        assert read_json_column(job, "arguments") == {
            "args": [1],
            "names": ["number"],
            "contexts": {"jobkit.base_url": "https://example.com/"},
            "timeout": 5,
            "chunk_key": "407e1d347e3ce24fb375629d861d38db",
        }

    def test_type_tags(self, environment):
        db.session.add(account := Account())
        job = EchoJob.perform_later([account, *EVERY_TYPE, *ADDED_TYPES])
        db.session.commit()
        objects = []
        json.loads(kit.find(job.job_id).arguments, object_hook=objects.append)

        assert {value["$type"] for value in objects if "$type" in value} == split_names(
            "bytes dataclass date datetime decimal dict enum float frozenset int path range record "
            "set str time timedelta tuple uuid zone "
            "IPv4Address attrs namedtuple posix_path pydantic pydantic_secret pydantic_url struct "
            "unset"
        )
        assert serializers.by_tag.keys() >= split_names(
            "offset windows_path IPv4Interface IPv4Network IPv6Address IPv6Interface IPv6Network"
        )

    def test_debounce_fields_and_key_hash(self, environment):
        flow = read_json_column(DebouncedJob.perform_later("key", "document"), "flow")

        assert flow["debounce"].pop("deadline") > 0
        key = "debounce:tests.formats.version_2.DebouncedJob:fb198a078fcae1656e607f8ec0b3b9c0"
        assert flow == {"debounce": {"key": key, "wait": 60, "max_wait": 600}}

    def test_flow_fields_and_key_hashes(self, environment):
        group, digest = "tests.formats.ControlledJob", "09125aa55a58d0622a3a34c9c0668ae6"
        unique_key = f"unique:{group}:7c9d84d9c13c1f1c47df338ebb47003c"
        discarding = DiscardOnConflictJob.perform_later("key")

        assert read_json_column(ControlledJob.perform_later("holder"), "flow") == {
            "unique": {"key": unique_key, "until": "started"},
            "limit": {"key": f"limit:{group}:{digest}", "to": 1},
            "rate": {"key": f"rate:{group}:{digest}", "to": 1, "per": 60},
        }
        assert read_json_column(discarding, "flow")["limit"]["discard"] is True

    def test_error_report(self, environment):
        FailingJob.perform_later()
        ManualWorker(environment).perform_due()

        [(stored,)] = read_rows("SELECT errors FROM jobkit_history")
        [report] = json.loads(stored)
        assert report.keys() >= split_names("error_class message traceback execution at")

    def test_step_state(self, environment):
        job, worker = SteppedJob.perform_later(), ManualWorker(environment)
        worker.perform(worker.claim()[0])

        expected = {"completed": ["first"], "current": "second", "cursor": 7}
        assert read_json_column(job, "steps") == expected

    def test_trace_context_metadata_key(self, environment):
        provider = TracerProvider()
        Tracing(environment.app, tracer_provider=provider)
        with provider.get_tracer("web").start_as_current_span("request"):
            job = EventJob.perform_later()
        del environment.app.extensions["jobkit.opentelemetry"]

        assert read_json_column(job, "arguments")["metadata"].keys() == {"trace_context"}


class TestTables:
    def test_table_and_index_names(self, environment):
        inspector = inspect(db.engine)
        table_names = inspector.get_table_names()
        index_names = [index["name"] for t in table_names for index in inspector.get_indexes(t)]

        assert set(table_names) == split_names(
            "account item jobkit_batch_entries jobkit_batches jobkit_history jobkit_holds "
            "jobkit_jobs jobkit_lost_workers jobkit_outbox jobkit_outbox_receipts jobkit_pauses "
            "jobkit_processes jobkit_results jobkit_schedules jobkit_version "
            "jobkit_workflow_entries jobkit_workflow_events jobkit_workflow_wakeups"
        )
        assert set(index_names) == split_names(
            "jobkit_batch_entries_batch jobkit_batches_finished jobkit_history_batch "
            "jobkit_history_ended jobkit_history_failures jobkit_history_record jobkit_holds_job "
            "jobkit_holds_key jobkit_holds_until jobkit_jobs_batch jobkit_jobs_blocked "
            "jobkit_jobs_due jobkit_jobs_error jobkit_jobs_expiry jobkit_jobs_fair "
            "jobkit_jobs_job_id jobkit_jobs_line jobkit_jobs_record jobkit_outbox_receipts_created "
            "jobkit_results_awaited jobkit_results_batch jobkit_schedules_next "
            "jobkit_workflow_entries_batch jobkit_workflow_events_line"
        )

    def test_state_names(self):
        assert {*schema.WAITING, *schema.ENDED} == split_names(
            "scheduled blocked suspended ready isolated fair finished failed discarded cancelled"
        )

    def test_paused_marker(self, environment):
        kit.pause("default")
        assert kit.find(LimitOneJob.perform_later("key").job_id).state == "blocked"

        assert read_rows("SELECT blocked_on FROM jobkit_jobs") == [("paused:default",)]

    def test_share_key_hash(self, environment):
        FairJob.perform_later("key", "tenant")

        rows = read_rows("SELECT state, share_key, share_weight FROM jobkit_jobs")
        assert rows == [("fair", "fcf07904c53a4319", 2)]

    def test_record_signatures(self, environment):
        db.session.add_all(accounts := [Account(id=7), Account(id=8)])
        for value in (None, accounts[0], accounts, accounts * 9):
            EchoJob.perform_later(value)
        db.session.commit()

        rows = read_rows("SELECT record_signature FROM jobkit_jobs ORDER BY id")
        assert [signature for (signature,) in rows] == [
            None,
            9631724012083201,
            -9213458769012205559,
            -1,
        ]

    def test_error_fingerprint(self, environment):
        FailingJob.perform_later("Order 7 has no 'address'")
        ManualWorker(environment).perform_due()

        assert read_rows("SELECT error_fingerprint FROM jobkit_history") == [(3902061307,)]

    def test_admission_columns(self, environment):
        _, blocked, _ = map(ControlledJob.perform_later, ["holder", "blocked", "blocked"])
        assert kit.find(blocked.job_id).state == "blocked"

        rows = read_rows("SELECT state, blocked_on, due_at, sealed FROM jobkit_jobs ORDER BY id")
        holds = read_rows("SELECT name, lingers, job_row, until FROM jobkit_holds")
        assert [(row.state, bool(row.blocked_on)) for row in rows] == [
            ("ready", False),
            ("blocked", True),
        ]
        assert read_rows("SELECT duplicate_of FROM jobkit_history") == [(blocked.job_id,)]
        assert [hold.lingers for hold in holds if hold.name.startswith("rate:")] == [60]

    def test_schedule_columns(self, environment):
        kit.schedule("nightly", EventJob(), "@daily", description="Reports")

        [row] = read_rows(
            "SELECT name, from_file, schedule, zone, catch_up, description, last_tick, "
            "next_tick, payload FROM jobkit_schedules"
        )
        assert row[:7] == ("nightly", False, "@daily", "UTC", "latest", "Reports", None)
        assert json.loads(row.payload)[1] == "tests.sample.jobs.basic.EventJob"

    def test_isolated_state(self, environment):
        EventJob.perform_later()
        worker = ManualWorker(environment)
        for _ in range(2):
            worker.record_outcome(worker.claim()[0], Outcome("crashed"))

        assert read_rows("SELECT state FROM jobkit_jobs") == [("isolated",)]

    def test_pending_admission_marker(self, make_environment):
        make_environment("postgresql")
        db.session.add(Account())
        LimitOneJob.perform_later("key")

        assert db.session.scalar(text("SELECT blocked_on FROM jobkit_jobs")) == "arriving"


class TestWorkflows:
    def test_entry_kinds_and_states(self):
        assert set(get_args(EntryKind.__value__)) == split_names(
            "step children sleep event compensation end"
        )
        assert set(get_args(EntryState.__value__)) == split_names(
            "new added waiting finished timed_out caught failed"
        )

    def test_final_replay_class(self):
        name = "jobkit.core.workflows.final_replay.FinalReplayJob"

        assert pkgutil.resolve_name(name)._definition.name == FINAL_REPLAY_CLASS == name

    def test_entries_and_wait_state(self, environment):
        db.session.add(account := Account())
        workflow = StoredWorkflow.perform_later("await_event", account)
        kit.send_event(workflow.job_id, APPROVED, 1)
        db.session.commit()
        ManualWorker(environment).perform_due()

        rows = read_rows(
            "SELECT kind, name, state, fingerprint, origin, data FROM jobkit_workflow_entries "
            "ORDER BY position"
        )
        module = "tests.formats.version_2"
        assert [row[:5] for row in rows] == [
            (
                "step",
                "reserve",
                "finished",
                "2990f9620cadc54a39483d98c97eea2f",
                f"{module}:reserve",
            ),
            ("event", "approved", "finished", None, "approved"),
            ("event", "unsent", "timed_out", None, None),
            ("step", "charge", "caught", "a6a1aee62dc3d44400f641a52d30863e", f"{module}:charge"),
            ("children", "FailingChildJob", "caught", "ec6e10e83bbc5845175e51fb47bf6c3d", None),
            ("event", "approved", "waiting", None, None),
        ]
        assert json.loads(rows[3].data).keys() == {"error_class", "message", "tree"}
        assert read_json_column(workflow, "steps") == {"position": 6, "event_names": ["approved"]}


class TestOutbox:
    def test_operation_names(self):
        assert {ENQUEUE, *OUTBOX_OPERATIONS} == split_names(
            "enqueue add_batch_members cancel_job insert_event save_schedule delete_schedules"
        )


class TestBrokers:
    @pytest.fixture
    def broker_url(self):
        with Redis(durable=False) as server:
            yield server.url

    @pytest.fixture
    def client(self, broker_url):
        with RedisClient.from_url(broker_url) as client:
            yield client

    def test_celery_task_queues_and_redis_keys(self, make_environment, broker_url, client):
        environment = make_environment(JOBKIT_QUEUE_ADAPTER="celery", JOBKIT_BROKER_URL=broker_url)
        FailingJob.perform_later()
        [queue_key] = client.keys("default*")
        options = environment.app_state.adapter.celery.conf.broker_transport_options

        assert json.loads(client.lindex(queue_key, 0))["headers"]["task"] == "jobkit.perform"
        assert client.smembers("jobkit:queues") == {b"default"}
        assert [options[f"unacked_{name}"] for name in ("key", "index_key", "mutex_key")] == [
            "jobkit:unacked",
            "jobkit:unacked_index",
            "jobkit:unacked_mutex",
        ]
        assert environment.app_state.adapter.outbox_name == "celery"
        environment.drain()
        assert client.llen("jobkit.failed") == 1

    def test_rq_function_and_failure_marker(self, make_environment, broker_url, client):
        environment = make_environment(JOBKIT_QUEUE_ADAPTER="rq", JOBKIT_BROKER_URL=broker_url)
        FailingJob.perform_later()
        [rq_job_id] = client.lrange("rq:queue:default", 0, -1)
        environment.drain()
        rq_job = RQJob.fetch(rq_job_id.decode(), client, serializer=JSONSerializer)

        assert environment.app_state.adapter.outbox_name == "rq"
        assert rq_job.func_name == "jobkit.adapters.rq.job.perform"
        assert ".JobFailed: " in rq_job.latest_result().exc_string
        assert client.smembers("jobkit:queues") == {b"default"}


class TestProcessInterfaces:
    def test_worker_records_files_and_socket(self, environment):
        directory = environment.directory
        (directory / "recurring.yml").write_text("yearly: {class: EventJob, schedule: every year}")
        ProgressBarrierJob.perform_later()
        environment.start_worker(f"--pid-file={directory / 'pid'}", TMPDIR=str(directory))
        worker_pid = environment.wait_for_event("start").pid
        [(activity,)] = wait_until(
            lambda: read_rows(
                "SELECT activity FROM jobkit_processes WHERE activity LIKE '%progress%'"
            )
        )
        supervisor, worker = read_rows(
            "SELECT id, details FROM jobkit_processes ORDER BY supervisor_id IS NOT NULL"
        )

        assert json.loads(activity)[0].keys() >= {"job_id", "job_class", "progress"}
        assert json.loads(supervisor.details)["schedules"] == ["yearly"]
        assert json.loads(worker.details).keys() >= {"queues", "threads"}
        assert json.loads((directory / "pid").read_text()).keys() >= {
            "pid",
            "started_at",
            "command",
        }
        assert (directory / f"jobkit-{supervisor.id}.lock").exists()
        if sys.platform == "linux":
            digest = hashlib.sha256(bytes(Path(db.engine.url.database).resolve())).hexdigest()[:32]
            connections = [
                connection
                for pid in (worker_pid, environment.workers[0].pid)
                for connection in psutil.Process(pid).net_connections("unix")
            ]
            assert f"@jobkit-{digest}-0" in {connection.laddr for connection in connections}

    def test_postgresql_notification_channel(self, make_environment):
        url = make_url(make_environment("postgresql").url).set(drivername="postgresql")
        with psycopg.connect(str(url), autocommit=True) as connection:
            connection.execute("LISTEN jobkit")
            EventJob.perform_later()

            [notification] = connection.notifies(timeout=30, stop_after=1)
        assert notification.channel == "jobkit"

    def test_logger_names(self, environment, caplog):
        class LoggingJob(Job):
            def perform(self):
                self.logger.info("message")

        caplog.set_level(logging.INFO, "jobkit")
        LoggingJob.perform_later()
        ManualWorker(environment).perform_due()

        assert {record.name for record in caplog.records} == {"jobkit", "jobkit.job"}

    def test_cli_json_keys(self, environment):
        job_id = FailingJob.perform_later().job_id
        ManualWorker(environment).perform_due()
        enqueued = run_json_command(environment, "enqueue", "EventJob")
        status = run_json_command(environment, "status")
        job = run_json_command(environment, "show", job_id)
        retried = run_json_command(environment, "retry", job_id)

        assert enqueued.keys() >= {"job_id", "queue_name"}
        assert status.keys() >= split_names("counts capped queues workers warnings")
        assert status["queues"][0].keys() >= split_names(
            "name ready running scheduled blocked oldest_wait paused workers"
        )
        assert job.keys() >= split_names(
            "job_id job_class queue_name priority state executions enqueued_at scheduled_at "
            "started_at finished_at batch_id duplicate_of cancel_requested arguments metadata "
            "result steps blocked_because progress errors"
        )
        assert retried.keys() >= {"retried", "jobs"}
        assert retried["jobs"][0].keys() >= {"job_id", "done", "message"}
