"""The claim loop, on a real store. The test takes the place of the job threads."""

import pytest

from jobkit import StoreError, perform_all_later
from jobkit.config.queue_file import WorkerConfig
from jobkit.payload import FINISHED, Outcome
from jobkit.runtime.worker import poller as poller_module
from jobkit.runtime.worker import queue_selector
from jobkit.runtime.worker.poller import (
    MAX_PREFETCH_BYTES,
    MAX_PREFETCH_COUNT,
    STALE_CLAIM_TIMEOUT,
    Poller,
)
from jobkit.runtime.worker.shared_state import SharedWorkerState
from jobkit.runtime.worker.thread_pool import ThreadPool
from jobkit.runtime.worker.waker import Waker
from jobkit.store import claims, processes
from tests.sample import kit
from tests.sample.jobs.basic import EventJob
from tests.sample.jobs.flow_control import UniqueUntilFinishedJob


class ThreadlessPool(ThreadPool):
    def grow_to(self, demand):
        pass


class PollerDriver:
    """A `Poller` whose clock moves only when the test moves it."""

    def __init__(self, context, **config):
        self.now, self.waker = 1000.0, Waker()
        config = WorkerConfig(polling_interval=0.001, **config)
        self.shared_state = SharedWorkerState(config.threads)
        worker_id = processes.generate_process_id()
        self.pool = ThreadlessPool(context, worker_id, config, self.shared_state, self.waker.wake)
        self.poller = Poller(self.pool, 1, "ready", self.shared_state, self.waker)

    def tick(self):
        self.waker.wake()  # So that the pass does not wait for work.
        self.poller.notify_new_jobs()
        return self.poller.tick()

    def start_jobs(self, count=None):
        count = self.pool.backlog.qsize() if count is None else count
        return [self.pool.backlog.get_nowait() for _ in range(count)]

    def finish_jobs(self, payloads, *, are_short=True):
        self.pool.finished.extend(payloads)
        self.pool.short_job_count += len(payloads) * are_short

    def run_round(self, *, are_short=True):
        """Claim once, finish every claimed job, and return them."""
        self.tick()
        payloads = self.start_jobs()
        self.finish_jobs(payloads, are_short=are_short)
        return payloads


@pytest.fixture
def create_driver(environment, monkeypatch):
    drivers = []

    def create(job_count, **config):
        perform_all_later(map(EventJob, range(job_count)))
        driver = PollerDriver(environment.app_state.adapter.runtime_context, **config)
        monkeypatch.setattr(poller_module, "monotonic", lambda: driver.now)
        drivers.append(driver)
        return driver

    yield create
    for driver in drivers:
        driver.poller.close()
        driver.waker.close()


def get_counts():
    return {state: count for state, count in kit.counts().items() if count}


def test_long_jobs_are_claimed_only_for_idle_threads(create_driver):
    driver = create_driver(20, threads=3)
    assert [len(driver.run_round(are_short=False)) for _ in range(3)] == [3, 3, 3]
    driver.tick()
    driver.finish_jobs(driver.start_jobs()[:1], are_short=False)
    driver.tick()
    assert get_counts() == {"finished": 10, "running": 3, "ready": 7}


def test_prefetch_grows_with_short_jobs_up_to_the_maximum(create_driver):
    driver = create_driver(4 * MAX_PREFETCH_COUNT, threads=1)
    claim_sizes = [len(driver.run_round()) for _ in range(13)]
    assert claim_sizes[:4] == [1, 2, 4, 8]
    assert claim_sizes[-2:] == [1 + MAX_PREFETCH_COUNT] * 2


def test_prefetch_decays_once_short_jobs_stop_finishing(create_driver):
    driver = create_driver(200, threads=1)
    assert [len(driver.run_round()) for _ in range(6)][-1] == 32
    driver.now += 1
    assert len(driver.run_round()) == 1


def test_prefetched_arguments_fit_the_budget_when_large_jobs_follow_small_ones(create_driver):
    driver = create_driver(127, threads=1)
    perform_all_later(EventJob("x" * 900_000) for _ in range(40))
    assert [len(driver.run_round()) for _ in range(7)][-1] == 64
    for _ in range(10):
        driver.tick()
    assert 0 < sum(len(payload.arguments) for payload in driver.start_jobs()) <= MAX_PREFETCH_BYTES


