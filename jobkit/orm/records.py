"""SQLAlchemy records as job arguments: stored by key, loaded again for each run."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import batched
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Integer,
    Result,
    Select,
    Uuid,
    any_,
    bindparam,
    inspect,
    select,
    tuple_,
)
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.orm import Mapper, Session
from sqlalchemy.orm.attributes import instance_state

from jobkit.errors import RecordNotFound
from jobkit.orm.connections import begin_sqlite_write
from jobkit.utils.class_names import get_dotted_name, list_all_classes

# Far below every database's limit on bound parameters, composite keys included.
_KEYS_PER_QUERY = 5000
_ARRAY_TYPES = ({int}, {UUID})

# Models defined inside a function have no importable name, but this process has seen them.
_local_models: WeakValueDictionary[str, type] = WeakValueDictionary()


def is_model(cls: type) -> bool:
    return isinstance(inspect(cls, raiseerr=False), Mapper)


def find_model(name: str, find_class: Callable[[str], type | None]) -> type | None:
    cls = (
        (_local_models.get(name) or _search_models(name))
        if "<locals>" in name
        else find_class(name)
    )
    return cls if cls and is_model(cls) else None


def _search_models(name: str) -> type | None:
    """Searches every class: the only way to a model that an app factory defined."""
    for cls in list_all_classes():
        if name.endswith(cls.__qualname__) and get_dotted_name(cls) == name and is_model(cls):
            _local_models[name] = cls
            return cls
    return None


def get_record_key(record: object) -> list[Any]:
    """The primary key, flushing a new record to get one. `LookupError` if it cannot have one."""
    state: Any = inspect(record)
    name = type(record).__name__
    if "<locals>" in type(record).__qualname__:
        _local_models[get_dotted_name(type(record))] = type(record)
    if state.transient:
        raise LookupError(f"this {name} is in no session. Call session.add() on it first.")
    if state.pending:
        try:
            state.session.flush()
        except InvalidRequestError as error:
            if "already flushing" not in str(error):
                raise
    # Within a flush there is no identity yet, but an inserted record has its key attributes.
    key = list(state.identity or state.mapper.primary_key_from_instance(record))
    if None in key:
        raise LookupError(f"this {name} has no key yet. Enqueue after it has been flushed.")
    return key


def fetch_records(
    session: Session, model: type, keys: Sequence[tuple[Any, ...]]
) -> dict[tuple[Any, ...], object]:
    """The record of each key. `RecordNotFound` if one is gone."""
    records = _find_loaded_records(session, model, keys)
    if len(missing_keys := [key for key in keys if key not in records]) > 1:
        records |= fetch_existing_records(session, model, missing_keys)
    # Only the database knows that the key "7" is 7, or that "ann" is "Ann".
    return records | {k: fetch_record(session, model, k) for k in missing_keys if k not in records}


def _find_loaded_records(
    session: Session, model: type, keys: Sequence[tuple[Any, ...]]
) -> dict[tuple[Any, ...], object]:
    if not (identity_map := session.identity_map):
        return {}
    get_identity = _get_mapper(model).identity_key_from_primary_key
    return {
        key: record
        for key in keys
        if isinstance(record := identity_map.get(get_identity(key)), model)
        and not instance_state(record).expired
    }


def fetch_record(session: Session, model: type, key: tuple[Any, ...]) -> object:
    """`Session.get` builds its statement for each call, which takes a fifth of a short job."""
    statement, names = _select_by_key(model)
    if session.identity_map and (loaded := _find_loaded_records(session, model, [key])):
        return loaded[key]
    if type(session).get is Session.get and len(key) == len(names):
        result = session.execute(statement, dict(zip(names, key, strict=True)))
        record = result.unique().scalar()  # `unique` is for joined loads of collections.
    else:
        record = session.get(model, key)
    if record is None:
        raise RecordNotFound(f"{model.__name__} {', '.join(map(repr, key))} no longer exists.")
    return record


@lru_cache(maxsize=512)
def _select_by_key(model: type) -> tuple[Select[Any], list[str]]:
    """Return the statement, and the names of its parameters."""
    columns = {f"pk_{n}": column for n, column in enumerate(_get_mapper(model).primary_key, 1)}
    conditions = (column == bindparam(name) for name, column in columns.items())
    return select(model).where(*conditions), list(columns)


@lru_cache(maxsize=512)
def _get_mapper(model: type) -> Mapper[Any]:
    return inspect(model)


def fetch_existing_records(
    session: Session,
    model: type,
    keys: Iterable[tuple[Any, ...]],
    *,
    lock: bool = False,
    options: Mapping[str, Any] | None = None,
) -> dict[tuple[Any, ...], object]:
    """`options` are the execution options of each query."""
    mapper, records = _get_mapper(model), {}
    for condition in match_keys(session, mapper, keys):
        query = select(mapper).where(condition).execution_options(**options or {})
        result = execute_locking(session, mapper, query) if lock else session.execute(query)
        for record in result.unique().scalars():
            records[instance_state(record).identity or ()] = record
    return records


def match_keys(
    session: Session, mapper: Mapper[Any], keys: Iterable[tuple[Any, ...]]
) -> Iterator[ColumnElement[bool]]:
    """Yield conditions that together match the primary keys `keys`, one for each query."""
    first, *others = mapper.primary_key
    for chunk in batched(dict.fromkeys(keys), _KEYS_PER_QUERY, strict=False):
        values = [key[0] for key in chunk]
        if others:
            yield tuple_(first, *others).in_(chunk)
        elif {*map(type, values)} in _ARRAY_TYPES and _accepts_arrays(session, mapper):
            # psycopg parses a statement with many parameters anew each time.
            yield first == any_(bindparam(None, values, ARRAY(first.type)))
        else:
            yield first.in_(values)


def _accepts_arrays(session: Session, mapper: Mapper[Any]) -> bool:
    is_builtin_type = isinstance(mapper.primary_key[0].type, Integer | Uuid)
    return is_builtin_type and session.get_bind(mapper).dialect.driver == "psycopg"


def execute_locking(
    session: Session, mapper: Mapper[Any], query: Select[*tuple[Any, ...]]
) -> Result[*tuple[Any, ...]]:
    """Lock the rows of `mapper` as an UPDATE would, in key order, which prevents deadlocks."""
    begin_sqlite_write(session.connection(bind_arguments={"mapper": mapper}))
    locking = query.with_for_update(of=mapper.base_mapper.local_table, key_share=True)
    return session.execute(locking.order_by(*mapper.primary_key))
