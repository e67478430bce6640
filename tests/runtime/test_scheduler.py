from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from jobkit import Abort, ConfigurationError, EnqueueError, InlineAdapter, before_enqueue
from jobkit.runtime.schedule_templates import parse_stored_schedule
from jobkit.runtime.scheduler_threads import SchedulerThreads
from jobkit.store import processes, schedules, schema
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EventJob
from tests.sample.jobs.flow_control import TickJob, UniqueJob
from tests.support.manual_worker import ManualWorker, get_job_states

HOUR = 3600


def write_recurring_file(environment, text):
    (environment.directory / "recurring.yml").write_text(text)


def set_clock_to_half_past(environment):
    """Set the queue's clock midway between hourly ticks, and return the last full hour."""
    environment.app_state.clock_offset += 1800 - environment.app_state.now() % HOUR
    return environment.app_state.now() // HOUR * HOUR


def get_tick_hours(environment, since):
    return [(event.due - since) / HOUR for event in environment.get_events("tick")]


def get_stored_keys(manual_worker):
    return [schedule.name for schedule in schedules.find_schedules(manual_worker.store)]


def test_entry_sets_job_arguments_queue_and_scheduled_time(database_environment):
    write_recurring_file(
        database_environment,
        "t: {class: TickJob, schedule: every hour, args: [a, {size: 2}], queue: low}",
    )
    start = set_clock_to_half_past(database_environment)
    manual_worker = ManualWorker(database_environment)
    manual_worker.perform_due()
    assert database_environment.get_events() == []
    manual_worker.advance_clock(HOUR)
    (tick,) = database_environment.get_events()
    assert (tick.key, tick.options, tick.queue, tick.due) == ("a", {"size": 2}, "low", start + HOUR)


@pytest.mark.parametrize(
    ("catch_up", "missed", "expected"),
    [("latest", 1, [1]), ("latest", 100, [100]), ("all", 3, [1, 2, 3]), ("none", 3, [])],
)
def test_ticks_missed_while_stopped_follow_catch_up(environment, catch_up, missed, expected):
    write_recurring_file(
        environment, f"t: {{class: TickJob, schedule: every hour, catch_up: {catch_up}}}"
    )
    start = set_clock_to_half_past(environment)
    ManualWorker(environment)
    environment.app_state.clock_offset += missed * HOUR
    restarted = ManualWorker(environment)
    restarted.perform_due()
    assert get_tick_hours(environment, start) == expected
    restarted.advance_clock(1801)
    assert get_tick_hours(environment, start) == [*expected, missed + 1]


def test_skewed_and_reset_clocks_repeat_no_tick_though_no_history_is_kept(database_environment):
    database_environment.configure(JOBKIT_KEEP_FINISHED_FOR=0)
    write_recurring_file(database_environment, "t: {class: TickJob, schedule: every hour}")
    start = set_clock_to_half_past(database_environment)
    manual_workers = [ManualWorker(database_environment) for _ in range(3)]
    for index, hours in enumerate([1, -1, 1, 1, -1, -1, 1, 1, 1]):
        manual_workers[index % 3].advance_clock(hours * HOUR)
    assert get_tick_hours(database_environment, start) == [1, 2, 3]


def test_three_supervisors_with_restarts_give_one_job_for_each_tick(database_environment):
    write_recurring_file(
        database_environment, "t: {class: TickJob, schedule: every second, catch_up: all}"
    )
    supervisors = [database_environment.start_worker() for _ in range(3)]
    for index in range(3):
        database_environment.wait_for_event(
            "tick", times=len(database_environment.get_events()) + 1
        )
        supervisors[index].stop()
        supervisors[index] = database_environment.start_worker()
    for supervisor in supervisors:
        supervisor.stop()
    database_environment.drain("--skip-recurring")
    assert {
        b - a for a, b in pairwise(sorted(event.due for event in database_environment.get_events()))
    } == {1}


def test_removed_entry_is_deleted_once_no_supervisor_declares_it(environment):
    write_recurring_file(environment, "old: {class: TickJob, schedule: every hour}")
    old = ManualWorker(environment)
    write_recurring_file(environment, "# nothing")
    new = ManualWorker(environment)
    new.scheduler.remove_stale_schedules()
    new.advance_clock(HOUR)
    assert (get_stored_keys(new), environment.get_events()) == (["old"], [])
    processes.delete_processes(old.store, [old.id])
    environment.drain()
    assert get_stored_keys(new) == []


