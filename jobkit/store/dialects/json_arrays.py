"""Sends and receives sets of rows as JSON arrays, on SQLite and PostgreSQL."""

from collections.abc import Callable, Collection, Sequence
from itertools import repeat
from typing import Any

import msgspec
from sqlalchemy import BindParameter, ColumnElement, Text, TypeDecorator, bindparam, case, or_

from jobkit.payload import Payload, to_json
from jobkit.store.dialects.base import ColumnValues, Values

_REQUIRED_FIELD_COUNT = Payload.__struct_fields__.index("scheduled_at")
# The defaults from `scheduled_at` to `steps`, and that of `expires_at`.
_NO_OPTIONS = (None, None, None, None, 0, None, None, None)


class JsonArray(TypeDecorator[Collection[Any]]):
    """Binds a collection as one parameter, so that a statement is compiled only once."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Collection[Any] | None, dialect: object) -> str:
        return to_json(value)


def bind_json_array(values: Values) -> BindParameter[Collection[Any]]:
    if isinstance(values, str):
        return bindparam(values, type_=JsonArray())
    return bindparam(None, values, type_=JsonArray())


def split_constants(columns: ColumnValues) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """Split `columns` into constants, which are sent once, and varying columns.

    The first column always counts as varying, so that it determines the row count.
    """
    constants: dict[str, Any] = {}
    varying: dict[str, Sequence[Any]] = {}
    for name, values in columns.items():
        if not varying or values.count(values[0]) < len(values):
            varying[name] = values
        else:
            constants[name] = values[0]
    return constants, varying


def pack_payload_columns(
    columns: Sequence[ColumnElement[Any]], build_array: Callable[..., ColumnElement[Any]]
) -> list[ColumnElement[Any]]:
    """Combine the optional ones among `PAYLOAD_COLUMNS` into one, which is NULL for a plain job."""
    fields = dict(zip(Payload.__struct_fields__, columns, strict=False))
    row, executions = fields.pop("row"), fields["executions"]
    values = [*fields.values()]
    required, optional = values[:_REQUIRED_FIELD_COUNT], values[_REQUIRED_FIELD_COUNT:]
    is_set = [column.is_not(None) for column in optional if column is not executions]
    return [*required, row, case((or_(executions > 0, *is_set), build_array(*optional)))]


def decode_payloads(columns: Sequence[str | None]) -> list[Payload]:
    """Decode one JSON array per packed column, which a database builds faster than one per row."""
    *required, rows, options = (msgspec.json.decode(column or "[]") for column in columns)
    if any(options):
        *optional, expiries = zip(*[values or _NO_OPTIONS for values in options], strict=True)
        return list(map(Payload, *required, *optional, rows, expiries, strict=True))
    return list(map(Payload, *required, *map(repeat, _NO_OPTIONS[:-1]), rows, strict=False))
