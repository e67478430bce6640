"""What the dashboard's pages show, and what its buttons do."""

import re

import pytest
from flask import Flask
from sqlalchemy import text

from jobkit import JobKit
from jobkit.adapters.stored import get_store
from jobkit.dashboard import actions, dashboard, job_pages
from jobkit.store import bulk_operations, schedules
from jobkit.store.queries import pagination, statistics
from tests.sample import Account, db, kit
from tests.sample.jobs.admin import AbortedEnqueueJob, LimitOneJob, TwiceFailingJob
from tests.sample.jobs.basic import EchoJob, EventJob, FailingJob
from tests.support.admin import (
    confirm_operation,
    extract_text,
    find_links,
    get_listed_job_ids,
    get_page,
    insert_history_rows,
    mount_dashboard,
    run_due_jobs,
    submit_form,
)
from tests.support.waiting import wait_until


@pytest.fixture
def client(environment):
    return mount_dashboard(environment)


def test_empty_pages_show_hints(client):
    hints = {
        "": "perform_later",
        "jobs": "JOBKIT_KEEP_FINISHED_FOR",
        "failures": "No failed jobs",
        "classes": "No job ended",
        "queues": "No queues yet",
        "workers": "jobkit work",
        "schedules": "config/recurring.yml",
        "batches": "kit.batch",
    }
    for page, hint in hints.items():
        assert hint in get_page(client, page)


def test_every_link_returns_200(database_environment):
    client = mount_dashboard(database_environment)
    kit.batch([FailingJob(), EchoJob(1), EventJob.set(wait=60).build()])
    run_due_jobs(database_environment)
    LimitOneJob.perform_later()
    LimitOneJob.perform_later()
    kit.schedule("nightly", EventJob(), "every day at 4am")

    pages, seen = [get_page(client)], set()
    while pages:
        new = {*find_links(pages.pop(), "/admin/")} - seen
        seen |= new
        pages += [get_page(client, url) for url in new]

    assert len(seen) > 50


def test_overview_charts_the_hour_and_the_day_and_warns(environment, client):
    insert_history_rows(environment, 3, "finished", finished_at=environment.app_state.now() - 600)
    insert_history_rows(environment, 4, "finished", finished_at=environment.app_state.now() - 7200)
    insert_history_rows(environment, 2, "failed")
    EventJob.set(queue="reports").perform_later()

    def get_chart_text(page):
        return wait_until(
            lambda: "still counting" not in (t := extract_text(get_page(client, page))) and t
        )

    hour, day = get_chart_text(""), get_chart_text("?period=day")

    assert "3 finished peak 3 a minute" in hour
    assert "2 failed peak 2 a minute" in hour
    assert "7 finished peak 4 a half hour" in day
    assert "No live worker serves the queue reports" in hour


def test_large_history_produces_capped_counts_and_reads_one_page(environment, client, monkeypatch):
    monkeypatch.setattr(statistics, "COUNT_CAP", 60)
    insert_history_rows(environment, 70, "finished")

    page = get_page(client, "jobs?state=finished")

    assert "Finished 60+" in extract_text(page)
    assert "Finished 60+" in extract_text(get_page(client))
    assert len(get_listed_job_ids(page)) == job_pages.PAGE_SIZE
    assert len(get_listed_job_ids(get_page(client, *find_links(page, "after=")))) == 20


def test_jobs_are_filtered_and_found_by_id(environment, client):
    [old] = insert_history_rows(
        environment, 1, queue="low", error_class="shop.Declined", finished_at=86400.0
    )
    new = FailingJob.perform_later().job_id
    run_due_jobs(environment)

    for query, expected in {
        "queue=&class=&error=&since=&until=": [new, old],
        "queue=low": [old],
        "class=FailingJob": [new],
        "error=Declined": [old],
        "since=2h": [new],
        "until=1971-01-01+12:00": [old],
        "queue=%00": [],
    }.items():
        assert get_listed_job_ids(get_page(client, f"jobs?state=failed&{query}")) == expected
    assert client.get(f"/admin/jobs/search?q=+{new.upper()}").location.endswith(f"/jobs/{new}")


@pytest.mark.parametrize(
    ("page", "status"),
    [
        ("jobs?state=done", 400),
        ("jobs?since=soon", 400),
        ("jobs?until=0000-00-00", 400),
        ("matching/retry?state=finished", 400),
        ("matching/discard", 400),
        ("jobs/%00", 404),
        ("search?q=", 200),
        ("search?q=%00%ED%A0%80&before=%00", 200),
        ("class?name=%00", 200),
        ("jobs?fingerprint=x", 400),
        ("assets/..", 404),
        ("queues?start=-1&notice=x&n=y", 200),
        ("batches?before=%00", 200),
    ],
)
def test_invalid_url_returns_html_page_with_expected_status(client, page, status):
    assert "<title>" in get_page(client, page, status)


