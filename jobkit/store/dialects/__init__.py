"""The SQL and driver behavior that differs between databases."""

from functools import cache

from jobkit.errors import ConfigurationError
from jobkit.store.dialects.base import Dialect

# The first driver of each database is the one to recommend.
_MYSQL_DRIVERS = ("pymysql", "mysqldb", "mysqlconnector", "mariadbconnector")
_DRIVERS = {
    "sqlite": ("pysqlite", "pysqlcipher"),
    "postgresql": ("psycopg", "psycopg2"),
    "mysql": _MYSQL_DRIVERS,
    "mariadb": _MYSQL_DRIVERS,
}


def get_dialect(name: str, driver: str) -> Dialect:
    if name in _DRIVERS and driver not in _DRIVERS[name]:
        raise ConfigurationError(
            f"jobkit cannot use the driver {driver}. Use a URL that starts with "
            f"{name}+{_DRIVERS[name][0]}://, for the app's database or in JOBKIT_DATABASE_URI."
        )
    return _create_dialect(name)


@cache
def _create_dialect(name: str) -> Dialect:
    match name:
        case "sqlite":
            from jobkit.store.dialects.sqlite import SQLite

            return SQLite()
        case "postgresql":
            from jobkit.store.dialects.postgresql import PostgreSQL

            return PostgreSQL()
        case "mysql" | "mariadb":
            from jobkit.store.dialects.mysql import MySQL

            return MySQL()
    raise ConfigurationError(
        f"jobkit cannot store its queue in {name}. "
        "Set JOBKIT_DATABASE_URI to a PostgreSQL, MySQL, MariaDB or SQLite database."
    )
