"""Finding jobs by record, scalar and error message, in the API, the CLI and the dashboard."""

from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

from jobkit import perform_all_later
from jobkit.store.queries import job_list
from jobkit.store.signatures import UNKNOWN_SIGNATURE
from tests.sample import Account, Item, db, kit
from tests.sample.jobs.admin import SecretResultJob
from tests.sample.jobs.basic import EchoJob, FailingJob
from tests.support.admin import (
    find_links,
    get_listed_job_ids,
    get_page,
    mount_dashboard,
    run_command,
    run_due_jobs,
    run_json_command,
    update_job_row,
)


def query_ids(argument):
    return [record.job_id for record in kit.query(argument=argument)]


def list_ids(environment, *options):
    return [job["job_id"] for job in run_json_command(environment, "list", *options)]


def test_record_is_found_in_every_state_and_position(database_environment):
    accounts, item = [Account(id=number) for number in range(1, 80)], Item(id=7, number=7)
    db.session.add_all([*accounts, item])
    db.session.commit()
    target = accounts[6]
    calls = [target, [item, target], {"nested": (target,)}, accounts, target]
    expected = [EchoJob.perform_later(value) for value in calls]
    update_job_row(database_environment, expected[-1], record_signature=UNKNOWN_SIGNATURE)
    for value in (accounts[69], item, 7, [item, accounts[69]], accounts[7:]):
        EchoJob.perform_later(value)
    run_due_jobs(database_environment)
    expected.append(EchoJob.set(wait=60).perform_later(target))
    expected_ids, client = [job.job_id for job in expected], mount_dashboard(database_environment)

    assert query_ids(target) == query_ids("Account:7") == query_ids("Account(7)") == expected_ids
    assert list_ids(database_environment, "--argument", "Account:7") == expected_ids[::-1]
    assert get_listed_job_ids(get_page(client, "search?q=Account:7")) == expected_ids[::-1]
    assert query_ids("Account:700") == []


def test_scalar_matches_only_a_whole_value_of_its_type(database_environment):
    values = [7, 70, -7, 7.5, "7", True, 1, "ann", "Ann", "anna", 'a"%_\\/é😀', "a" * 500]
    values += [UUID(int=7), Decimal("7.25"), date(2027, 1, 7), "Unknown:7"]
    job_ids = [EchoJob.perform_later(value).job_id for value in values]

    assert [query_ids(value) for value in values] == [[job_id] for job_id in job_ids]
    assert list_ids(database_environment, "--argument", "7") == [job_ids[4], job_ids[0]]
    assert list_ids(database_environment, "--argument", str(UUID(int=7))) == [job_ids[12]]
    assert [query_ids(text) for text in ("value", "args", "%", "\0", "a" * 499)] == [[]] * 5


def test_container_is_rejected(environment):
    with pytest.raises(TypeError, match="record or a scalar, not a list"):
        kit.query(argument=[7])


def test_masked_argument_is_not_searchable(environment):
    job = SecretResultJob.perform_later({"user": "ada", "password": "marker", "copy": "marker"})
    failing = FailingJob.perform_later("wrong marker", password="marker")
    run_due_jobs(environment)
    unmasked_errors = (
        '[{"error_class":"E","message":"a marker","traceback":"","execution":1,"at":1}]'
    )
    update_job_row(environment, failing, errors=unmasked_errors)
    client = mount_dashboard(environment)

    assert query_ids("ada") == [job.job_id]
    assert query_ids("marker") == query_ids("[FILTERED]") == []
    assert get_listed_job_ids(get_page(client, "search?q=marker")) == []
    assert "marker" not in get_page(client, f"jobs/{failing.job_id}") + get_page(client, "failures")


def test_message_search_ignores_case_and_tracebacks(database_environment):
    disk = FailingJob.perform_later('Disk "größe" is 100% full')
    FailingJob.perform_later("Invalid address")
    run_due_jobs(database_environment)
    client = mount_dashboard(database_environment)

    assert list_ids(database_environment, "--message", 'DISK "größe" is 100%') == [disk.job_id]
    assert list_ids(database_environment, "--message", "most recent call") == []
    assert get_listed_job_ids(get_page(client, "search?q=disk")) == [disk.job_id]
    assert "Retried 1 job." in run_command(database_environment, "retry", "--message=full", "-y")


def test_many_matches_are_read_lazily_and_paged(database_environment, monkeypatch):
    monkeypatch.setattr(job_list, "CHUNK_SIZE", 7)
    jobs = [EchoJob("EUR" if number % 2 else {"token": "EUR"}) for number in range(120)]
    perform_all_later(jobs)
    expected_ids, client = [job.job_id for job in jobs[1::2]], mount_dashboard(database_environment)

    matches, first_page = kit.query(argument="EUR"), get_page(client, "search?q=EUR")
    second_page = get_page(client, *find_links(first_page, "before="))

    assert (len(matches), bool(matches), matches[-1].job_id) == (60, True, expected_ids[-1])
    assert get_listed_job_ids(first_page + second_page) == expected_ids[::-1]
