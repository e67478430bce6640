"""`jobkit check` and `jobkit health`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobkit.commands.app import load_app_state
from jobkit.commands.options import config_option, env_option

if TYPE_CHECKING:
    from jobkit.core.app_state import AppState


@click.command()
@config_option
@env_option
@click.option(
    "--jobs", "checks_jobs", is_flag=True, help="Also check stored jobs against the code."
)
def check(config_file: Path | None, env: str | None, checks_jobs: bool) -> None:
    """Validate the config, and show each schedule's next runs."""
    from jobkit.admin.health import describe_config

    app_state = load_app_state(env)
    for line in describe_config(app_state, config_file):
        click.echo(line)
    if checks_jobs:
        _check_stored_jobs(app_state)


@click.command()
def health() -> None:
    """Exit 0 if this host's workers are making progress."""
    from jobkit.admin.health import describe_health

    click.echo(describe_health(load_app_state()))


def _check_stored_jobs(app_state: AppState) -> None:
    """Exit with 1 if a job that may still run no longer fits its class."""
    from jobkit.admin.compatibility import count_mismatches
    from jobkit.admin.formatting import format_count
    from jobkit.commands.terminal import echo

    with app_state.app.app_context():
        counts = count_mismatches(app_state)
    for reason, job_count in counts.most_common():
        echo(f"{format_count(job_count, 'job')}: {reason}", "red")
    if counts:
        raise click.ClickException(
            f"This code cannot run {format_count(counts.total(), 'stored job')}."
        )
    echo("Every stored job fits its class.")
