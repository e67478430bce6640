"""Keeps jobkit's tables in the schema that workers read, whichever one the app has selected."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine, Pool, create_engine, text

_CURRENT_SCHEMA = {
    "postgresql": text("SELECT current_schema()"),
    "mysql": text("SELECT database()"),
    "mariadb": text("SELECT database()"),
}
_SCHEMA_ON_SEARCH_PATH = text(
    "SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"
    " WHERE pg_class.oid = to_regclass(:table_name)"
)


def get_current_schema(connection: Connection) -> str | None:
    statement = _CURRENT_SCHEMA.get(connection.dialect.name)
    return None if statement is None else connection.scalar(statement)


def find_table_schema(connection: Connection, table_name: str) -> str | None:
    """The schema that `table_name` resolves to, or in which it would be created."""
    is_postgresql = connection.dialect.name == "postgresql"
    parameters = {"table_name": table_name}
    schema = connection.scalar(_SCHEMA_ON_SEARCH_PATH, parameters) if is_postgresql else None
    return schema or get_current_schema(connection)


@contextmanager
def use_schema(connection: Connection, schema: str | None) -> Iterator[Connection]:
    """Qualify table names with `schema`, overriding the search path and the app's own map."""
    app_map = connection.get_execution_options().get("schema_translate_map")
    if schema is None and not app_map:
        yield connection
        return
    try:
        yield connection.execution_options(schema_translate_map=schema and {None: schema})
    finally:
        connection.execution_options(schema_translate_map=app_map)


def create_plain_pool(engine: Engine) -> Pool:
    """A copy of the engine's pool without its checkout listeners, which may select a tenant."""
    pool = engine.pool.recreate()
    pool.dispatch.checkout.for_modify(pool.dispatch).listeners.clear()
    return pool


@contextmanager
def open_new_connection(engine: Engine) -> Iterator[Connection]:
    """A connection outside the pool of `engine`, so that no `SET` or `USE` has affected it."""
    new_engine = create_engine(engine.url, pool=create_plain_pool(engine))
    try:
        with new_engine.begin() as connection:
            yield connection
    finally:
        new_engine.dispose()


def has_selected_schema(connection: Connection) -> bool:
    """Whether the current schema of `connection` differs from that of a new connection."""
    if connection.dialect.name not in _CURRENT_SCHEMA:
        return False
    with open_new_connection(connection.engine) as new_connection:
        return get_current_schema(new_connection) != get_current_schema(connection)


@contextmanager
def use_default_schema(connection: Connection) -> Iterator[Connection]:
    """A connection for DDL: `connection`, unless the app has selected another schema on it."""
    is_new = has_selected_schema(connection)
    with open_new_connection(connection.engine) if is_new else use_schema(connection, None) as c:
        yield c
