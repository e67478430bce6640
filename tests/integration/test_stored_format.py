"""What a released version stored still opens, upgrades and runs, on each database."""

import json
from collections import Counter
from uuid import NAMESPACE_URL, uuid5

from sqlalchemy import func, select

from jobkit.adapters.outbox import get_outbox_backlog
from jobkit.admin.schedules import list_schedules
from jobkit.runtime.supervisor.heartbeat import HeartbeatMonitor
from jobkit.runtime.worker.queue_selector import QueueSelector
from jobkit.store import lost_workers, processes, schema
from tests.formats import EVERY_TYPE, ControlledJob
from tests.formats.version_2 import ADDED_TYPES, APPROVED, DebouncedJob, StoredWorkflow
from tests.sample import Account, Item, db, kit
from tests.support.dumps import restore_dump
from tests.support.manual_worker import ManualWorker


def get_key(job):
    return json.loads(job.arguments).get("args", [""])[0]


def get_jobs_by_key(state):
    return {get_key(job): job for job in kit.query(state=state)}


def recover_jobs(environment, dead_worker):
    """Requeue the jobs of `dead_worker`, run the isolated job, and return a new worker."""
    manual_worker = ManualWorker(environment)
    processes.delete_processes(manual_worker.store, [dead_worker.id])
    HeartbeatMonitor(manual_worker.adapter.runtime_context, processes.ProcessDetails(), dict).tick()
    manual_worker.perform(manual_worker.claim(state="isolated")[0])
    return manual_worker


def test_version_1_dump_upgrades_and_runs(database_environment):
    restored, old_worker = database_environment, restore_dump(database_environment, 1)
    assert kit.counts() == {
        "scheduled": 2,
        "blocked": 1,
        "ready": 5,
        "running": 1,
        "suspended": 0,
        "finished": 1,
        "failed": 1,
        "discarded": 1,
        "cancelled": 1,
    }
    assert get_jobs_by_key("finished")["finished"].result == EVERY_TYPE
    assert [error.message for error in get_jobs_by_key("failed")["failed"].errors] == [
        "no route"
    ] * 2
    assert kit.find(ControlledJob.perform_later("blocked").job_id).state == "discarded"

    manual_worker = recover_jobs(restored, old_worker)
    manual_worker.perform_due()
    assert sorted(restored.get_event_keys()) == [
        "callback",
        "holder",
        "isolated",
        "member",
        "running",
    ]
    assert restored.get_event_keys("cursor") == [7]

    kit.resume("paused")
    manual_worker.advance_clock(86400)
    assert sorted(restored.get_event_keys()[5:]) == [
        "blocked",
        "ready",
        "retrying",
        "scheduled",
        "tick",
    ]
    assert get_jobs_by_key("finished")["ready"].result == [db.session.get(Account, 1), *EVERY_TYPE]
    assert restored.get_events("ran", "ready")[0].metadata == {"tenant": "acme"}
    assert get_jobs_by_key("failed").keys() == {"failed", "retrying"}


def test_version_2_dump_opens(database_environment):
    restore_dump(database_environment, 2)
    app_state, account = database_environment.app_state, db.session.get(Account, 1)
    finished = get_jobs_by_key("finished")

    assert kit.counts() == {
        "scheduled": 7,
        "blocked": 2,
        "ready": 15,
        "running": 2,
        "suspended": 5,
        "finished": 9,
        "failed": 4,
        "discarded": 4,
        "cancelled": 3,
    }
    assert finished["finished"].result == EVERY_TYPE
    assert finished["finish"].result == ADDED_TYPES
    assert finished["finished callback"].result == [3]
    assert get_jobs_by_key("discarded")["expired"].errors[0].error_class.endswith(".JobExpired")
    assert len(kit.query(argument=account)) == len(kit.query(job_class=StoredWorkflow)) + 1 == 13
    assert get_outbox_backlog(app_state).job_count == 4
    assert [w.pid for w in lost_workers.find_lost_workers(app_state.adapter.store, 0)] == [4242]
    for workflow in kit.query(job_class=StoredWorkflow):
        output = database_environment.app.test_cli_runner().invoke(
            args=["jobs", "show", workflow.job_id], catch_exceptions=False
        )
        assert output.exit_code == 0, output.output

    worker = ManualWorker(database_environment)
    claimed = QueueSelector(worker.store, worker.id, ["fair"], "ready", 0).claim(3)
    assert "small tenant" in map(get_key, claimed)

    # New jobs get the same keys as the stored ones.
    assert kit.find(ControlledJob.perform_later("blocked").job_id).state == "discarded"
    survivor = DebouncedJob.perform_later("newer", "document")
    assert get_jobs_by_key("discarded")["debounced"].duplicate_of == survivor.job_id


