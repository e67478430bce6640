"""Rails' log lines, the signals behind them, and the secrets that stay out of both."""

import json
import logging
import re
import sys
from contextlib import ExitStack

import pytest
from sqlalchemy import make_url

from jobkit import (
    Abort,
    EnqueueError,
    Job,
    before_enqueue,
    before_perform,
    discard_on,
    perform_all_later,
    retry_on,
    signals,
)
from jobkit.utils.logging import install_default_handler, logger
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EchoJob, EventJob, FailingJob
from tests.support.manual_worker import ManualWorker, get_job_states
from tests.support.service import find_free_port

PLACEHOLDERS = {
    r"[0-9a-f]{8}-[0-9a-f-]{27}": "ID",
    r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00": "TIME",
    r"\d+\.\d\dms": "MS",
}


@pytest.fixture
def get_log_lines(environment, caplog):
    """Runs what is due, and returns the first line of each record, with its level."""
    caplog.set_level(logging.INFO, "jobkit")

    def get_log_lines():
        ManualWorker(environment).perform_due()
        text = "\n".join(f"{r.levelname} {r.message.splitlines()[0]}" for r in caplog.records)
        for pattern, name in PLACEHOLDERS.items():
            text = re.sub(pattern, name, text)
        return text.splitlines()

    return get_log_lines


def test_successful_job_log_lines(get_log_lines, caplog):
    job = EventJob.set(queue="low").perform_later("not shown")
    assert get_log_lines() == [
        "INFO Enqueued EventJob (Job ID: ID) to Solid(low)",
        "INFO Performing EventJob (Job ID: ID) from Solid(low) enqueued at TIME",
        "INFO Performed EventJob (Job ID: ID) from Solid(low) in MS",
    ]
    fields = {"event": "performed", "job_id": job.job_id, "job_class": "EventJob", "queue": "low"}
    assert vars(caplog.records[-1]).items() > (fields | {"outcome": "finished"}).items()


def test_delayed_and_bulk_enqueues(get_log_lines):
    later = EventJob.set(wait=60)
    later.perform_later()
    perform_all_later([EchoJob.set(wait=60).build(1), later.build(), later.build()])
    assert get_log_lines() == [
        "INFO Enqueued EventJob (Job ID: ID) to Solid(default) at TIME",
        "INFO Enqueued 3 jobs to Solid (2 EventJob, 1 EchoJob)",
    ]


def test_retry_and_exhausted_attempts_log_lines(get_log_lines, caplog):
    @retry_on(ValueError, wait=0, attempts=2)
    class SyncJob(FailingJob): ...

    SyncJob.perform_later()
    job = "SyncJob (Job ID: ID)"
    assert [line for line in get_log_lines() if "boom" in line] == [
        f"INFO Retrying {job} after 1 attempts in 0 seconds, due to a ValueError (boom).",
        f"ERROR Stopped retrying {job} due to a ValueError (boom), which reoccurred on 2 attempts.",
        f"ERROR Error performing {job} from Solid(default) in MS: ValueError (boom):",
    ]
    assert "raise ValueError(message)" in caplog.records[-1].message


def test_discard_log_line_escapes_control_characters(get_log_lines):
    @discard_on(ValueError)
    class SyncJob(FailingJob): ...

    SyncJob.perform_later("one\nERROR forged \x1b[0m")
    assert get_log_lines()[2] == (
        r"ERROR Discarded SyncJob (Job ID: ID) due to a ValueError (one\nERROR forged \x1b[0m)."
    )


def test_aborted_callback_log_lines(get_log_lines):
    class AbortingJob(EventJob):
        @before_enqueue(when=lambda job: job.args)
        @before_perform
        def halt(self):
            raise Abort

    AbortingJob.perform_later("halt")
    AbortingJob.perform_later()
    assert [line for line in get_log_lines() if "halted" in line] == [
        "INFO Failed enqueuing AbortingJob to Solid(default), "
        "a before_enqueue callback halted the enqueuing execution.",
        "ERROR Error performing AbortingJob (Job ID: ID): "
        "a before_perform callback halted the job execution",
    ]


def test_jobs_own_logger_tags_its_lines(get_log_lines, caplog):
    class LoggingJob(Job):
        def perform(self):
            self.logger.info("%d%% done", 50, extra={"order": 7})

    job = LoggingJob.perform_later()
    assert get_log_lines()[2] == "INFO [LoggingJob] [ID] 50% done"
    assert (caplog.records[2].job_id, caplog.records[2].order) == (job.job_id, 7)


class SignUpJob(Job):
    log_arguments = True

    def perform(self, account, form, *, api_token):
        raise ValueError(f"refused {form} with {api_token}")


