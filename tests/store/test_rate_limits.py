from jobkit import perform_all_later
from jobkit.payload import Outcome
from tests.sample.jobs.flow_control import (
    HundredPerSecondJob,
    LimitedTwoPerMinuteJob,
    OnePerSecondJob,
    TwoPerMinuteJob,
)
from tests.support.manual_worker import get_job_states


def test_window_admits_up_to_limit_in_order(manual_worker):
    perform_all_later(map(TwoPerMinuteJob, range(5)))
    manual_worker.perform_due()
    manual_worker.advance_clock(50)
    assert manual_worker.environment.get_event_keys() == [0, 1]
    manual_worker.advance_clock(10)
    assert manual_worker.environment.get_event_keys() == [0, 1, 2, 3]


def test_idle_time_does_not_allow_a_burst(manual_worker):
    perform_all_later(map(TwoPerMinuteJob, range(6)))
    manual_worker.advance_clock(3600)
    assert manual_worker.environment.get_event_keys() == [0, 1]


def test_run_after_a_crash_counts_as_a_start(manual_worker):
    jobs = [TwoPerMinuteJob.perform_later(key) for key in range(2)]
    manual_worker.record_outcome(manual_worker.claim()[0], Outcome("crashed"))
    manual_worker.dispatch()
    assert get_job_states(*jobs) == ["blocked", "ready"]


def test_rate_and_a_concurrency_limit_hold_together(manual_worker):
    perform_all_later(LimitedTwoPerMinuteJob(key, number) for number, key in enumerate("aaabb"))
    started = []
    for _ in range(3):
        manual_worker.advance_clock(60)
        started.append([event.number for event in manual_worker.environment.get_events("start")])
    assert started == [[0, 3], [0, 3, 1, 4], [0, 3, 1, 4, 2]]


def test_window_begins_at_job_start(environment):
    environment.start_worker()
    perform_all_later(OnePerSecondJob(key, barrier="barrier") for key in "ab")
    assert (
        environment.wait_for_event("start", "b").at - environment.wait_for_event("start", "a").at
        >= 1
    )
    assert environment.get_events("end") == []


def test_rate_limit_holds_across_four_processes(database_environment):
    database_environment.start_worker("--processes", "4", "--log-level", "warning")
    perform_all_later(HundredPerSecondJob("key") for _ in range(350))
    database_environment.wait_for_count("finished", 350)
    starts = sorted(event.at for event in database_environment.get_events("start"))
    assert min(late - early for early, late in zip(starts, starts[100:], strict=False)) >= 1


def test_clock_skew_does_not_block_job_on_its_own_slot(manual_worker):
    first = [LimitedTwoPerMinuteJob.perform_later(key) for key in "ab"]
    delayed = LimitedTwoPerMinuteJob.set(wait=1000).perform_later("c")
    manual_worker.app_state.clock_offset = 1000
    manual_worker.dispatch()
    manual_worker.app_state.clock_offset = 0
    manual_worker.perform_due()
    for _ in range(3):
        manual_worker.advance_clock(500)
    assert get_job_states(*first, delayed) == ["finished"] * 3
