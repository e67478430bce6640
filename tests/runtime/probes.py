"""Observes what a job has left running."""

from sqlalchemy import text

from tests.sample import db
from tests.support.waiting import wait_until

_SLEEPING_STATEMENTS = {
    "postgresql": "SELECT count(*) FROM pg_stat_activity "
    "WHERE wait_event = 'PgSleep' AND datname = current_database()",
    "mysql": "SELECT count(*) FROM information_schema.processlist "
    "WHERE state = 'User sleep' AND db = database()",
}


def count_slow_statements():
    """Count the statements of `SlowStatementJob` that the database server is executing."""
    with db.engine.connect() as connection:
        name = connection.dialect.name.replace("mariadb", "mysql")
        return connection.scalar(text(_SLEEPING_STATEMENTS[name]))


def wait_for_shell_pid(environment, key):
    """Return the pid of the shell that `ShellJob(key)` has started."""
    path = environment.directory / f"{key}.pid"
    return int(wait_until(lambda: path.exists() and path.read_text(), 30, environment.read_logs))
