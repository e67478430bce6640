"""The command line: `jobkit`, `python -m jobkit` and `flask jobs` are the same commands."""

import click

from jobkit.commands import (
    checks,
    dashboard,
    database,
    enqueue,
    generate,
    operations,
    queries,
    workers,
    workflows,
)
from jobkit.commands.app import CommandGroup, configure_app_loading

COMMANDS: list[click.Command] = [
    generate.install,
    generate.generate,
    database.db,
    workers.work,
    workers.start,
    workers.stop,
    workers.restart,
    queries.status,
    queries.show_statistics,
    queries.list_jobs,
    queries.show,
    enqueue.enqueue,
    operations.retry,
    operations.discard,
    operations.cancel,
    operations.reschedule,
    workflows.send_event,
    workflows.skip_sleep,
    operations.clear,
    operations.pause,
    operations.resume,
    checks.check,
    checks.health,
    dashboard.dashboard,
]

jobs = CommandGroup("jobs", COMMANDS, help="Run and manage background jobs.")


@click.group("jobkit", cls=CommandGroup, commands=COMMANDS)
@click.option("-A", "--app", metavar="IMPORT", help="The Flask app or factory, as for `flask`.")
@click.option(
    "-e", "--env-file", type=click.Path(exists=True, dir_okay=False), help="A dotenv file to load."
)
@click.option("--debug/--no-debug", default=None, help="Set the app's debug mode.")
@click.version_option(package_name="jobkit")
def main(app: str | None, env_file: str | None, debug: bool | None) -> None:
    """Background jobs for Flask.

    The app is found as `flask` finds it: by --app, FLASK_APP, app.py or wsgi.py.
    """
    configure_app_loading(app, env_file, debug)
