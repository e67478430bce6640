"""The outbox's backlog and the largest fair-share keys, wherever status is shown."""

import pytest

from jobkit import perform_all_later
from jobkit.prometheus import Metrics
from tests.sample import Account, db, kit
from tests.sample.jobs.admin import TenantJob
from tests.sample.jobs.basic import EventJob
from tests.support.admin import (
    confirm_operation,
    extract_text,
    find_links,
    get_page,
    mount_dashboard,
    run_command,
    run_due_jobs,
    run_json_command,
)
from tests.support.service import find_free_port


def enqueue_with_a_write():
    db.session.add(Account())
    EventJob.perform_later()
    db.session.commit()


def test_outbox_backlog_is_shown_and_warned_of(make_environment, tmp_path):
    environment = make_environment(JOBKIT_DATABASE_URI=f"sqlite:///{tmp_path}/queue.sqlite3")
    client, metrics = mount_dashboard(environment), Metrics(environment.app)
    with environment.app_state.adapter.store.connect() as connection:
        connection.exec_driver_sql(
            "CREATE TRIGGER reject BEFORE INSERT ON jobkit_jobs BEGIN SELECT no_function(); END"
        )
    enqueue_with_a_write()
    environment.app_state.clock_offset = 120

    assert "The outbox holds 1 unsent job, for up to 2 min" in get_page(client)
    assert "1 job , for up to 2 min" in extract_text(get_page(client, "queues"))
    assert run_json_command(environment, "status")["outbox"]["oldest_age"] == pytest.approx(
        120, 0.5
    )
    assert b"jobkit_outbox_jobs 1.0" in metrics.response().data


def test_status_of_a_broker_shows_its_outbox(make_environment):
    environment = make_environment(
        JOBKIT_QUEUE_ADAPTER="rq", JOBKIT_BROKER_URL=f"redis://127.0.0.1:{find_free_port()}"
    )
    enqueue_with_a_write()

    assert "Unsent in the outbox: 1 job" in run_command(environment, "status")


def test_largest_fair_share_keys_link_to_their_jobs(database_environment):
    client = mount_dashboard(database_environment)
    perform_all_later(map(TenantJob, ["small", *["large"] * 3]))

    keys = run_json_command(database_environment, "status")["fair_share_keys"]
    jobs_page = get_page(client, find_links(get_page(client, "queues"), "share=")[0])
    confirm_operation(client, *find_links(jobs_page, "matching/cancel"))

    assert [(key["oldest_job"], key["ready"]) for key in keys] == [
        ("TenantJob(tenant='large')", 3),
        ("TenantJob(tenant='small')", 1),
    ]
    assert kit.counts()["ready"] == 1
    run_due_jobs(database_environment)
    assert database_environment.get_event_keys() == ["small"]
