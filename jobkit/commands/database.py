"""`jobkit db`: jobkit's own migrations, separate from the app's."""

import sys
from typing import TYPE_CHECKING

import click

from jobkit.commands.app import load_app_state
from jobkit.commands.options import yes_option

if TYPE_CHECKING:
    from jobkit.core.app_state import AppState


@click.group()
def db() -> None:
    """Create and migrate jobkit's tables."""


@db.command()
@click.option("--sql", is_flag=True, help="Print the SQL, and run nothing.")
@click.option(
    "--from", "start_revision", metavar="REVISION", help="With --sql: the revision to start at."
)
def upgrade(sql: bool, start_revision: str | None) -> None:
    """Create the tables, or bring them up to date."""
    from jobkit.admin import database

    if start_revision and not sql:
        raise click.ClickException("--from needs --sql. Without it, the stored revision is used.")
    if sql:
        database.write_upgrade_sql(load_app_state(), start_revision, sys.stdout)
    else:
        upgrade_tables(load_app_state())


@db.command()
def current() -> None:
    """Show the revision of the tables."""
    from jobkit.admin import database

    revision = database.get_revision(load_app_state())
    if revision and revision >= database.REVISION:
        click.echo(f"{revision} (head)")
    else:
        click.echo(f"{revision or 'none'}. Run `jobkit db upgrade` for {database.REVISION}.")


@db.command(context_settings={"ignore_unknown_options": True})
@click.argument("revision", default="-1")
@yes_option
def downgrade(revision: str, yes: bool) -> None:
    """Undo the last revision, or go back to REVISION. At `base`, no table or job is left."""
    from jobkit.admin import database

    app_state = load_app_state()
    adapter = database.get_solid_adapter(app_state)
    adapter.check()
    if not yes:
        click.confirm(f"This can delete every job in {adapter.store}. Go on?", abort=True)
    new_revision = database.downgrade_tables(app_state, revision)
    click.echo(f"The tables are at revision {new_revision or 'none'}.")


def upgrade_tables(app_state: AppState) -> None:
    from jobkit.admin import database

    database.upgrade_tables(app_state)
    click.echo(f"The tables in {database.get_solid_adapter(app_state).store} are up to date.")
