"""The mutable state of one run of a job."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from msgspec import Struct

from jobkit.arguments import Call
from jobkit.core.options import Options
from jobkit.payload import Outcome, Payload, StopReason

if TYPE_CHECKING:
    from jobkit.core.execution.run import Run
    from jobkit.core.execution.steps import Steps
    from jobkit.core.job import Job


class ExecutionState(Struct, eq=False):
    """Shared by the executor, the job and its `Run`. `run` is None under `perform_now`."""

    job: Job
    payload: Payload
    run: Run | None
    timeout: float  # Seconds without progress.
    stop_reason: StopReason | None = None  # Another thread may set it during the run.
    steps: Steps | None = None
    retry_options: Options | None = None
    progress: str | None = None
    call: Call | None = None  # The arguments as they were loaded, once they are.
    saves_arguments: bool = False  # A retry gets the arguments with their changes in place.
    log_label: str = ""  # Names the run in both of its log lines.
    is_chunk_member: bool = False
    has_entered_perform: bool = False
    is_aborted: bool = False
    has_checkpoints: bool = False  # It stops at a step's boundary, and is safe to resume.
    suspension: Outcome | None = None  # Set by a workflow before it raises `Interrupt` to wait.
    exit_stack: ExitStack | None = None  # Holds the job's restored contexts, if it has any.
