"""Creates and drops jobkit's tables with the app's own, in `create_all` and `drop_all`."""

from functools import cache

from sqlalchemy import Connection, MetaData, event, inspect

from jobkit.adapters.outbox.tables import create_outbox_table
from jobkit.adapters.solid import resolve_queue_engine
from jobkit.config.settings import merge_environment
from jobkit.core.app_state import AppState, find_app_state
from jobkit.orm.connections import is_in_memory
from jobkit.orm.session import is_same_engine
from jobkit.store import migrations, schema
from jobkit.store.default_schema import has_selected_schema, use_default_schema


@cache
def register_metadata_listeners() -> None:
    """Listen to every `MetaData`, since the app's own may not exist yet."""
    event.listen(MetaData, "after_create", _create_tables)
    event.listen(MetaData, "after_drop", _drop_tables)


def _find_bind(metadata: MetaData, connection: Connection) -> tuple[AppState, str | None] | None:
    """The current app and its bind key, if `connection` belongs to one of its engines."""
    if metadata is not schema.metadata and (app_state := find_app_state()):
        for key, engine in app_state.find_session().engines.items():
            if is_same_engine(connection, engine):
                return app_state, key
    return None


def _create_tables(metadata: MetaData, connection: Connection, **_: object) -> None:
    if (bind := _find_bind(metadata, connection)) is None:
        return
    app, is_default = bind[0].app, bind[1] is None
    # Not `app_state.settings`, which is cached: a test may change config after `create_all`.
    uri = merge_environment(app.config).get("JOBKIT_DATABASE_URI") or None
    engine = resolve_queue_engine(uri, connection.engine, app.instance_path) if is_default else None
    if engine is connection.engine:
        if not is_in_memory(engine.url):
            with use_default_schema(connection) as default_connection:
                migrations.create_tables(default_connection)
        return
    # An extra bind without models may be a read-only replica. `jobkit db upgrade` tries it.
    if (is_default or metadata.tables) and not is_in_memory(connection.engine.url):
        create_outbox_table(connection)
    uses_test_adapter = app.testing and not app.config.get("JOBKIT_QUEUE_ADAPTER")
    if engine and not (uses_test_adapter or is_in_memory(engine.url)):
        migrations.create_parent_directory(engine.url)
        with engine.begin() as queue_connection:
            migrations.create_tables(queue_connection)
        engine.dispose()


def _drop_tables(metadata: MetaData, connection: Connection, **_: object) -> None:
    """Drop jobkit's tables only with all of the app's, and never with those of one tenant."""
    if (bind := _find_bind(metadata, connection)) is None:
        return
    app_state, key = bind
    db = app_state.app.extensions.get("sqlalchemy")
    if not db or metadata is not db.metadatas.get(key) or not (key is None or metadata.tables):
        return
    exists = inspect(connection).has_table
    if any(exists(table.name, table.schema) for table in metadata.tables.values()):
        return
    schema_map = connection.get_execution_options().get("schema_translate_map") or {}
    if schema_map.get(None) or has_selected_schema(connection):
        return
    if key is None:
        migrations.drop_tables(connection)
    else:
        schema.outbox.drop(connection, checkfirst=True)
