"""Classifies the app's SQL statements, and names the models that they change."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal

from sqlalchemy.engine import Compiled

from jobkit.utils.class_names import list_all_classes

#: A "lock" may affect the transaction, but is not known to change data.
type StatementKind = Literal["read", "lock", "change"]

_FLAGS = re.IGNORECASE | re.VERBOSE | re.DOTALL
_COMMENT_OR_STRING = re.compile(r"/\*.*?\*/ | --[^\n]* | '[^']*'", _FLAGS)
_CHANGE = re.compile(
    r"""\b(?: (?:INSERT|REPLACE|MERGE) (?:\s+\w+){0,2}? \s+INTO | DELETE\s+FROM
            | UPDATE (?=(?:\s+\S+){1,4}?\s+SET\b) ) \s+ (?P<table>[^\s(]+)
      | (?:\A|;) \s* (?P<command>
            INSERT|UPDATE|DELETE|TRUNCATE|ALTER|REFRESH|CREATE(?!\s+TEMP)|DROP)\b""",
    _FLAGS,
)
_READ = re.compile(
    r"""[\s(]* (?:SELECT|WITH|VALUES|TABLE|SAVEPOINT|RELEASE|ROLLBACK|BEGIN|PRAGMA|SHOW|SET|RESET
                 |COMMIT|USE|EXPLAIN|DESC|DESCRIBE)\b""",
    _FLAGS,
)
_LOCK = re.compile(
    r"""\bFOR\s+(?:NO\s+KEY\s+|KEY\s+)?(?:UPDATE|SHARE)\b | \bLOCK\s+IN\s+SHARE\b
      | \bpg_(?:try_)?advisory_xact_lock""",
    _FLAGS,
)


@lru_cache(maxsize=512)
def classify_statement(statement: str) -> StatementKind:
    code = _COMMENT_OR_STRING.sub(" ", statement)
    if _CHANGE.search(code):
        return "change"
    return "read" if _READ.match(code) and not _LOCK.search(code) else "lock"


def get_changed_names(changes: Iterable[tuple[str, Compiled | None]]) -> Iterator[str]:
    """Yield the model of each statement, or else its table or command. It is slow."""
    models: dict[Any, str] | None = None
    for statement, compiled in changes:
        match = _CHANGE.search(_COMMENT_OR_STRING.sub(" ", statement))
        assert match
        name = (match["table"] or match["command"]).rpartition(".")[2].strip('"`')
        if not name.startswith("jobkit_"):
            models = _find_models_by_table() if models is None else models
            yield models.get(getattr(compiled and compiled.statement, "table", None), name)


def _find_models_by_table() -> dict[Any, str]:
    models: dict[Any, str] = {}
    for cls in list_all_classes():
        table = getattr(vars(cls).get("__mapper__"), "local_table", None)
        if table is not None:
            models.setdefault(table, cls.__name__)
    return models
