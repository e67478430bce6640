"""Counts and percentiles for each job class."""

from datetime import UTC, datetime, timedelta

import pytest

from jobkit.admin.statistics import read_classes
from jobkit.dashboard import class_pages
from tests.sample import kit
from tests.sample.jobs.admin import SlowRetryJob
from tests.support.admin import (
    extract_text,
    find_links,
    get_page,
    insert_history_rows,
    mount_dashboard,
    run_command,
    run_due_jobs,
    run_json_command,
)


def insert_runs(environment, job_class, row_count, wait, run, state="finished", age=60):
    finished_at = round(environment.app_state.now()) - age
    times = {"started_at": finished_at - run, "scheduled_at": finished_at - run - wait}
    insert_history_rows(
        environment,
        row_count,
        state,
        job_class=job_class,
        enqueued_at=0,
        finished_at=finished_at,
        **times,
    )


def test_each_class_has_counts_and_percentiles(database_environment):
    insert_runs(database_environment, "a.Export", 18, wait=1, run=10)
    insert_runs(database_environment, "a.Export", 2, wait=5, run=90, state="failed")
    insert_runs(database_environment, "a.Export", 3, wait=999, run=999, age=7200)
    insert_runs(database_environment, "a.Export", 3, wait=999, run=999, state="cancelled")
    SlowRetryJob.perform_later()
    run_due_jobs(database_environment)

    export, retrying = run_json_command(database_environment, "stats")

    assert export == {
        **{"job_class": "a.Export", "finished": 18, "failed": 2, "retrying": 0},
        **{"wait_p50": 1, "wait_p95": 5, "run_p50": 10, "run_p95": 90},
    }
    assert (retrying["retrying"], retrying["finished"], retrying["run_p50"]) == (1, 0, None)
    assert vars(kit.get_statistics()[0]) == export
    assert kit.get_statistics(since=timedelta(hours=3))[0].finished == 21
    assert [row.retrying for row in kit.get_statistics(since=datetime.now(UTC))] == [1]
    assert "1 min 30 s" in run_command(database_environment, "stats", "--since", "2m")


def test_naive_datetime_is_rejected(environment):
    with pytest.raises(ValueError, match="time zone"):
        kit.get_statistics(since=datetime.now(UTC).replace(tzinfo=None))


def test_sampling_keeps_exact_counts_and_every_run_of_a_rare_class(database_environment):
    insert_runs(database_environment, "a.Common", 1800, wait=0, run=1)
    insert_runs(database_environment, "a.Common", 200, wait=0, run=8)
    insert_runs(database_environment, "a.Rare", 3, wait=0, run=600)

    (common, sample), (_, rare) = read_classes(database_environment.app_state, 0, sample_size=400)

    assert (common.finished, common.run_p50, common.run_p95) == (2000, 1, 8)
    assert (len(sample), len(rare)) == (pytest.approx(200, abs=10), 3)


def test_page_reads_only_the_newest_jobs_and_offers_the_rest(environment, monkeypatch):
    monkeypatch.setattr(class_pages, "MAX_JOB_COUNT", 5)
    insert_runs(environment, "a.Recent", 6, wait=2, run=3, age=300)
    insert_runs(environment, "a.Earlier", 1, wait=0, run=1, age=1800)
    client = mount_dashboard(environment)

    page = get_page(client, "classes")

    assert "covers only the last" in page
    assert "Earlier" not in page
    assert "Earlier" in get_page(client, *find_links(page, "whole=1"))
    assert "p50 3 s · p95 3 s" in extract_text(get_page(client, *find_links(page, "class?")))
