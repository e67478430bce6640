"""SQL whose fastest form differs between databases."""

from typing import Any

from sqlalchemy import Table
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from jobkit.store.schema import AnySelect

MYSQL_DIALECTS = ("mysql", "mariadb")


class Contains(FunctionElement[bool]):
    """Whether the first argument contains the second. On SQLite, LIKE takes four times as long."""

    inherit_cache = True


class ChooseForMySql(FunctionElement[bool]):
    """The first of two equivalent conditions on MySQL and MariaDB, and the second elsewhere."""

    inherit_cache = True


def force_mysql_index(rows: AnySelect, table: Table, index_name: str) -> AnySelect:
    for dialect_name in MYSQL_DIALECTS:
        rows = rows.with_hint(table, f"FORCE INDEX ({index_name})", dialect_name)
    return rows


@compiles(Contains)
def _compile_contains(element: Contains, compiler: SQLCompiler, **options: Any) -> str:
    templates = {"postgresql": "strpos({}, {})", "sqlite": "instr({}, {})"}
    template = templates.get(compiler.dialect.name, "instr(CAST({} AS BINARY), {})")
    return f"({template.format(*(compiler.process(c, **options) for c in element.clauses))} > 0)"


@compiles(ChooseForMySql)
def _compile_choice(element: ChooseForMySql, compiler: SQLCompiler, **options: Any) -> str:
    for_mysql, for_others = element.clauses
    condition = for_mysql if compiler.dialect.name in MYSQL_DIALECTS else for_others
    return f"({compiler.process(condition, **options)})"
