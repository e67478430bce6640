"""`jobkit work --reload`."""

import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import watchfiles

from jobkit.utils.logging import install_default_handler, logger


def run_with_reloader(command: list[str], *directories: Path) -> None:
    """Run `command` again on each change. A worker that fails to boot waits for the next one."""
    install_default_handler()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    source_filter = watchfiles.PythonFilter(extra_extensions=(".yml", ".yaml"))
    watched = [directory for directory in directories if directory.is_dir()]
    changes = watchfiles.watch(
        *watched, watch_filter=source_filter, rust_timeout=200, yield_on_timeout=True
    )
    next(changes)  # Watching has begun, so no change is missed while the first worker boots.
    child = subprocess.Popen(command)
    with suppress(KeyboardInterrupt):
        for changed in filter(None, changes):
            logger.info("Reloading, because %s changed.", min(path for _, path in changed))
            child.send_signal(signal.SIGQUIT)  # It releases its jobs immediately.
            child.wait()
            child = subprocess.Popen(command)
    child.terminate()
    while child.returncode is None:
        with suppress(KeyboardInterrupt):  # A second Ctrl-C reaches the child directly.
            child.wait()
