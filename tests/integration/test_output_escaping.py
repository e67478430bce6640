"""Job data is escaped and masked in pages and CLI output, and corrupt data breaks neither."""

import re
from html import unescape
from unittest.mock import patch

import pytest
from sqlalchemy import event

from jobkit.core.registry import Registry
from jobkit.store.queries.records import STATES
from tests.sample import Account, db, kit
from tests.sample.jobs.admin import RecoverableJob, SecretResultJob, TwiceFailingJob
from tests.sample.jobs.basic import EchoJob, FailingJob
from tests.support.admin import (
    confirm_operation,
    get_page,
    insert_history_rows,
    mount_dashboard,
    run_command,
    run_due_jobs,
    update_job_row,
)
from tests.support.service import find_free_port

PAGES = ["", "failures", "classes", "queues", "workers", "schedules", "batches"]
PAGES += [f"jobs?state={state}" for state in STATES]


def render_all_pages(client):
    jobs = [f"jobs/{job.job_id}" for job in kit.query()]
    return "".join(get_page(client, page) for page in PAGES + jobs)


def collect_cli_output(environment):
    commands = [["status"], ["list"], *(["show", job.job_id] for job in kit.query())]
    return "".join(
        run_command(environment, *cli_args, *json)
        for cli_args in commands
        for json in ([], ["--json"])
    )


def test_markup_and_control_characters_are_escaped(environment):
    unsafe_text = "<b>\"'{{7*7}}[red]\x1b[2J\x9b\r\u202e"
    client = mount_dashboard(environment)
    job = FailingJob.set(queue=unsafe_text).build(unsafe_text)
    job.metadata[unsafe_text] = unsafe_text
    job.enqueue()
    EchoJob.perform_later({unsafe_text: unsafe_text})
    run_due_jobs(environment)
    EchoJob.set(queue=unsafe_text).perform_later(unsafe_text)
    insert_history_rows(environment, 1, job_class=unsafe_text, error_class=unsafe_text)
    kit.schedule(unsafe_text, EchoJob(unsafe_text), "every day at 4am", description=unsafe_text)

    pages, output = (
        render_all_pages(client),
        collect_cli_output(environment) + run_command(environment, "pause", unsafe_text),
    )

    assert "<b>" not in pages
    assert r"&lt;b&gt;&#34;&#39;{{7*7}}[red]\x1b[2J\x9b\r\u202e" in pages
    assert r"[red]\x1b[2J\x9b\r\u202e" in output
    assert not re.search("[\x1b\x9b\r\u202e]", pages + output)
    [resume] = re.findall(r'action="([^"]*/resume[^"]*)"', get_page(client, "queues"))
    client.post(unescape(resume))
    assert "/resume" not in get_page(client, "queues")


def test_secrets_appear_in_no_page_log_or_output(environment, caplog):
    caplog.set_level("DEBUG", "jobkit")
    client = mount_dashboard(environment)
    login = {"user": "ada", "password": "marker-in-argument"}
    job = TwiceFailingJob(1, options={"accounts": [{1: login}]})
    job.metadata |= {"api_key": "marker-in-metadata", "tenant": "acme"}
    job.enqueue()
    SecretResultJob.perform_later(login)
    EchoJob.perform_later("postgresql://ada:marker-in-url@db/shop")
    kit.schedule("nightly", SecretResultJob(login), "every day at 4am")
    run_due_jobs(environment)

    for rendered in (render_all_pages(client), collect_cli_output(environment)):
        assert "marker" not in rendered
        assert all(word in rendered for word in ("ada", "acme", "used [FILTERED]", "session_token"))
    assert "LookupError" in caplog.text
    assert "marker" not in caplog.text


@pytest.mark.parametrize(
    "url_template", ["ada:marker@127.0.0.1:{}/q", "ada@127.0.0.1:{}/q?password=marker"]
)
def test_unavailable_store_error_omits_password(environment, caplog, url_template):
    environment.configure(
        JOBKIT_DATABASE_URI=f"postgresql+psycopg://{url_template.format(find_free_port())}"
    )

    for rendered in (
        get_page(mount_dashboard(environment), status=503),
        run_command(environment, "status", status=1),
    ):
        assert "is not available" in rendered
        assert "marker" not in rendered + caplog.text


def test_showing_a_job_loads_neither_its_records_nor_its_class(environment):
    client = mount_dashboard(environment)
    db.session.add(account := Account(id=7))
    db.session.commit()
    EchoJob.perform_later(account)
    run_due_jobs(environment)
    insert_history_rows(environment, 1, job_class="tests.sample.jobs.unloaded.TrapJob")
    statements = []
    event.listen(
        db.engine, "before_cursor_execute", lambda *call_args: statements.append(call_args[2])
    )

    with patch.object(Registry, "_import_defining_module") as import_mock:
        rendered = render_all_pages(client), collect_cli_output(environment)

    assert all("Account(7)" in text and "TrapJob" in text for text in rendered)
    assert [statement for statement in statements if "jobkit_outbox" not in statement] == []
    import_mock.assert_not_called()


def test_unreadable_jobs_break_neither_a_page_nor_a_bulk_retry(environment):
    client = mount_dashboard(environment)
    db.session.add(account := Account())
    db.session.commit()
    orphan = RecoverableJob.perform_later(account)
    db.session.delete(account)
    db.session.commit()
    good, broken, malformed = (RecoverableJob.perform_later(n) for n in range(3))
    run_due_jobs(environment)
    corrupt_columns = dict.fromkeys(
        ["arguments", "errors", "progress", "result", "steps"], '{"oops'
    )
    update_job_row(environment, broken, **corrupt_columns)
    malformed_value = '{"$type": "dict", "value": [1]}'
    update_job_row(
        environment,
        malformed,
        arguments=f'{{"kwargs": {{"number": {malformed_value}}}}}',
        result=malformed_value,
        progress='["x"]',
    )

    assert "(damaged)" in render_all_pages(client)
    assert "(damaged)" in collect_cli_output(environment)
    assert "Retried 4 jobs." in confirm_operation(client, "matching/retry?state=failed")
    environment.release_barrier("recovered")
    run_due_jobs(environment)

    states = [kit.find(job.job_id).state for job in (good, orphan, broken, malformed)]
    assert states == ["finished", "failed", "failed", "failed"]
