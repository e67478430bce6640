"""The query layer under `kit`, the commands and the dashboard, on every database."""

from dataclasses import replace

import pytest

from jobkit import perform_all_later
from jobkit.adapters.stored import get_store
from jobkit.store import bulk_operations
from jobkit.store.queries import (
    failure_groups,
    job_list,
    pagination,
    snapshots,
    statistics,
    throughput,
)
from jobkit.store.queries.filters import JobFilter
from jobkit.store.queries.records import STATES
from tests.sample import kit
from tests.sample.jobs.admin import LimitOneJob
from tests.sample.jobs.basic import EchoJob, EventJob, FailingJob
from tests.support.admin import insert_history_rows, run_due_jobs, update_job_row


@pytest.fixture(autouse=True)
def small_chunk_sizes(monkeypatch):
    """Lower the limits so that a few jobs exercise chunking and scan limits."""
    monkeypatch.setattr(job_list, "CHUNK_SIZE", 4)
    monkeypatch.setattr(bulk_operations, "CHUNK_SIZE", 4)
    monkeypatch.setattr(pagination, "MAX_SCAN_ROWS", 5)


def get_ids(jobs):
    return [job.job_id for job in jobs]


def enqueue_all(jobs):
    jobs = list(jobs)
    perform_all_later(jobs)
    return get_ids(jobs)


def read_all_pages(environment, job_filter, size=3):
    results = [pagination.read_page(get_store(environment.app_state), job_filter, None, size, None)]
    while cursor := results[-1].cursor:
        results.append(
            pagination.read_page(get_store(environment.app_state), job_filter, None, size, cursor)
        )
    return results


def get_paged_ids(environment, state, **filters):
    results = read_all_pages(environment, JobFilter(states=(state,), **filters))
    return [record.job_id for page in results for record in page.records]


def test_long_query_behaves_as_a_list_across_both_tables(database_environment):
    expected = enqueue_all(EventJob.set(wait=3600 * (n % 2)).build(n) for n in range(14))
    run_due_jobs(database_environment)
    results = kit.query()

    assert (len(results), bool(results)) == (14, True)
    assert get_ids(results) == expected
    assert get_ids(reversed(results)) == expected[::-1]
    assert get_ids(results[n] for n in (0, 5, 13, -1, -14)) == [
        expected[n] for n in (0, 5, 13, -1, -14)
    ]
    for part in (slice(3), slice(-3, None), slice(1, 12, 3), slice(13, 8, -2), slice(5, 0, -2)):
        assert get_ids(results[part]) == expected[part]
    assert results[20:] == []
    assert results == list(results)
    assert get_ids(kit.query(state="scheduled")) == expected[1::2]
    with pytest.raises(IndexError):
        results[14]


def test_jobs_can_be_modified_during_iteration(environment):
    expected = enqueue_all(FailingJob(str(n)) for n in range(11))
    run_due_jobs(environment)

    assert [job.job_id for job in kit.query(state="failed") if kit.retry(job.job_id)] == expected
    assert kit.query(state="failed") == []


def test_class_is_matched_by_itself_its_dotted_name_or_its_bare_name(database_environment):
    job = EventJob.perform_later()
    EchoJob.perform_later(1)

    for name in (EventJob, "tests.sample.jobs.basic.EventJob", "EventJob"):
        assert get_ids(kit.query(job_class=name)) == [job.job_id]
    for name in ("Job", "eventjob", "Event%", "E_entJob", "", "\0", "\ud800", "x" * 300):
        assert not kit.query(job_class=name)


def test_unknown_state_is_rejected(environment):
    with pytest.raises(ValueError, match="Use one of scheduled, blocked"):
        kit.query(state="done")


def test_counts_are_exact_and_an_isolated_job_is_ready(database_environment):
    insert_history_rows(database_environment, 3, "finished")
    isolated, plain = EventJob.perform_later(), EventJob.perform_later()
    update_job_row(database_environment, isolated, state="isolated")
    kit.cancel(EventJob.perform_later().job_id)
    expected = dict.fromkeys(STATES, 0) | {"finished": 3, "ready": 2, "cancelled": 1}

    assert kit.counts() == expected
    assert (
        statistics.collect_statistics(get_store(database_environment.app_state)).counts == expected
    )
    assert get_paged_ids(database_environment, "ready") == get_ids([isolated, plain])
    assert len(get_paged_ids(database_environment, "cancelled")) == 1


def test_pages_show_each_job_once_in_the_order_of_its_state(database_environment):
    older = insert_history_rows(database_environment, 7, finished_at=1000.5)
    newer = insert_history_rows(database_environment, 4, finished_at=2000.25)
    ready = enqueue_all(EventJob.set(queue=q, priority=p).build() for q in "ba" for p in (2, 1, 0))
    scheduled = enqueue_all(EventJob.set(wait=900 - 100 * n).build() for n in range(7))

    assert (
        get_paged_ids(database_environment, "failed") == sorted(newer)[::-1] + sorted(older)[::-1]
    )
    assert get_paged_ids(database_environment, "failed", until=1500) == sorted(older)[::-1]
    assert get_paged_ids(database_environment, "ready") == ready[::-1]
    assert get_paged_ids(database_environment, "ready", queue="b") == ready[2::-1]
    assert get_paged_ids(database_environment, "scheduled") == scheduled[::-1]


