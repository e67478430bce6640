"""One scenario on one database."""

import pkgutil
import tempfile
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from tests.chaos.scenarios import SCENARIOS
from tests.support.environment import AppEnvironment
from tests.support.servers import MariaDB, Postgres

SERVERS = {"sqlite": None, "postgresql": Postgres, "mariadb": MariaDB}


def find_scenarios():
    """Return each subclass of `Scenario` in this package, by its name in lower case."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name != "__main__":
            import_module(f"{__package__}.{module.name}")
    return SCENARIOS


def run_scenario(name, database, *, scale=1.0, seed=0):
    """Return a one-line summary. Raise `AssertionError` if a guarantee is violated."""
    cls = find_scenarios()[name]
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = SERVERS[database] and stack.enter_context(SERVERS[database]())
        url = server.create_database() if server else f"sqlite:///{directory}/app.sqlite3"
        environment = stack.enter_context(AppEnvironment(directory, url, **cls.config))
        started_at = time.monotonic()
        summary, injector = cls(environment, round(cls.full_size * scale), seed).run(server, scale)
        details = [f"{count} {fault}" for fault, count in sorted(injector.fault_counts.items())]
        details.append(f"{time.monotonic() - started_at:.0f} s")
        return f"{name} on {database}: {summary} ({', '.join(details)})"
