"""Rescheduling, and the rule that an action changes no more than it confirmed, and only once."""

from datetime import UTC, datetime, timedelta

import click
import pytest

from jobkit import perform_all_later
from jobkit.store.queries import snapshots
from tests.sample import db, kit
from tests.sample.jobs.admin import LimitOneJob, SlowRetryJob
from tests.sample.jobs.basic import EventJob, FailingJob
from tests.support.admin import (
    extract_text,
    get_page,
    mount_dashboard,
    read_form_fields,
    run_command,
    run_due_jobs,
    submit_form,
)


@pytest.fixture(params=["by id", "by bounds"])
def client(request, database_environment, monkeypatch):
    if request.param == "by bounds":
        monkeypatch.setattr(snapshots, "MAX_JOB_IDS", 1)
    return mount_dashboard(database_environment)


def get_ids(jobs):
    return [job.job_id for job in jobs]


def test_reschedule_moves_only_a_scheduled_job(database_environment):
    retry, limited = SlowRetryJob.perform_later(), LimitOneJob.set(wait=60).perform_later()
    run_due_jobs(database_environment)
    ready, tomorrow = EventJob.perform_later(), datetime.now(UTC) + timedelta(days=1)

    assert kit.reschedule(retry.job_id, wait_until=tomorrow)
    assert kit.find(retry.job_id).scheduled_at == tomorrow
    assert [kit.reschedule(job.job_id) for job in (retry, limited, ready)] == [True, True, False]
    assert not kit.reschedule("no such job")
    assert kit.find(retry.job_id).state == "ready"
    run_due_jobs(database_environment)
    assert (kit.find(retry.job_id).executions, kit.find(limited.job_id).state) == (2, "finished")


def test_reschedule_inside_a_sqlite_write_transaction_does_not_block(environment):
    job = EventJob.set(wait=60).perform_later()
    db.session.execute(db.text("UPDATE account SET balance = 0"))

    assert kit.reschedule(job.job_id)
    db.session.commit()

    run_due_jobs(environment)
    assert kit.find(job.job_id).state == "finished"


def test_reschedule_command_takes_ids_filters_and_times(environment):
    retry, later = SlowRetryJob.perform_later(), EventJob.set(wait=60).perform_later()
    run_due_jobs(environment)

    assert "Rescheduled 1 job." in run_command(environment, "reschedule", "--retrying", "-y")
    assert [kit.find(job.job_id).state for job in (retry, later)] == ["ready", "scheduled"]
    run_command(environment, "reschedule", later.job_id, "--wait-until", "2099-01-01")
    assert kit.find(later.job_id).scheduled_at.year == 2099
    run_command(environment, "reschedule", "--all", "--wait", "2h", "-y")
    assert kit.find(later.job_id).scheduled_at < datetime.now(UTC) + timedelta(hours=2)
    assert "its state is ready" in run_command(environment, "reschedule", retry.job_id, status=1)
    assert "too far" in run_command(environment, "reschedule", "--wait-until=9999-01-01", status=2)
    assert "past" in run_command(environment, "reschedule", "--all", "--wait-until=2h", status=2)


def test_confirmed_cancel_spares_jobs_that_arrive_or_fall_due(client, database_environment):
    delayed = EventJob.set(wait=60).perform_later()
    perform_all_later(confirmed := [EventJob() for _ in range(5)])
    page = get_page(client, "matching/cancel?state=ready")
    perform_all_later(EventJob.set(priority=-1).build() for _ in range(40))
    kit.reschedule(delayed.job_id)

    for notice in ("Cancelled 5 jobs.", "Nothing was changed"):
        assert notice in submit_form(
            client, "matching/cancel?state=ready", **read_form_fields(page)
        )

    assert "Cancel 5 ready jobs?" in page
    assert get_ids(kit.query(state="cancelled")) == get_ids(confirmed)


@pytest.mark.parametrize(
    ("job_class", "path"),
    [
        (FailingJob, "matching/retry?state=failed"),
        (SlowRetryJob, "matching/reschedule?state=scheduled"),
    ],
)
def test_second_bulk_click_does_not_run_jobs_again(client, database_environment, job_class, path):
    perform_all_later(job_class() for _ in range(3))
    run_due_jobs(database_environment)
    fields = read_form_fields(get_page(client, path))

    for _ in range(2):
        submit_form(client, path, **fields)
        run_due_jobs(database_environment)

    assert [len(job.errors) for job in kit.query()] == [2] * 3


@pytest.mark.parametrize(
    ("job_class", "verb"), [(FailingJob, "retry"), (SlowRetryJob, "reschedule")]
)
def test_second_click_on_a_job_does_not_run_it_again(environment, job_class, verb):
    client, job = mount_dashboard(environment), job_class.perform_later()
    run_due_jobs(environment)
    fields = read_form_fields(get_page(client, f"jobs/{job.job_id}"))

    for _ in range(2):
        submit_form(client, f"selected/{verb}", id=job.job_id, **fields)
        run_due_jobs(environment)

    page = extract_text(get_page(client, f"jobs/{job.job_id}"))
    assert [page.count(text) for text in ("Attempt 1", "Attempt 2", "Attempt 3")] == [1, 1, 0]
    assert "Runs 2" in page


def test_second_click_on_a_schedule_enqueues_nothing(database_environment):
    client = mount_dashboard(database_environment)
    kit.schedule("nightly", EventJob(), "0 4 29 2 *")

    for expected_count in (1, 2):
        fields = read_form_fields(get_page(client, "schedules"))
        pages = [submit_form(client, "schedules/run?key=nightly", **fields) for _ in range(2)]

        assert len(kit.query()) == expected_count
        assert "Nothing was enqueued" in pages[1]
        assert "never" not in pages[1]


@pytest.mark.parametrize("snapshot", ["", "[", "[-1,0,0,0,null]", '[1,0,0,0,["\\u0000"]]'])
def test_bulk_action_without_a_valid_confirmation_asks_for_one(environment, snapshot):
    job, client = EventJob.perform_later(), mount_dashboard(environment)

    page = submit_form(client, "matching/cancel?state=ready", snapshot=snapshot)

    assert "Cancel 1 ready job?" in page
    assert kit.find(job.job_id).state == "ready"


def test_command_spares_jobs_that_arrive_during_its_prompt(environment, monkeypatch):
    perform_all_later(confirmed := [EventJob() for _ in range(5)])
    monkeypatch.setattr(
        click, "confirm", lambda *_, **__: perform_all_later(EventJob() for _ in range(40))
    )

    assert "Cancelled 5 jobs." in run_command(environment, "cancel", "--all")
    assert get_ids(kit.query(state="cancelled")) == get_ids(confirmed)