def test_sparse_match_is_found_across_scan_limited_pages(database_environment):
    rare = insert_history_rows(database_environment, 1, job_class="shop.Rare", finished_at=1.0)
    for second in range(2, 20):
        insert_history_rows(database_environment, 1, finished_at=float(second))
    waiting = enqueue_all([*(EventJob(n) for n in range(13)), EchoJob(1)])

    results = read_all_pages(
        database_environment, JobFilter(states=("failed",), job_classes=("Rare",))
    )

    assert [page.is_truncated for page in results] == [True, True, True, False]
    assert get_ids(results[-1].records) == rare
    assert get_paged_ids(database_environment, "ready", job_classes=("EchoJob",)) == waiting[-1:]


def test_invalid_cursor_returns_first_page(database_environment):
    expected = enqueue_all([EventJob()])
    cursors = ["", "x", "[9,[]]", "[-1,[]]", "[1,[1]]", '[1,["\\u0000"]]', '[1,["z",1,1,1]]']
    cursors += [f'[1,["z",{2**40}]]', f'[1,["z",1,{2**70}]]', "[1,[" + "[" * 9000]

    for cursor in cursors:
        page = pagination.read_page(
            get_store(database_environment.app_state), JobFilter(states=("ready",)), None, 3, cursor
        )
        assert get_ids(page.records) == expected


def apply_operation(operation, store, job_filter):
    job_filter = replace(job_filter, states=tuple({*job_filter.states} & {*operation.states}))
    return operation.apply(store, job_filter, snapshots.take_snapshot(store, job_filter))


def test_bulk_retry_terminates_when_retried_jobs_fail_again(database_environment):
    enqueue_all(FailingJob(str(n)) for n in range(10))
    run_due_jobs(database_environment)

    steps = []
    for step in apply_operation(
        bulk_operations.RETRY, get_store(database_environment.app_state), JobFilter()
    ):
        steps.append(step)
        run_due_jobs(database_environment)

    assert steps == [4, 4, 2]
    assert [len(job.errors) for job in kit.query(state="failed")] == [2] * 10


def test_bulk_operations_affect_only_matching_jobs_and_free_their_slots(database_environment):
    store, job_filter = get_store(database_environment.app_state), JobFilter(queue="target")
    enqueue_all(LimitOneJob.set(queue="target").build() for _ in range(6))
    enqueue_all(EventJob.set(queue="target", wait=60).build() for _ in range(5))
    unmatched = LimitOneJob.perform_later()
    insert_history_rows(database_environment, 9, queue="target")
    insert_history_rows(database_environment, 2)

    assert sum(apply_operation(bulk_operations.CANCEL, store, job_filter)) == 11
    assert sum(apply_operation(bulk_operations.DISCARD, store, job_filter)) == 9
    assert (
        sum(
            apply_operation(
                bulk_operations.CLEAR, store, replace(job_filter, states=("discarded",))
            )
        )
        == 9
    )
    run_due_jobs(database_environment)

    assert kit.find(unmatched.job_id).state == "finished"
    assert kit.counts() == dict.fromkeys(STATES, 0) | {"cancelled": 11, "failed": 2, "finished": 1}


def test_oldest_wait_is_measured_from_due_time(database_environment):
    now = database_environment.app_state.now()
    starved = EventJob.set(queue="busy", priority=9).perform_later()
    enqueue_all(EventJob.set(queue="busy").build() for _ in range(30))
    delayed = EventJob.set(queue="delayed").perform_later()
    update_job_row(database_environment, starved, enqueued_at=now - 500)
    update_job_row(database_environment, delayed, enqueued_at=now - 9000, scheduled_at=now - 60)
    kit.retry(
        *insert_history_rows(database_environment, 1, queue="retried", enqueued_at=now - 9000)
    )

    queues = statistics.collect_statistics(get_store(database_environment.app_state)).queues

    assert queues["busy"].waiting_since == now - 500
    assert queues["delayed"].waiting_since == now - 60
    assert queues["retried"].waiting_since >= now


def test_failures_are_grouped_by_class_and_error(database_environment):
    insert_history_rows(database_environment, 2, job_class="A", error_class="E", finished_at=10.0)
    [latest] = insert_history_rows(
        database_environment, 1, job_class="A", error_class="E", finished_at=40.0
    )
    insert_history_rows(database_environment, 1, job_class="A", error_class="F", finished_at=20.0)
    [errorless] = insert_history_rows(database_environment, 1, job_class="B", finished_at=30.0)
    insert_history_rows(database_environment, 1, "finished", job_class="A", error_class="E")
    store = get_store(database_environment.app_state)

    groups = failure_groups.find_failure_groups(store, 10, retrying=False)

    assert [group[:6] for group in groups] == [
        ("A", "E", None, 3, 10, 40),
        ("B", None, None, 1, 30, 30),
        ("A", "F", None, 1, 20, 20),
    ]
    assert [group.job_id for group in groups[:2]] == [latest, errorless]


def test_throughput_is_counted_incrementally_and_cached(database_environment, monkeypatch):
    store = get_store(database_environment.app_state)
    monkeypatch.setattr(store, "now", lambda: 60_045.0)
    monkeypatch.setattr(throughput, "_TIME_BUDGET", 0)
    insert_history_rows(database_environment, 2, "finished", finished_at=60_000.0)
    insert_history_rows(database_environment, 3, "finished", finished_at=59_700.0)
    insert_history_rows(database_environment, 1, "failed", finished_at=59_999.9)

    first, second = (throughput.count_recent_jobs(store, 60, 6) for _ in range(2))

    assert [bucket.finished for bucket in first] == [None, None, 0, 0, 0, 2]
    assert [bucket.finished for bucket in second] == [3, 0, 0, 0, 0, 2]
    assert [bucket.failed for bucket in second] == [0, 0, 0, 0, 1, 0]
