"""The sample app in a process that adopts orphans, as PID 1 does."""

import ctypes

from tests.sample import create_app

PR_SET_CHILD_SUBREAPER = 36

ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
app = create_app()
