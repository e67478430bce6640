"""The environment variables that the runner passes to a trial's processes."""

import os
from pathlib import Path

DIRECTORY = Path(os.environ["BENCH_DIRECTORY"])
BACKEND = os.environ["BENCH_BACKEND"]
SCALE_DOWN = int(os.environ["BENCH_SCALE_DOWN"])

URL = os.environ["BENCH_URL"]
WORKER_URL = os.environ["BENCH_WORKER_URL"]  # The same store, perhaps through the proxy.

IS_SQLITE = URL.startswith("sqlite")
IS_POSTGRESQL = URL.startswith("postgresql")

# `URL` in the form for libraries that do not use SQLAlchemy.
NATIVE_ADDRESS = URL.removeprefix("sqlite:///").replace("+psycopg", "")