def test_secret_arguments_reach_neither_the_log_nor_a_stored_error(get_log_lines, caplog):
    db.session.add(account := Account(id=7))
    form = {"users": [{"name": "Ann", "Password": "marker-1"}], 1: {"card": ("marker-2",)}}
    job = SignUpJob.perform_later(account, form, api_token="marker-3")
    db.session.commit()
    assert get_log_lines()[0].endswith(
        " with arguments: account=Account(7), form={'users': [{'name': 'Ann', "
        "'Password': [FILTERED]}], 1: {'card': [FILTERED]}}, api_token=[FILTERED]"
    )
    assert "refused" in caplog.text
    assert "marker" not in caplog.text + repr(kit.find(job.job_id))


def test_names_to_mask_can_be_changed(environment, get_log_lines):
    environment.configure(JOBKIT_FILTER_ARGUMENTS=["FORM"])
    SignUpJob.perform_later(1, 2, api_token=3)
    assert get_log_lines()[0].endswith("account=1, form=[FILTERED], api_token=3")


def test_stores_password_reaches_neither_an_error_nor_the_log(environment, caplog):
    url = make_url(
        f"postgresql+psycopg://user:marker@127.0.0.1:{find_free_port()}/queue?password=marker"
    )
    environment.configure(JOBKIT_DATABASE_URI=url, JOBKIT_RUN_WORKER=True)
    with pytest.raises(EnqueueError, match="is not available") as raised:
        EventJob.perform_later()
    environment.app.test_client().get("/")
    assert "is not available" in caplog.text
    assert "marker" not in caplog.text + str(raised.value)


class TestSignals:
    EVENTS = tuple(event for event in vars(signals).values() if isinstance(event, signals.Signal))

    def test_lifecycle_signals_are_emitted_in_order_with_app_as_sender(self, environment):
        @retry_on(ValueError, wait=0, attempts=2)
        class SyncJob(FailingJob): ...

        emitted = []
        with ExitStack() as stack:
            for event in self.EVENTS:
                listener = lambda _, name=event.name, **__: emitted.append(name)  # noqa: E731
                stack.enter_context(event.connected_to(listener, environment.app))
            SyncJob.perform_later()
            ManualWorker(environment).perform_due()
        assert emitted == [
            *("enqueuing", "enqueued"),
            *("perform_started", "retry_scheduled", "performed"),
            *("perform_started", "retry_stopped", "performed"),
        ]

    def test_listener_that_raises_is_logged_and_changes_nothing(self, environment, caplog):
        with ExitStack() as stack:
            for event in self.EVENTS:
                stack.enter_context(event.connected_to(lambda *_, **__: 1 / 0))
            job = EventJob.perform_later()
            ManualWorker(environment).perform_due()
        assert get_job_states(job) == ["finished"]
        assert "A listener of jobkit.signals.performed failed" in caplog.text


class TestOutput:
    @pytest.fixture
    def enqueue(self, make_environment, monkeypatch, capsys):
        """Return a function that enqueues with only `configure`'s logging, and returns stderr."""

        def enqueue(configure=lambda environment: None, **config):
            with monkeypatch.context() as patch:
                for target in (logging.root, logger):
                    patch.setattr(target, "handlers", [])
                    patch.setattr(target, "propagate", True)
                    patch.setattr(target, "level", target.level)
                logger.setLevel(logging.NOTSET)
                environment = make_environment(TESTING=True, **config)
                configure(environment)
                EventJob.perform_later()
            logger.setLevel(logger.level)  # Clears the cache of enabled levels.
            return capsys.readouterr().err

        return enqueue

    def test_debug_mode_logs_without_configuration(self, enqueue):
        assert "INFO Enqueued EventJob" in enqueue(DEBUG=True)

    def test_production_mode_logs_nothing_by_default(self, enqueue):
        assert enqueue() == ""

    def test_apps_own_level_is_respected(self, enqueue):
        assert enqueue(lambda environment: logging.basicConfig(level="WARNING"), DEBUG=True) == ""

    @pytest.mark.parametrize("name", ["", "jobkit"], ids=["root", "jobkit"])
    def test_handler_added_by_app_replaces_default_handler(self, enqueue, name):
        def configure(environment):
            assert environment.app_state.settings.debug
            logging.getLogger(name).addHandler(logging.StreamHandler(sys.stderr))

        (line,) = enqueue(configure, DEBUG=True).splitlines()
        assert line.startswith("Enqueued EventJob")

    def test_json_lines_include_structured_fields(self, enqueue):
        line = json.loads(enqueue(lambda environment: install_default_handler(style="json")))
        assert line.items() > {"level": "info", "event": "enqueued", "queue": "default"}.items()


def test_abort_in_perform_is_not_blamed_on_a_callback(caplog):
    class AbortingJob(Job):
        def perform(self):
            raise Abort

    with caplog.at_level("INFO", "jobkit"):
        AbortingJob.perform_now()
    [record] = caplog.records
    assert (record.levelname, record.message.endswith("the job raised Abort")) == ("INFO", True)
