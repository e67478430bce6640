"""Pages state what happened, show what is wrong, and link to what they name."""

import re
from datetime import UTC, datetime

import pytest

from jobkit import perform_all_later
from jobkit.admin.formatting import parse_time
from jobkit.store.queries import pagination
from tests.sample import kit
from tests.sample.jobs.admin import RecoverableJob, SlowRetryJob
from tests.sample.jobs.basic import EventJob, FailingJob
from tests.support.admin import (
    confirm_operation,
    extract_text,
    find_links,
    get_listed_job_ids,
    get_page,
    insert_history_rows,
    mount_dashboard,
    run_command,
    run_due_jobs,
    run_json_command,
    update_job_row,
)


@pytest.fixture
def client(environment):
    return mount_dashboard(environment)


def get_text(client, page):
    return extract_text(get_page(client, page))


def test_failed_batch_with_retried_members_is_not_shown_as_succeeded(environment, client):
    kit.batch([RecoverableJob(), RecoverableJob(), EventJob()])
    run_due_jobs(environment)
    run_command(environment, "retry", "--all", "--yes")

    assert re.search(r"RecoverableJob retrying \S+ 1 of 3", get_text(client, "batches"))


def test_batch_links_and_id_find_members_behind_a_long_history(database_environment, monkeypatch):
    monkeypatch.setattr(pagination, "MAX_SCAN_ROWS", 2)
    client, members = mount_dashboard(database_environment), [EventJob(), EventJob(), FailingJob()]
    batch = kit.batch(members)
    run_due_jobs(database_environment)
    insert_history_rows(database_environment, 9, finished_at=database_environment.app_state.now())
    batch_url, failed_url = find_links(get_page(client, "batches"), batch.batch_id)

    assert batch_url.endswith(f"search?q={batch.batch_id}")
    assert get_listed_job_ids(get_page(client, batch_url)) == [j.job_id for j in members[::-1]]
    assert get_listed_job_ids(get_page(client, failed_url)) == [members[2].job_id]


def test_interrupted_run_is_counted(environment, client):
    [job_id] = insert_history_rows(environment, 1, "cancelled", started_at=1.0, executions=0)

    assert "Runs 1" in get_text(client, f"jobs/{job_id}")


def test_job_of_a_dead_worker_is_not_said_to_be_stopping(environment, client):
    job = EventJob.perform_later()
    update_job_row(environment, job, state="running", worker_id=1, stop="cancel")

    for text in (
        get_text(client, f"jobs/{job.job_id}"),
        run_command(environment, "show", job.job_id),
    ):
        assert "Its worker is not responding" in text
        assert "is stopping it" not in text


def test_ready_job_says_that_its_queue_is_paused(environment, client):
    job = EventJob.perform_later()
    kit.pause("default")

    assert "Its queue, default, is paused" in get_text(client, f"jobs/{job.job_id}")
    assert "Its queue, default, is paused" in run_command(environment, "show", job.job_id)


def test_retrying_jobs_are_shown_and_their_link_lists_them(database_environment):
    client = mount_dashboard(database_environment)
    perform_all_later(SlowRetryJob(number) for number in range(3))
    EventJob.set(wait=60).perform_later()
    run_due_jobs(database_environment)

    overview = get_page(client)

    assert "Retrying 3" in extract_text(overview)
    assert "SlowRetryJob 3 retrying ConnectionError" in extract_text(overview)
    assert len(get_listed_job_ids(get_page(client, *find_links(overview, "retrying=1")))) == 3
    assert run_json_command(database_environment, "status")["retrying"] == 3
    assert "retry after an error: 3 jobs" in run_command(database_environment, "status")


def test_failures_are_grouped_by_message_without_its_variable_parts(database_environment):
    messages = ["Disk full on /dev/sda1", "Disk full on /mnt/data"]
    messages += ["Invalid address ann@a.test", "Invalid address bo@b.test", "Invalid address 'x y'"]
    perform_all_later(jobs := [FailingJob(message) for message in messages])
    run_due_jobs(database_environment)
    client = mount_dashboard(database_environment)

    _, address_url, disk_url = find_links(get_page(client, "failures"), "matching/retry")

    assert "Retry 3 failed jobs?" in get_page(client, address_url)
    confirm_operation(client, disk_url)
    assert [job.job_id for job in kit.query(state="ready")] == [job.job_id for job in jobs[:2]]


def test_tabs_keep_their_counts_under_a_filter(environment, client, monkeypatch):
    monkeypatch.setattr(pagination, "MAX_COUNTED_ROWS", 5)
    insert_history_rows(environment, 2, queue="low")
    insert_history_rows(environment, 1)
    insert_history_rows(environment, 9, "finished", queue="low")

    assert re.search(r"Finished \d\+ Failed 2 Discarded 0", get_text(client, "jobs?queue=low"))


def test_since_and_until_today_match_a_job_of_today(environment, client):
    [job_id] = insert_history_rows(environment, 1, finished_at=86400 + 7 * 3600.0)

    page = get_page(client, "jobs?state=failed&since=1970-01-02&until=1970-01-02")

    assert get_listed_job_ids(page) == [job_id]
    get_page(client, "jobs?since=06:00")


@pytest.mark.parametrize(
    ("text", "expected"),
    [("06:00", "08T06:00"), ("6:30", "08T06:30"), ("today", "08T00:00"), ("yesterday", "07T00:00")],
)
def test_time_without_a_date_is_relative_to_today(text, expected):
    now = datetime(2027, 1, 8, 12, tzinfo=UTC).timestamp()

    parsed = datetime.fromtimestamp(parse_time(text, now, UTC), UTC)

    assert parsed.isoformat().startswith(f"2027-01-{expected}")
