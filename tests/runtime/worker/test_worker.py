"""`jobkit work` without faults: order, queues, pauses and recycling."""

import threading
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import text

from jobkit import perform_all_later
from jobkit.runtime.worker.queue_selector import QueueSelector
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.sample.jobs.faulty import BackendPidJob, ConnectionHoldingJob, MemoryGrowthJob, SleepJob
from tests.support.manual_worker import ManualWorker
from tests.support.waiting import wait_until


def enqueue(key, **options):
    return EventJob.set(**options).perform_later(key)


def test_lower_priority_runs_first_and_then_the_older_job_across_queues(database_environment):
    for key, queue, priority in [
        (3, "a", 0),
        (4, "b", 0),
        (6, "a", 7),
        (1, "b", -2),
        (5, "a", 0),
        (2, "c", -1),
    ]:
        enqueue(key, queue=queue, priority=priority)
    database_environment.drain("--threads", "1")
    assert database_environment.get_event_keys() == [1, 2, 3, 4, 5, 6]


def test_queue_order_takes_precedence_over_priority(database_environment):
    enqueue("last", queue="other", priority=-9)
    enqueue("third", queue="mail_b", priority=1)
    enqueue("second", queue="mail_a")
    enqueue("first", queue="urgent", priority=9)
    database_environment.drain("--threads", "1", "--queues", "urgent, mail*, *")
    assert database_environment.get_event_keys() == ["first", "second", "third", "last"]


def test_queue_names_are_exact(database_environment):
    for queue in ("mail", "Mail", "maíl", "m_il", "📨", "📮"):
        enqueue(queue, queue=queue)
    database_environment.drain("--queues", "mail,📨")
    assert sorted(database_environment.get_event_keys()) == ["mail", "📨"]


def test_jobs_in_an_unserved_queue_raise_a_warning(environment):
    job = enqueue("waits", queue="reports")
    environment.start_worker("--queues", "a,b").wait_for_log("'reports', which no worker serves")
    assert kit.find(job.job_id).state == "ready"


def test_paused_queue_accepts_jobs_but_is_not_claimed(database_environment):
    kit.pause("slow")
    kit.pause("slow")
    held = enqueue("held", queue="slow")
    database_environment.start_worker()
    database_environment.wait_for_state(enqueue("free"), "finished")
    assert kit.find(held.job_id).state == "ready"
    kit.resume("slow")
    database_environment.wait_for_state(held, "finished")


def test_delayed_job_runs_when_it_is_due_and_not_before(database_environment):
    database_environment.start_worker()
    job = enqueue("later", wait=0.5)
    assert database_environment.wait_for_event("ran").at >= job.scheduled_at.timestamp()


def test_drain_prints_configuration_and_leaves_future_jobs(environment):
    later = enqueue("later", wait=3600)
    enqueue("now")
    output = environment.drain("--env", "production", "--threads", "2").splitlines()
    assert output[:3] == [
        "Environment: production",
        f"Database: {environment.url}",
        "Queues: * (processes: 1, threads: 2)",
    ]
    assert (environment.get_event_keys(), kit.find(later.job_id).state) == (["now"], "scheduled")


def test_queue_yml_starts_a_group_of_processes_for_each_entry(environment):
    (environment.directory / "queue.yml").write_text(
        "default: &default\n"
        "  workers:\n"
        "    - {queues: a, processes: 2}\n"
        "    - {queues: [b], threads: 1}\n"
        "production:\n"
        "  <<: *default\n"
    )
    worker = environment.start_worker("--env", "production")
    wait_until(lambda: len(worker.get_children()) == 3)
    environment.wait_for_state(enqueue("b", queue="b"), "finished")


def test_config_option_overrides_queue_yml(environment):
    (environment.directory / "queue.yml").write_text("workers: [{queues: a}]")
    (other := environment.directory / "other.yml").write_text("workers: [{queues: b}]")
    for queue in "ab":
        enqueue(queue, queue=queue)
    assert "Queues: b " in environment.run_cli("check", "--config", other)
    environment.drain("--config", other)
    assert environment.get_event_keys() == ["b"]
    assert "There is no file" in environment.run_cli(
        "work", "--config", environment.directory / "no.yml", status=1
    )


def test_four_processes_run_each_job_once_while_producers_write(database_environment):
    perform_all_later(EventJob(number) for number in range(19_600))
    worker = database_environment.start_worker("--processes", "4", "--log-level", "warning")
    errors = []

    def produce(first):
        with database_environment.app.app_context():
            try:
                for number in range(first, first + 100):
                    if number % 2:  # Inside a transaction that holds SQLite's write lock.
                        db.session.add(Account())
                        db.session.flush()
                    enqueue(number, wait=0.01 * (number % 3))
                    db.session.commit()
            except Exception as error:
                errors.append(error)

    producers = [threading.Thread(target=produce, args=[n]) for n in range(19_600, 20_000, 100)]
    for thread in producers:
        thread.start()
    for thread in producers:
        thread.join()
    assert errors == []
    database_environment.wait_for_count("finished", 20_000)
    assert sorted(database_environment.get_event_keys()) == list(range(20_000))
    assert "ERROR" not in worker.log
    if database_environment.url.startswith("sqlite"):
        assert db.session.scalar(text("PRAGMA integrity_check")) == "ok"