def test_version_2_dump_runs(database_environment):
    environment, get_run_keys = database_environment, database_environment.get_event_keys
    manual_worker = recover_jobs(environment, restore_dump(environment, 2))
    manual_worker.perform_due()

    assert set(Counter(get_run_keys()).items()) == {
        (key, 1)
        for key in (
            *("isolated", "running", "holder", "unexpired", "finished child"),
            *("large tenant 1", "large tenant 2", "large tenant 3", "small tenant"),
            "compensation after cancel",
        )
    }
    assert get_run_keys("cursor") == [7]
    assert sorted(db.session.scalars(select(Item.number))) == [1, 2, 3]
    assert get_jobs_by_key("finished")["await_approval"].result == 5

    # The recorded error of a caught step must not depend on the balance. A retried step does.
    db.session.get(Account, 1).balance = 9
    db.session.commit()
    failed, run_count = get_jobs_by_key("failed"), len(get_run_keys())
    assert kit.retry(failed["fail"].job_id)
    assert not kit.retry(failed["compensate"].job_id)
    assert kit.send_event(get_jobs_by_key("suspended")["await_event"].job_id, APPROVED, 2)
    manual_worker.advance_clock(86400)
    kit.resume("paused")
    manual_worker.advance_clock(3600)
    manual_worker.advance_clock(60)

    later_keys, finished = get_run_keys()[run_count:], get_jobs_by_key("finished")
    assert sorted(later_keys) == [
        *("blocked", "debounced", "paused", "ready", "relayed", "retrying", "scheduled"),
        *("second child", "second compensation", "second member", "survivor"),
        *("third compensation", "tick"),
    ]
    compensation_gap = (
        finished["third compensation"].scheduled_at - finished["second compensation"].finished_at
    )
    assert compensation_gap.total_seconds() >= 30
    assert get_run_keys("step") == ["finish"]  # Only one workflow had not recorded its step.
    assert finished["await_children"].result == [1, 2, 3]
    assert finished["await_event"].result == [1, None, 13, 2, "early"]
    assert finished["fail"].result == 9
    step_path = f"jobkit:{finished['restart'].job_id}/1/get_step_id/1"
    assert finished["restart"].result == str(uuid5(NAMESPACE_URL, step_path))
    assert finished["callback"].result == [1, 2]
    assert finished["ready"].result == [db.session.get(Account, 1), *EVERY_TYPE, *ADDED_TYPES]
    assert environment.get_events("ran", "ready")[0].metadata == {"tenant": "acme"}
    assert get_jobs_by_key("discarded")["expiring"].errors[0].error_class.endswith(".JobExpired")
    assert get_jobs_by_key("failed").keys() == {"failed", "retrying", "compensate", ""}
    assert not db.session.scalar(select(func.count()).select_from(schema.jobs))


def test_version_2_outbox_entry_is_relayed(database_environment):
    environment = database_environment
    restore_dump(environment, 2)
    environment.configure(JOBKIT_DATABASE_URI="sqlite:///queue.sqlite3")
    environment.run_cli("db", "upgrade")
    manual_worker = ManualWorker(environment)

    assert manual_worker.adapter.relay_outbox(drain=True) == 1
    manual_worker.perform_due()

    assert {key: job.result for key, job in get_jobs_by_key("finished").items()} == {
        "outbox job": None,
        "await_approval": 6,
        "outbox member": 7,
        "outbox callback": [7],
    }
    assert get_jobs_by_key("cancelled").keys() == {"outbox cancelled"}
    assert [schedule.name for schedule in list_schedules(environment.app_state)] == ["kept"]