def test_changed_schedule_starts_from_now(environment):
    write_recurring_file(environment, "t: {class: TickJob, schedule: every hour}")
    set_clock_to_half_past(environment)
    ManualWorker(environment)
    environment.app_state.clock_offset += 5 * HOUR
    write_recurring_file(environment, "t: {class: TickJob, schedule: every hour at minute 5}")
    ManualWorker(environment).perform_due()
    assert environment.get_events() == []


def test_app_schedules_replaces_and_unschedules(manual_worker):
    set_clock_to_half_past(manual_worker.environment)
    kit.schedule("report", TickJob("first"), "every hour")
    manual_worker.advance_clock(HOUR)
    kit.schedule("report", TickJob("second"), "every hour")
    manual_worker.scheduler.remove_stale_schedules()
    manual_worker.advance_clock(HOUR)
    kit.unschedule("report")
    manual_worker.advance_clock(HOUR)
    assert manual_worker.environment.get_event_keys("tick") == ["first", "second"]


@pytest.mark.parametrize(("end", "expected_keys"), [("commit", ["new"]), ("rollback", ["old"])])
def test_schedule_and_unschedule_commit_or_roll_back_with_transaction(
    manual_worker, end, expected_keys
):
    kit.schedule("old", TickJob(), "@daily")
    db.session.add(Account())
    kit.schedule("new", TickJob(), "@daily")
    kit.unschedule("old")
    getattr(db.session, end)()
    assert get_stored_keys(manual_worker) == expected_keys


def test_entry_of_the_file_cannot_be_changed_from_the_app(environment):
    write_recurring_file(environment, "t: {class: TickJob, schedule: every hour}")
    ManualWorker(environment)
    with pytest.raises(ConfigurationError, match=r"is in recurring\.yml"):
        kit.unschedule("t")


@pytest.mark.parametrize(("error", "failures"), [(Abort, []), (ValueError, ["ValueError"])])
def test_callback_skips_a_tick_by_abort_and_fails_it_by_an_error(manual_worker, error, failures):
    environment = manual_worker.environment
    halts = [error]

    class HaltedJob(TickJob):
        @before_enqueue
        def halt(self):
            if halts:
                raise halts.pop()

    start = set_clock_to_half_past(environment)
    kit.schedule("t", HaltedJob(), "every hour", catch_up="all")
    manual_worker.advance_clock(2 * HOUR)
    assert get_tick_hours(environment, start) == [2]
    failed_jobs = list(kit.query(state="failed"))
    assert [job.errors[0].error_class for job in failed_jobs] == failures
    for job in failed_jobs:
        kit.retry(job.job_id)
        manual_worker.perform_due()
        assert get_tick_hours(environment, start) == [2, 1]


@pytest.mark.parametrize("catch_up", ["none", "latest"])
def test_lag_of_the_scheduler_drops_no_tick(environment, catch_up):
    delays = [2 * HOUR]

    class SlowCallbackJob(EventJob):
        @before_enqueue
        def delay_scheduler(self):
            environment.app_state.clock_offset += delays.pop() if delays else 0

    start = set_clock_to_half_past(environment)
    kit.schedule("a", SlowCallbackJob(), "every hour")
    kit.schedule("b", TickJob(), "every hour", catch_up=catch_up)
    manual_worker = ManualWorker(environment)
    environment.app_state.clock_offset += HOUR / 2 + 1
    threads = SchedulerThreads(manual_worker.adapter.runtime_context, manual_worker.scheduler, list)
    threads.enqueue_due_ticks()
    assert threads.is_idle(30)
    manual_worker.perform_due()
    assert get_tick_hours(environment, start) == [1, 2, 3]


def test_many_due_schedules_each_give_one_job_under_two_supervisors(database_environment):
    kit.schedule("0", TickJob(), "@yearly")
    store = database_environment.app_state.adapter.store
    (template,) = schedules.find_schedules(store)
    last_tick = parse_stored_schedule("@yearly", template.zone).get_latest_tick(store.now())
    rows = [template._replace(name=str(n), next_tick=last_tick)._asdict() for n in range(1, 1001)]
    db.session.execute(schema.schedules.insert(), rows)
    db.session.commit()
    supervisors = [database_environment.start_worker("--drain", ready=False) for _ in range(2)]
    assert [supervisor.wait() for supervisor in supervisors] == [0, 0]
    assert kit.counts()["finished"] == 1000