def test_claims_behind_a_slow_job_are_released(create_driver):
    driver = create_driver(15, threads=1)
    for _ in range(3):
        driver.run_round()
    driver.tick()
    driver.start_jobs(1)
    driver.now += STALE_CLAIM_TIMEOUT / 2
    driver.tick()
    assert get_counts() == {"finished": 7, "running": 8}
    driver.now += STALE_CLAIM_TIMEOUT
    driver.tick()
    assert get_counts() == {"finished": 7, "running": 1, "ready": 7}


def test_released_claims_are_claimed_first_even_while_scans_are_slow(create_driver, monkeypatch):
    monkeypatch.setattr(queue_selector, "_SLOW_SCAN_THRESHOLD", 0)
    monkeypatch.setattr(queue_selector, "_SCAN_TIME_SHARE", 1e-9)
    driver = create_driver(0, threads=1)
    driver.tick()
    perform_all_later(map(EventJob, range(100)))
    driver.poller._selector.rewind()
    for _ in range(3):
        driver.run_round()
    driver.tick()
    [slow_job] = driver.start_jobs(1)
    assert driver.pool.backlog.qsize() > 0
    driver.now += 2 * STALE_CLAIM_TIMEOUT
    driver.tick()
    driver.finish_jobs([slow_job], are_short=False)
    assert driver.run_round()[0].row == slow_job.row + 1


def test_claim_that_has_an_idle_thread_is_not_stale(create_driver):
    driver = create_driver(2, threads=2)
    driver.tick()
    driver.shared_state.begin_shutdown()  # So that a released job would not be claimed again.
    driver.now += 2 * STALE_CLAIM_TIMEOUT
    driver.tick()
    assert len(driver.start_jobs()) == 2


def test_claim_whose_reply_was_lost_is_released_and_claimed_again(create_driver, monkeypatch):
    driver = create_driver(1, threads=3)
    driver.tick()
    (running,), lost = driver.start_jobs(), EventJob.perform_later()
    claim_jobs = claims.claim_jobs

    def claim_and_lose_reply(*args, **kwargs):
        if (reply := claim_jobs(*args, **kwargs))[0]:
            raise StoreError("The connection was reset.")
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(claims, "claim_jobs", claim_and_lose_reply)
        with pytest.raises(StoreError):
            driver.tick()
    assert (get_counts(), driver.start_jobs()) == ({"running": 2}, [])
    assert [payload.job_id for payload in driver.run_round()] == [lost.job_id]
    driver.finish_jobs([running])
    driver.tick()
    assert get_counts() == {"finished": 2}


def test_max_jobs_bounds_the_claims_and_ends_the_loop(create_driver):
    driver = create_driver(20, threads=3, max_jobs=5)
    assert [len(driver.run_round()) for _ in range(2)] == [3, 2]
    assert (driver.shared_state.is_shutting_down, driver.tick()) == (True, None)
    assert get_counts() == {"finished": 5, "ready": 15}


def test_shutdown_releases_unstarted_claims_and_waits_for_running_jobs(create_driver):
    driver = create_driver(5, threads=3)
    driver.tick()
    first, second = driver.start_jobs(2)
    driver.shared_state.begin_shutdown()
    driver.pool.is_stopping = True
    assert (driver.tick(), get_counts()) == (0, {"running": 2, "ready": 3})
    driver.finish_jobs([first])
    driver.pool.other_outcomes.append((second, Outcome("failed")))
    assert (driver.tick(), get_counts()) == (None, {"finished": 1, "failed": 1, "ready": 3})


def test_shutdown_does_not_wait_for_a_stuck_job(create_driver):
    driver = create_driver(1)
    driver.tick()
    (stuck,) = driver.start_jobs()
    driver.shared_state.begin_shutdown()
    assert driver.tick() == 0
    driver.poller.stuck_rows = {stuck.row}
    assert (driver.tick(), get_counts()) == (None, {"running": 1})


@pytest.mark.parametrize("outcome", [FINISHED, Outcome("discarded")])
def test_duplicate_enqueued_during_a_run_is_discarded_before_the_run_is_recorded(
    create_driver, outcome
):
    holder, driver = UniqueUntilFinishedJob.perform_later("key"), create_driver(0)
    driver.tick()
    [payload] = driver.start_jobs()
    duplicate = UniqueUntilFinishedJob.perform_later("key")
    driver.pool.report_outcome(payload, outcome)
    driver.tick()
    assert kit.find(duplicate.job_id).duplicate_of == holder.job_id
