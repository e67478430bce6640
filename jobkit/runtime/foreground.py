"""Runs a supervisor as the main process, for `jobkit work`."""

import sys
from signal import SIGINT, SIGQUIT, signal

from jobkit import signals
from jobkit.config.work_options import WorkOptions
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.process_group import STOP_SIGNALS
from jobkit.runtime.schedule_templates import load_file_schedules
from jobkit.runtime.supervisor.supervisor import Supervisor
from jobkit.utils.logging import logger


def build_supervisor(context: RuntimeContext, options: WorkOptions) -> Supervisor:
    config = options.queue_config(context.app_state.settings)
    context.adapter.check()
    schedules = None if options.skip_recurring else load_file_schedules(context.app_state)
    supervisor = Supervisor(context, config, schedules, fork=not options.single_process)
    if options.drain:
        supervisor.drain()
    return supervisor


def run_supervisor(context: RuntimeContext, options: WorkOptions) -> None:
    """TERM or Ctrl-C lets running jobs finish. A second Ctrl-C, or QUIT, stops immediately."""
    for signum in STOP_SIGNALS:  # No job runs before the supervisor has booted.
        signal(signum, lambda *_: sys.exit(0))
    context.app_state.registry.import_jobs()  # Before the fork, so that workers share the modules.
    supervisor = build_supervisor(context, options)
    signals.supervisor_started.emit(context.app_state.app)
    is_stopping = False

    def handle_signal(signum: int, _: object) -> None:
        nonlocal is_stopping
        supervisor.stop(immediately=signum == SIGQUIT or (is_stopping and signum == SIGINT))
        is_stopping = True

    supervisor.boot()
    for signum in STOP_SIGNALS:
        signal(signum, handle_signal)
    options.ready([f"Database: {context.store}", *supervisor.describe()])
    supervisor.run()
    logger.info("Stopped.")
