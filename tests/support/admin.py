"""In-process access to the sample app's CLI, dashboard and job rows."""

import json
import re
from html import unescape

from click.testing import CliRunner
from flask.cli import ScriptInfo
from sqlalchemy import insert, update

from jobkit.adapters.stored import get_store
from jobkit.adapters.test import TestAdapter
from jobkit.cli import main
from jobkit.dashboard import dashboard
from jobkit.store.schema import history, jobs
from jobkit.utils.ids import generate_id

PREFIX = "/admin/jobs"


def run_command(environment, *cli_args, status=0, input=None):
    """Run a command in this process, and return its output."""
    info = ScriptInfo(create_app=lambda: environment.app, set_debug_flag=False)
    result = CliRunner().invoke(
        main,
        cli_args,
        obj=info,
        input=input,
        catch_exceptions=False,
        color=True,
        env={"FLASK_RUN_FROM_CLI": None, "FLASK_SKIP_DOTENV": "1"},
    )
    assert result.exit_code == status, result.output
    return re.sub(r"\x1b\[(0|1|3[1-4])m", "", result.output)  # Strip the CLI's own styles.


def run_json_command(environment, *cli_args, status=0):
    return json.loads(run_command(environment, *cli_args, "--json", status=status))


def mount_dashboard(environment, authorize=lambda: True):
    """Register the dashboard at `PREFIX`, and return a test client."""
    environment.app.register_blueprint(dashboard(authorize=authorize), url_prefix=PREFIX)
    return environment.app.test_client()


def get_page(client, page="", status=200):
    """Return the HTML of `page`, a path that is absolute or relative to `PREFIX`."""
    response = client.get(page if page.startswith("/") else f"{PREFIX}/{page}")
    assert response.status_code == status, response.text
    return response.text


def submit_form(client, action, status=200, **form):
    """Post a form, and return the HTML of the redirect target."""
    response = client.post(f"{PREFIX}/{action}", data=form, follow_redirects=True)
    assert response.status_code == status, response.text
    return response.text


def read_form_fields(page):
    """Return the hidden fields of the page's forms."""
    fields = re.findall(r'<input type="hidden" name="([^"]*)" value="([^"]*)"', page)
    return {name: unescape(value) for name, value in fields}


def confirm_operation(client, path):
    """Load a confirmation page and submit it, and return the HTML of the redirect target."""
    path = path.removeprefix(f"{PREFIX}/")
    return submit_form(client, path, **read_form_fields(get_page(client, path)))


def extract_text(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page)).split())


def find_links(page, substring):
    return [unescape(url) for url in re.findall(r'href="([^"]*)"', page) if substring in url]


def get_listed_job_ids(page):
    """Return the ids of the jobs that `page` links to."""
    return [url.rpartition("/")[2] for url in find_links(page, f"{PREFIX}/jobs/")]


def run_due_jobs(environment):
    """Run the due jobs in the calling thread."""
    adapter = TestAdapter().bind_app_state(environment.app_state)
    adapter.store = get_store(environment.app_state)
    environment.app_state.override = adapter  # A workflow's children must share its adapter.
    try:
        adapter.perform_due()
    finally:
        environment.app_state.override = None


def insert_history_rows(environment, row_count, state="failed", **columns):
    """Insert `row_count` history rows with the same `finished_at`, and return their job ids."""
    now = environment.app_state.now()
    row = {
        "job_class": "tests.sample.jobs.basic.EventJob",
        "queue": "default",
        "priority": 0,
        "state": state,
        "arguments": "{}",
        "enqueued_at": now,
        "finished_at": now,
        **columns,
    }
    rows = [{"id": index - row_count, "job_id": generate_id(), **row} for index in range(row_count)]
    with get_store(environment.app_state).transaction() as connection:
        connection.execute(insert(history), rows)
    return [row["job_id"] for row in rows]


def update_job_row(environment, job, **columns):
    with get_store(environment.app_state).connect() as connection:
        for table in (jobs, history):
            if all(name in table.c for name in columns):
                connection.execute(update(table).where(table.c.job_id == job.job_id), columns)
