"""A file lock that proves, on the same host, that a supervisor and its workers have exited."""

import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path


class LivenessLock:
    """Forked workers share the lock, so it is free only when the last of them has died."""

    def __init__(self, supervisor_id: int) -> None:
        self._fd: int | None = None
        self._supervisor_id = supervisor_id
        with suppress(OSError):  # Without a temporary directory, only heartbeats apply.
            self._fd = os.open(_get_lock_path(supervisor_id), os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self._fd, fcntl.LOCK_EX)

    def close(self, *, is_deregistered: bool) -> None:
        """Release the lock. Unless `is_deregistered`, the file remains as proof of the exit."""
        if is_deregistered:
            remove_lock_file(self._supervisor_id)
        if self._fd is not None:
            os.close(self._fd)


def is_proven_dead(supervisor_id: int) -> bool:
    """Ids are random, so a file with this name means the same host. No file proves nothing."""
    try:
        with _get_lock_path(supervisor_id).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def remove_lock_file(supervisor_id: int) -> None:
    with suppress(OSError):
        _get_lock_path(supervisor_id).unlink()


def _get_lock_path(supervisor_id: int) -> Path:
    return Path(tempfile.gettempdir(), f"jobkit-{supervisor_id}.lock")
