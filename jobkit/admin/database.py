"""Create, migrate and drop jobkit's tables."""

from typing import TextIO, cast

from jobkit.adapters.outbox import create_outbox_tables
from jobkit.adapters.outbox.tables import write_outbox_sql
from jobkit.adapters.solid import SolidAdapter
from jobkit.core.app_state import AppState
from jobkit.store import migrations
from jobkit.store.schema import REVISION as REVISION


def get_solid_adapter(app_state: AppState) -> SolidAdapter:
    return cast("SolidAdapter", app_state.adapter_named("solid"))


def get_revision(app_state: AppState) -> str | None:
    return migrations.get_stored_revision(get_solid_adapter(app_state).store)


def upgrade_tables(app_state: AppState) -> None:
    store = get_solid_adapter(app_state).store
    migrations.create_parent_directory(store.url)
    migrations.upgrade_store(store)
    if get_solid_adapter(app_state).uses_outbox:
        create_outbox_tables(app_state)


def write_upgrade_sql(app_state: AppState, start_revision: str | None, output: TextIO) -> None:
    migrations.write_upgrade_sql(get_solid_adapter(app_state).store.url, start_revision, output)
    write_outbox_sql(app_state, get_solid_adapter(app_state).engine, output)


def downgrade_tables(app_state: AppState, revision: str) -> str | None:
    """Return the resulting revision."""
    with get_solid_adapter(app_state).store.transaction() as connection:
        migrations.downgrade_tables(connection, revision)
        return migrations.get_revision(connection)
