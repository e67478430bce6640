"""`status`, `list`, `show`, `enqueue`, `retry`, `discard`, `cancel`, `clear`, `pause`, `resume`."""

import re
import subprocess
import sys
from importlib.metadata import version

import click
import pytest

from jobkit.adapters.stored import get_store
from jobkit.admin.formatting import format_duration
from jobkit.cli import main
from jobkit.commands import filters
from jobkit.store import processes
from jobkit.store.queries import statistics
from jobkit.store.queries.records import STATES
from tests.sample import kit
from tests.sample.jobs.admin import HourlyJob, LimitOneJob, TwiceFailingJob
from tests.sample.jobs.basic import EchoJob, EventJob, FailingJob
from tests.support.admin import insert_history_rows, run_command, run_due_jobs, run_json_command
from tests.support.environment import ROOT


def list_job_ids(environment, *cli_args):
    return [job["job_id"] for job in run_json_command(environment, "list", *cli_args)]


def test_help_loads_neither_sqlalchemy_nor_flask():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jobkit", "--help"],
        capture_output=True,
        text=True,
        cwd=ROOT,
        check=True,
    )

    assert "dashboard" in result.stdout
    assert not re.search(r"\| +(sqlalchemy|flask)$", result.stderr, re.MULTILINE)


def test_version_is_the_installed_one(environment):
    assert run_command(environment, "--version").split()[-1] == version("jobkit")


def test_env_file_is_loaded_before_app_creation(environment):
    (file := environment.directory / "settings.env").write_text("JOBKIT_ENV=staging\n")

    assert "Environment: staging" in environment.run_cli("--env-file", file, "check")


def test_filter_options_cover_every_state():
    assert (*filters.WAITING, "running", "suspended", *filters.ENDED) == STATES


def test_reference_has_every_command_and_option():
    reference = (ROOT / "docs" / "cli.md").read_text()

    def iter_documented_names(group, path=""):
        for name, command in group.commands.items():
            if isinstance(command, click.Group):
                yield from iter_documented_names(command, f"{name} ")
            else:
                yield f"`{path}{name}"
            options = (p for p in command.params if isinstance(p, click.Option) and not p.hidden)
            yield from (option.opts[-1] for option in options)

    assert [name for name in iter_documented_names(main) if name not in reference] == []


def test_status_warns_of_a_queue_that_no_live_worker_serves(environment):
    for queue in ("mail_slow", "reports", "reports", "held"):
        EventJob.set(queue=queue).perform_later()
    kit.pause("held")
    processes.register_process(
        get_store(environment.app_state), 2, 1, processes.ProcessDetails(("mail*",), 3)
    )
    processes.register_process(
        get_store(environment.app_state), 3, 1, processes.ProcessDetails(("reports",), 3)
    )
    processes.record_heartbeats(get_store(environment.app_state), {3: 1000.0})

    status, text = run_json_command(environment, "status"), run_command(environment, "status")

    assert status["counts"] == dict.fromkeys(STATES, 0) | {"ready": 4}
    assert [(q["name"], q["ready"], q["workers"], q["paused"]) for q in status["queues"]] == [
        ("held", 1, 0, True),
        ("mail_slow", 1, 1, False),
        ("reports", 2, 0, False),
    ]
    assert [worker["alive"] for worker in status["workers"]] == [True, False]
    assert "No live worker serves the queue reports, with 2 jobs waiting" in text
    assert "No heartbeat from" in text
    assert re.search(r"^held +1 .* paused$", text, re.MULTILINE)


def test_status_reports_capped_counts(environment, monkeypatch):
    monkeypatch.setattr(statistics, "COUNT_CAP", 3)
    insert_history_rows(environment, 5, "finished")
    insert_history_rows(environment, 3, "failed")

    status = run_json_command(environment, "status")

    assert (status["counts"]["finished"], status["capped"]) == (3, ["finished"])
    assert re.search(r"finished +3 +or more\nfailed +3\n", run_command(environment, "status"))
    assert run_json_command(environment, "status", "--exact")["counts"]["finished"] == 5


def test_list_filters_and_shows_the_newest_first(environment):
    [old] = insert_history_rows(environment, 1, finished_at=86400.0, error_class="shop.Declined")
    failed = FailingJob.perform_later().job_id
    run_due_jobs(environment)
    batch = kit.batch([member := EchoJob.set(queue="low").build("hello")])

    assert list_job_ids(environment) == [member.job_id, failed, old]
    assert list_job_ids(environment, "--limit", "1") == [member.job_id]
    assert list_job_ids(environment, "--state", "failed", "--since", "1h") == [failed]
    assert list_job_ids(environment, "--until", "1970-01-02T00:00") == [old]
    assert list_job_ids(environment, "--error", "Declined") == [old]
    assert list_job_ids(environment, "--class", "FailingJob") == [failed]
    assert list_job_ids(environment, "--queue", "low", "--batch", batch.batch_id) == [member.job_id]
    assert "EchoJob(value='hello')" in run_command(environment, "list")
    assert "For more, raise --limit" in run_command(environment, "list", "--limit", "2")
    assert run_command(environment, "list", "--queue", "absent") == "No jobs match.\n"
    assert "'soon' is not a time" in run_command(environment, "list", "--since", "soon", status=2)