def test_several_dispatchers_release_each_delayed_job_once(server_environment):
    workers = [server_environment.start_worker("--log-level", "warning") for _ in range(3)]
    perform_all_later(EventJob.set(wait=n / 2000).build(n) for n in range(2000))
    server_environment.wait_for_count("finished", 2000)
    assert sorted(server_environment.get_event_keys()) == list(range(2000))
    assert [worker.log for worker in workers if "ERROR" in worker.log] == []


def test_no_deadlock_escapes_while_producers_race_dispatchers_on_mariadb(make_environment):
    environment = make_environment("mariadb")
    workers = [environment.start_worker("--log-level", "warning") for _ in range(3)]

    def produce(first):
        with environment.app.app_context():
            for number in range(first, 2000, 4):
                if first % 2:
                    db.session.add(Account())
                enqueue(number, wait=0.01 * (number % 3))
                db.session.commit()

    with ThreadPoolExecutor(4) as producers:
        list(producers.map(produce, range(4)))
    environment.wait_for_count("finished", 2000)
    assert sorted(environment.get_event_keys()) == list(range(2000))
    assert [worker.log for worker in workers if "ERROR" in worker.log] == []


def test_no_worker_shares_a_connection_that_the_app_opened_at_boot(make_environment):
    environment = make_environment("postgresql")
    environment.start_worker("--processes", "4", "--threads", "1", app="tests.sample.preconnected")
    perform_all_later(map(BackendPidJob, range(4)))
    environment.wait_for_event("start", times=4)
    events = [*environment.get_events("boot"), *environment.get_events("start")]
    assert len({event.pid for event in events}) == len({event.backend for event in events}) == 5
    environment.release_barrier()
    environment.wait_for_count("finished", 4)


def test_prefetched_jobs_are_released_while_slow_job_runs(environment):
    perform_all_later([*map(EventJob, range(500)), BarrierJob(), *map(EventJob, range(500, 1000))])
    environment.start_worker("--threads", "1", "--log-level", "warning")
    environment.wait_for_event("start")
    environment.wait_for_count("running", 1)
    environment.start_worker("--log-level", "warning")
    environment.wait_for_count("finished", 1000)
    assert sorted(environment.get_event_keys()) == list(range(1000))


def test_high_priority_job_runs_before_backlog(database_environment):
    perform_all_later(SleepJob(number, 0.005) for number in range(20_000))
    database_environment.start_worker("--log-level", "warning")
    database_environment.wait_for_event("end", times=50)
    database_environment.wait_for_state(enqueue("urgent", priority=-1), "finished")
    assert kit.counts()["ready"] > 10_000


def test_max_jobs_recycles_process_without_interrupting_jobs(environment):
    (environment.directory / "queue.yml").write_text("workers: [{max_jobs: 5}]")
    environment.configure(JOBKIT_SHUTDOWN_TIMEOUT=0.01)
    slow = BarrierJob.perform_later()
    perform_all_later(map(EventJob, range(19)))
    environment.start_worker()
    environment.wait_for_count("finished", 19)
    environment.release_barrier()
    assert environment.wait_for_state(slow, "finished").executions == 1
    assert len({event.pid for event in environment.get_events()}) == 4
    assert len(environment.get_events("start")) == 1


def test_max_memory_recycles_process_over_limit(environment):
    (environment.directory / "queue.yml").write_text("workers: [{max_memory: 200MB}]")
    worker = environment.start_worker()
    MemoryGrowthJob.perform_later(250)
    worker.wait_for_log("so it is being replaced")
    environment.wait_for_state(enqueue("next"), "finished")
    assert len({event.pid for event in environment.get_events()}) == 2


def test_jobs_that_hold_every_app_connection_do_not_starve_the_queue(make_environment):
    pool = {"pool_size": 2, "max_overflow": 0}
    environment = make_environment(
        "postgresql", SQLALCHEMY_ENGINE_OPTIONS=pool, JOBKIT_ALIVE_THRESHOLD=2
    )
    perform_all_later(map(ConnectionHoldingJob, "ab"))
    environment.start_worker()
    environment.wait_for_event("start", times=2)
    environment.wait_for_state(enqueue("passes"), "finished")
    assert "Healthy" in environment.run_cli("health")


def test_no_transaction_stays_open_while_a_job_runs_or_the_worker_idles(make_environment):
    environment = make_environment("postgresql")
    environment.start_worker()
    job = BarrierJob.perform_later()
    environment.wait_for_event("start")
    oldest = text(
        "SELECT max(now() - xact_start) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )

    def has_no_open_transaction():
        db.session.rollback()
        return db.session.scalar(oldest) is None

    assert wait_until(has_no_open_transaction)
    environment.release_barrier()
    environment.wait_for_state(job, "finished")
    assert wait_until(has_no_open_transaction)


def test_high_priority_job_inserted_before_cursor_is_claimed_next(environment):
    perform_all_later(map(EventJob, range(3)))
    manual_worker = ManualWorker(environment)
    selector = QueueSelector(manual_worker.store, manual_worker.id, ["*"], "ready", 0.1)
    selector.claim(1)
    urgent = enqueue("urgent", priority=-1)
    assert [payload.job_id for payload in selector.claim(1)] == [urgent.job_id]
