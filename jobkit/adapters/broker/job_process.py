"""Gives a job's subprocesses the signals and the lifetime that they have on `solid`."""

import os
import subprocess

from jobkit.runtime.process_group import restore_default_signals

# Waits in the background for the end of its input, and then kills its process group.
_WATCHDOG_SCRIPT = "exec 3<&0; (read -r line <&3; kill -KILL 0) &"


def start_process_group() -> None:
    """Move this pool process to a new group, which is killed when the process exits.

    So Ctrl-C does not reach a job's subprocess, and a subprocess does not overlap the job's rerun.
    """
    os.setsid()
    read_fd, write_fd = os.pipe()
    subprocess.run(["/bin/sh", "-c", _WATCHDOG_SCRIPT], stdin=read_fd, check=True)
    os.close(read_fd)
    pipe = os.fdopen(write_fd, "wb")
    os.register_at_fork(after_in_child=pipe.close)
    os.register_at_fork(after_in_child=restore_default_signals)
