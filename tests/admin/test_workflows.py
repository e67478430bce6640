"""A workflow's timeline and actions, in the dashboard and the CLI."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from jobkit.dashboard import job_pages
from tests.sample import kit
from tests.sample.jobs.admin import CompensatedWorkflow, ListeningWorkflow, ShippingWorkflow
from tests.sample.jobs.basic import EventJob
from tests.support.admin import (
    PREFIX,
    extract_text,
    find_links,
    get_page,
    mount_dashboard,
    read_form_fields,
    run_command,
    run_due_jobs,
    run_json_command,
    submit_form,
)


@pytest.fixture
def client(environment):
    return mount_dashboard(environment)


def start_workflow(environment, workflow_class, *args):
    job_id = workflow_class.perform_later(*args).job_id
    run_due_jobs(environment)
    return job_id


def test_commands_show_and_advance_a_workflow(database_environment):
    environment = database_environment
    job_id = start_workflow(environment, ShippingWorkflow)

    assert "It waits for the event shipped" in run_command(environment, "show", job_id)
    assert "No sleeping workflow" in run_command(environment, "skip-sleep", job_id, status=1)
    run_command(environment, "send-event", job_id, "shipped", '"1Z999"')
    run_due_jobs(environment)
    assert "It sleeps, and resumes in 59 min" in run_command(environment, "show", job_id)
    run_command(environment, "skip-sleep", job_id)
    run_due_jobs(environment)

    entries = run_json_command(environment, "show", job_id)["workflow"]["entries"]
    assert [(e["name"], e["state"], e["result"], e["error"]) for e in entries] == [
        ("PriceJob", "finished", None, None),
        ("charge_card", "finished", "charge-30", None),
        ("shipped", "finished", "1Z999", None),
        ("sleep", "finished", None, None),
        ("confirm_stock", "failed", None, "ConnectionError: The gateway is down"),
    ]
    child, *_ = run_json_command(environment, "list", "--batch", entries[0]["batch_id"])
    assert run_json_command(environment, "show", child["job_id"])["parent_id"] == job_id


def test_send_event_rejects_bad_input(environment):
    job_id, job = start_workflow(environment, ShippingWorkflow), EventJob.perform_later()

    for cli_args, status, message in [
        ([job_id, "shipped", "1Z999"], 2, "needs its own quotes"),
        ([job_id, "shipped", "null"], 2, "must not be null"),
        ([job_id, ""], 2, "printable characters"),
        (["absent", "shipped"], 1, "no open workflow"),
        ([job.job_id, "shipped"], 1, "is not a Workflow"),
    ]:
        assert message in run_command(environment, "send-event", *cli_args, status=status)


def test_repeated_requests_send_one_event(database_environment):
    mount_dashboard(database_environment)
    job_id, app = start_workflow(database_environment, ListeningWorkflow), database_environment.app
    fields = read_form_fields(get_page(app.test_client(), f"jobs/{job_id}"))
    form = fields | {"name": "shipped", "payload": '"first"'}

    def send_request(_):
        return app.test_client().post(f"{PREFIX}/jobs/{job_id}/event", data=form).location

    with ThreadPoolExecutor(4) as pool:
        locations = list(pool.map(send_request, range(4)))
    run_due_jobs(database_environment)
    locations.append(send_request(None))  # It has continued as new, and waits again.
    run_due_jobs(database_environment)

    assert sum("event_sent" in location for location in locations) == 1
    assert database_environment.get_event_keys("received") == ["first"]


def test_invalid_payload_gets_an_error_page(environment, client):
    job_id = start_workflow(environment, ShippingWorkflow)
    fields = read_form_fields(get_page(client, f"jobs/{job_id}"))

    page = submit_form(client, f"jobs/{job_id}/event", 400, name="shipped", payload="{", **fields)

    assert "not JSON" in page


def test_children_are_paged_and_keep_their_results_when_pruned(database_environment):
    client = mount_dashboard(database_environment)
    job_id = start_workflow(database_environment, ShippingWorkflow, 52)

    first_page = get_page(client, *find_links(get_page(client, f"jobs/{job_id}"), "children/"))
    run_command(database_environment, "clear", "--yes")
    second_page = get_page(client, *find_links(first_page, "start="))

    assert "50 PriceJob number=49 → 490 finished" in extract_text(first_page)
    assert "52 Its record is not kept → 510 finished" in extract_text(second_page)


def test_long_history_shows_its_latest_entries(environment, client, monkeypatch):
    monkeypatch.setattr(job_pages, "_TIMELINE_SIZE", 2)
    page = get_page(client, f"jobs/{start_workflow(environment, ShippingWorkflow)}")

    assert "PriceJob" not in page
    assert "3 × PriceJob" in get_page(client, *find_links(page, "before="))  # noqa: RUF001


def test_cancelled_workflow_is_not_shown_as_waiting(environment, client):
    job_id = start_workflow(environment, ShippingWorkflow)

    submit_form(client, "selected/cancel", id=job_id)
    run_due_jobs(environment)

    text = extract_text(get_page(client, f"jobs/{job_id}"))
    assert "event shipped cancelled" in text
    assert "It waits" not in text


def test_compensated_workflow_says_why_it_cannot_be_retried(environment, client):
    job_id = start_workflow(environment, CompensatedWorkflow)

    page = get_page(client, f"jobs/{job_id}")

    assert kit.find(job_id).state == "failed"
    assert "child PriceJob failed ValueError: No such item" in extract_text(page)
    assert "a compensation has started" in page
    assert "selected/retry" not in page
    assert "a compensation has started" in run_command(environment, "retry", job_id, status=1)


def test_oldest_wait_omits_the_time_that_a_workflow_was_suspended(environment):
    job_id = start_workflow(environment, ShippingWorkflow)
    environment.app_state.clock_offset = 3600
    run_command(environment, "send-event", job_id, "shipped", '"1Z999"')
    EventJob.perform_later()

    [queue] = run_json_command(environment, "status")["queues"]

    assert queue["ready"] == 2
    assert queue["oldest_wait"] < 600