def test_show_has_the_class_the_arguments_and_the_error_of_each_attempt(environment):
    job = TwiceFailingJob.perform_later(42)
    run_due_jobs(environment)

    text, data = (
        run_command(environment, "show", job.job_id),
        run_json_command(environment, "show", job.job_id),
    )

    assert "tests.sample.jobs.admin.TwiceFailingJob" in text
    assert "order = 42" in text
    for attempt in (1, 2):
        assert f"Attempt {attempt}: LookupError" in text
        assert f"LookupError: attempt {attempt} at 42" in text
    assert text.count("in perform") == 2
    assert (data["state"], data["arguments"]) == ("failed", {"order": 42})
    assert [error["execution"] for error in data["errors"]] == [1, 2]
    assert "There is no job 'nope'" in run_command(environment, "show", "nope", status=1)


@pytest.mark.parametrize(
    ("job_class", "reason"),
    [
        (LimitOneJob, "LimitOneJob is full: 1 job at a time"),
        (HourlyJob, "HourlyJob is reached: 1 start in 1 h"),
    ],
)
def test_show_reports_why_a_job_is_blocked(environment, job_class, reason):
    job_class.perform_later()

    assert reason in run_command(environment, "show", job_class.perform_later().job_id)


def test_enqueue_takes_json_arguments_and_options(environment):
    cli_args = ["TwiceFailingJob", "-5", 'options={"a": [1, "x=y"]}', "--queue", "low"]

    job_id = run_json_command(environment, "enqueue", *cli_args, "--priority", "3", "--wait", "2h")[
        "job_id"
    ]

    job = run_json_command(environment, "show", job_id)
    assert job["arguments"] == {"order": -5, "options": {"a": [1, "x=y"]}}
    assert (job["state"], job["queue_name"], job["priority"]) == ("scheduled", "low", 3)


@pytest.mark.parametrize(
    ("cli_args", "status", "message"),
    [
        (["EchoJb", "1"], 1, "Did you mean EchoJob?"),
        (["os.system", '"true"'], 1, "There is no job class os.system"),
        (["EchoJob"], 1, "value"),
        (["EchoJob", "hello"], 2, "Argument 1 is neither JSON nor an option"),
        (["EchoJob", "1", "--wait", "later"], 1, "is not a duration"),
        (["EchoJob", "1", "--queue", ""], 1, "must have 1 to 100 characters"),
        (["AbortedEnqueueJob"], 1, "aborted the enqueue"),
    ],
)
def test_enqueue_reports_usage_errors(environment, cli_args, status, message):
    assert message in run_command(environment, "enqueue", *cli_args, status=status)
    assert not kit.query()


def test_enqueue_rejects_an_adapter_that_would_lose_the_job(environment):
    environment.configure(JOBKIT_QUEUE_ADAPTER="test")

    assert "would be lost" in run_command(environment, "enqueue", "EchoJob", "1", status=1)


def test_operations_apply_per_id_and_unknown_id_fails_the_command(environment):
    first, second = insert_history_rows(environment, 2)

    text = run_command(environment, "retry", first, "nope", status=1)

    assert f"{first}: Retried." in text
    assert "nope: There is no such job" in text
    assert "Not cancelled: its state is failed" in run_command(
        environment, "cancel", second, status=1
    )
    assert run_json_command(environment, "discard", second)["discarded"] == 1
    assert run_json_command(environment, "cancel", first)["cancelled"] == 1
    assert [kit.find(job).state for job in (first, second)] == ["cancelled", "discarded"]


def test_bulk_operation_requires_confirmation(environment):
    insert_history_rows(environment, 3)

    assert "Retry 3 jobs (failed)?" in run_command(
        environment, "retry", "--all", input="n\n", status=1
    )
    run_command(environment, "retry", "--all", status=1)
    assert kit.counts()["failed"] == 3
    assert "Retried 3 jobs." in run_command(environment, "retry", "--all", input="y\n")
    assert (
        run_command(environment, "cancel", "--queue", "default", "--yes") == "Cancelled 3 jobs.\n"
    )


@pytest.mark.parametrize("cli_args", [[], ["an-id", "--all"], ["an-id", "--queue", "default"]])
def test_operation_requires_exactly_one_job_selector(environment, cli_args):
    assert "Give one of these" in run_command(environment, "discard", *cli_args, "--yes", status=2)


def test_empty_filter_matches_nothing_rather_than_everything(environment):
    insert_history_rows(environment, 1, error_class="ValueError")

    for option in ("--queue", "--class", "--error", "--batch"):
        assert run_json_command(environment, "discard", option, "", "--yes") == {"discarded": 0}


def test_discard_and_clear_affect_other_states_only_with_state_option(environment):
    insert_history_rows(environment, 2)
    insert_history_rows(environment, 3, "finished")
    EventJob.perform_later()

    assert run_json_command(environment, "clear", "--yes") == {"cleared": 3}
    assert run_json_command(environment, "discard", "--all", "--yes") == {"discarded": 2}
    assert run_json_command(environment, "discard", "--state", "ready", "--yes") == {"discarded": 1}
    insert_history_rows(environment, 1)
    assert run_json_command(environment, "clear", "--state", "failed", "--yes") == {"cleared": 1}
    assert kit.counts() == dict.fromkeys(STATES, 0) | {"discarded": 3}


def test_paused_queue_runs_only_after_resume(environment):
    job = EventJob.perform_later()

    run_command(environment, "pause", "default")
    run_due_jobs(environment)
    assert kit.find(job.job_id).state == "ready"
    run_command(environment, "resume", "default")
    run_due_jobs(environment)
    assert kit.find(job.job_id).state == "finished"
    assert "must have 1 to 100 characters" in run_command(environment, "pause", "", status=2)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-1, "0 ms"), (0.04, "40 ms"), (1, "1 s"), (61, "1 min 1 s"), (3630, "1 h"), (754, "12 min")],
)
def test_format_duration(seconds, text):
    assert format_duration(seconds) == text
