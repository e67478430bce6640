"""Executes statements on the app's connection, with SQL that is compiled once."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import (
    ClauseElement,
    Connection,
    CursorResult,
    Dialect,
    Insert,
    Table,
    bindparam,
    insert,
)


def execute_precompiled(
    connection: Connection, statement: ClauseElement, schema: str | None, params: Mapping[str, Any]
) -> CursorResult[Any]:
    """The values must need no conversion. It costs half as much as `connection.execute`."""
    sql, defaults, positions = _compile(connection.dialect, statement, schema)
    values = {**defaults, **params}
    return connection.exec_driver_sql(
        sql, tuple(map(values.__getitem__, positions)) if positions else values
    )


def insert_row(
    connection: Connection, table: Table, schema: str | None, row: Mapping[str, Any]
) -> None:
    execute_precompiled(connection, build_row_insert(table, tuple(row)), schema, row)


@cache
def build_row_insert(table: Table, columns: tuple[str, ...]) -> Insert:
    """Each of `columns` is a bind parameter of the same name."""
    return insert(table).values({name: bindparam(name) for name in columns}).inline()


@lru_cache(maxsize=128)
def _compile(
    dialect: Dialect, statement: ClauseElement, schema: str | None
) -> tuple[str, dict[str, Any], list[str] | None]:
    schemas = {None: schema} if schema else None
    compiled: Any = statement.compile(
        dialect=dialect, schema_translate_map=schemas, render_schema_translate=bool(schema)
    )
    return str(compiled), compiled.params, compiled.positiontup