def test_concurrent_saves_of_one_schedule_do_not_deadlock(server_environment):
    kit.schedule("t", TickJob(), "every hour")
    store = server_environment.app_state.adapter.store
    (stored,) = schedules.find_schedules(store)
    with ThreadPoolExecutor(3) as executor:
        list(
            executor.map(schedules.save_schedule, [store] * 90, [stored._replace(next_tick=1)] * 90)
        )
    assert schedules.find_schedules(store) == [stored]


@pytest.mark.parametrize(("catch_up", "expected"), [("all", [1, 2]), ("none", [1])])
def test_tick_is_retried_until_broker_is_available(environment, catch_up, expected):
    class FlakyAdapter(InlineAdapter):
        is_up = False

        def enqueue(self, payloads):
            if not FlakyAdapter.is_up:
                raise EnqueueError("The broker is down.")
            super().enqueue(payloads)

    class FlakyAdapterJob(TickJob):
        queue_adapter = FlakyAdapter()

    start = set_clock_to_half_past(environment)
    kit.schedule("t", FlakyAdapterJob(), "every hour", catch_up=catch_up)
    manual_worker = ManualWorker(environment)
    manual_worker.advance_clock(HOUR / 2 + 1)
    manual_worker.advance_clock(1.5 * HOUR)
    FlakyAdapter.is_up = True
    manual_worker.advance_clock(60)
    assert get_tick_hours(environment, start) == expected


def test_tick_with_deleted_record_creates_failed_job(environment):
    db.session.add(account := Account())
    kit.schedule("t", EventJob(account), "every hour")
    db.session.commit()
    db.session.delete(account)
    db.session.commit()
    ManualWorker(environment).advance_clock(HOUR)
    assert kit.query(state="failed")[0].errors[0].error_class.endswith("RecordNotFound")


def test_flow_control_applies_to_ticks(environment):
    set_clock_to_half_past(environment)
    kit.schedule("t", UniqueJob("key"), "every hour", catch_up="all")
    ManualWorker(environment).advance_clock(3 * HOUR)
    assert (kit.counts()["finished"], kit.counts()["discarded"]) == (1, 2)


def test_async_adapter_fires_schedules(make_environment):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER="async")
    kit.schedule("t", TickJob(), "every second")
    assert environment.wait_for_event("tick").due % 1 == 0


def test_check_prints_the_next_runs_and_needs_no_tables(environment):
    write_recurring_file(
        environment, "nightly: {class: TickJob, schedule: every day at 4am Europe/Berlin}"
    )
    environment.configure(SQLALCHEMY_DATABASE_URI="sqlite:///without-tables.sqlite3")
    output = environment.run_cli("check")
    assert "nightly: every day at 4am Europe/Berlin" in output
    assert output.count(" 04:00:00 CE") == 3


@pytest.mark.parametrize(
    ("entry", "suggestion"),
    [
        ("class: TikJob", "Did you mean TickJob?"),
        ("class: TickJob, args: [1, 2]", "too many positional"),
    ],
)
@pytest.mark.parametrize("command", ["check", "work"])
def test_invalid_entry_fails_startup_with_file_key_and_suggestion(
    environment, entry, suggestion, command
):
    write_recurring_file(environment, f"nightly: {{{entry}, schedule: '@daily'}}")
    (line,) = environment.run_cli(command, status=1).splitlines()
    assert "recurring.yml: nightly: " in line
    assert suggestion in line


def test_schedule_that_is_locked_keeps_its_tick(server_environment):
    set_clock_to_half_past(server_environment)
    kit.schedule("t", TickJob(), "every hour")
    manual_worker = ManualWorker(server_environment)
    db.session.add(Account())
    kit.schedule("t", TickJob(), "every hour")
    manual_worker.advance_clock(HOUR)
    db.session.rollback()
    manual_worker.perform_due()
    assert len(server_environment.get_events("tick")) == 1


def test_unparsable_schedule_does_not_block_other_work(environment, caplog):
    set_clock_to_half_past(environment)
    kit.schedule("good", TickJob(), "every hour")
    manual_worker, delayed = ManualWorker(environment), EventJob.set(wait=60).perform_later()
    (good,) = schedules.find_schedules(manual_worker.store)
    schedules.save_schedule(
        manual_worker.store, good._replace(name="bad", schedule="syntax of a later release")
    )
    manual_worker.advance_clock(HOUR)
    assert (get_job_states(delayed), len(environment.get_events("tick"))) == (["finished"], 1)
    assert caplog.text.count("The schedule 'bad' keeps trying") == 1