def test_jobs_page_has_each_attempt(environment, client):
    job = TwiceFailingJob.perform_later(42)
    run_due_jobs(environment)

    page = extract_text(get_page(client, f"jobs/{job.job_id}"))

    assert "Arguments order 42" in page
    assert page.count("Traceback (most recent call last)") == 2
    assert page.index("LookupError: attempt 2") < page.index("LookupError: attempt 1")


def test_blocked_job_page_names_slot_holder(client):
    holder, blocked = LimitOneJob.perform_later(), LimitOneJob.perform_later()

    page = extract_text(get_page(client, f"jobs/{blocked.job_id}"))

    assert f"1 job at a time with this key. Held by {holder.job_id}" in page


def test_failure_group_retry_matches_exact_error_class(environment, client):
    group = insert_history_rows(environment, 3, error_class="ConnectionError")
    insert_history_rows(environment, 1, error_class="requests.ConnectionError")
    errorless = insert_history_rows(environment, 2, finished_at=1.0)
    page = get_page(client, "failures")
    [confirmation_url] = [
        url for url in find_links(page, "matching/retry") if "=ConnectionError" in url
    ]

    assert "Retry 3 failed jobs?" in get_page(client, confirmation_url)
    assert "Retried 3 jobs." in confirm_operation(client, confirmation_url)
    confirm_operation(client, find_links(page, "matching/discard")[-1])

    assert {job.job_id for job in kit.query(state="ready")} == {*group}
    assert {job.job_id for job in kit.query(state="discarded")} == {*errorless}


def test_old_groups_list_starts_at_its_own_jobs(environment, client, monkeypatch):
    monkeypatch.setattr(pagination, "MAX_SCAN_ROWS", 2)
    old = insert_history_rows(environment, 2, error_class="Old", finished_at=1.0)
    insert_history_rows(environment, 9, error_class="New")

    members = find_links(get_page(client, "failures"), "after=")[-1]

    assert {*get_listed_job_ids(get_page(client, members))} == {*old}


def test_operation_on_selected_jobs_redirects_back(environment, client):
    first, second, third = insert_history_rows(environment, 3)

    page = submit_form(client, "selected/discard", id=[first, second], back="jobs?state=failed")

    assert "Discarded 2 jobs." in page
    assert get_listed_job_ids(page) == [third]
    assert "Nothing was changed" in submit_form(client, "selected/retry", id=first)


def test_bulk_operation_over_time_limit_prompts_to_continue(environment, client, monkeypatch):
    monkeypatch.setattr(bulk_operations, "CHUNK_SIZE", 2)
    monkeypatch.setattr(actions, "TIME_LIMIT", -1)
    insert_history_rows(environment, 5)

    page = confirm_operation(client, "matching/retry?state=failed")

    assert "Changed 2 jobs so far" in page
    assert "Retry 3 failed jobs?" in page


def test_action_does_not_block_on_uncommitted_writes_of_app_hooks(environment, client):
    environment.app.before_request(lambda: db.session.add(Account(name="last seen")))
    job = EventJob.perform_later()

    client.post(f"/admin/jobs/selected/cancel?id={job.job_id}")

    db.session.rollback()
    assert kit.find(job.job_id).state == "cancelled"


def test_schedule_runs_now_and_keeps_its_next_tick(environment, client):
    kit.schedule("a/b c", EchoJob.set(queue="low").build(7), "0 4 29 2 *")
    kit.schedule("refused", AbortedEnqueueJob(), "0 4 29 2 *")
    before = schedules.find_schedules(get_store(environment.app_state))

    page = submit_form(client, "schedules/run?key=a/b+c")

    [job] = kit.query()
    assert job.job_id in page
    assert (job.state, job.queue_name) == ("ready", "low")
    after = schedules.find_schedules(get_store(environment.app_state))
    assert [schedule._replace(last_tick=None) for schedule in after] == before
    assert "aborted" in submit_form(client, "schedules/run?key=refused", 409)
    assert "No such schedule" in submit_form(client, "schedules/run?key=gone", 404)


def test_batches_show_their_progress(environment, client):
    kit.batch([FailingJob(), EventJob(), EventJob.set(wait=60).build()])
    kit.batch([EventJob()])
    run_due_jobs(environment)

    page = extract_text(get_page(client, "batches"))

    assert re.search(r"EventJob succeeded \S+ 1 of 1 0 0", page)
    assert re.search(r"EventJob open \S+ 2 of 3 1 1", page)


def test_store_error_is_shown_with_503(environment, client):
    get_page(client)
    db.session.execute(text("DROP TABLE jobkit_pauses"))
    db.session.commit()

    assert "no such table" in get_page(client, status=503)


def test_adapter_without_records_is_reported_with_503(tmp_path):
    app = Flask(__name__, instance_path=str(tmp_path))
    app.config["JOBKIT_QUEUE_ADAPTER"] = "inline"
    JobKit(app)
    app.register_blueprint(dashboard(authorize=lambda: True))

    assert "keeps no record of jobs" in get_page(app.test_client(), "/", 503)
