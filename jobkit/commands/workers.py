"""`jobkit work`, `start`, `stop` and `restart`."""

import sys
from pathlib import Path
from typing import Any

import click

from jobkit.commands.app import get_script_info, load_app_state
from jobkit.commands.options import combine_options, config_option, env_option

_work_options = combine_options(
    click.option("-q", "--queues", help='In the order to work them, such as "urgent,mail*,*".'),
    click.option(
        "-t", "--threads", type=click.IntRange(1, 10_000), help="Job threads in each process."
    ),
    click.option(
        "--async-concurrency",
        type=click.IntRange(1, 100_000),
        help="Async jobs at once in each process. The default is the number of threads.",
    ),
    click.option("-p", "--processes", type=click.IntRange(1, 1000), help="Worker processes."),
    config_option,
    env_option,
    click.option("--adapter", metavar="NAME", help="Work this adapter's jobs, not the default's."),
    click.option("--single-process", is_flag=True, help="Run workers as threads, with no fork."),
    click.option("--skip-recurring", is_flag=True, help="Leave schedules to other supervisors."),
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    ),
    click.option("--log-format", type=click.Choice(["text", "json"], case_sensitive=False)),
)


@click.command()
@_work_options
@click.option("--drain", is_flag=True, help="Exit once nothing is due or running.")
@click.option("--reload", is_flag=True, help="Restart when the app's code or config changes.")
@click.option("--pid-file", type=click.Path(path_type=Path), hidden=True)
def work(reload: bool, pid_file: Path | None, **flags: Any) -> None:
    """Run jobs until stopped."""
    from jobkit.adapters.selection import select_adapter, warn_unserved_adapters
    from jobkit.config.app_layout import detect_layout
    from jobkit.config.queue_file import parse_queues
    from jobkit.config.work_options import WorkOptions
    from jobkit.core.sentry import report_failures_to_sentry
    from jobkit.utils.logging import (
        bypass_log_queues,
        forward_to_app_logger,
        install_default_handler,
        logger,
    )
    from jobkit.utils.text import escape_control_characters

    app_state = load_app_state(flags["env"])
    if reload:
        from jobkit.commands.reloader import run_with_reloader

        run_with_reloader(
            _build_work_command(flags),
            detect_layout(app_state.app).root,
            app_state.settings.config_dir,
        )
        return
    env, name, log_format = (flags.pop(flag) for flag in ("env", "adapter", "log_format"))
    install_default_handler(flags["log_level"], log_format)
    forward_to_app_logger(app_state.app.logger)
    report_failures_to_sentry()
    if not flags["single_process"]:
        bypass_log_queues()

    def on_ready(lines: list[str]) -> None:
        for line in [f"Environment: {env or app_state.settings.env or 'default'}", *lines]:
            if log_format == "json":
                logger.info(line)
            else:
                click.echo(escape_control_characters(line))
        if pid_file:
            from jobkit.commands.daemon import write_pid_file

            write_pid_file(pid_file)

    if flags["queues"] is not None:
        flags["queues"] = parse_queues(flags["queues"])
    adapter = select_adapter(app_state, name)
    warn_unserved_adapters(app_state, adapter)
    sys.exit(adapter.work(WorkOptions(**flags, ready=on_ready)))


@click.command()
@_work_options
def start(**flags: Any) -> None:
    """Run `work` in the background, logging to instance/jobkit.log."""
    from jobkit.commands.daemon import Daemon

    click.echo(Daemon(load_app_state(flags["env"])).start(_build_work_command(flags)))


@click.command()
def stop() -> None:
    """Stop what `start` started, letting running jobs finish."""
    from jobkit.commands.daemon import Daemon

    click.echo(Daemon(load_app_state()).stop())


@click.command()
@_work_options
def restart(**flags: Any) -> None:
    """Stop and start again, with the same options unless others are given."""
    from jobkit.commands.daemon import Daemon

    daemon = Daemon(load_app_state(flags["env"]))
    command = (not any(flags.values()) and daemon.get_last_command()) or _build_work_command(flags)
    click.echo(daemon.stop())
    click.echo(daemon.start(command))


def _build_work_command(flags: dict[str, Any]) -> list[str]:
    """The command that runs `work` with these flags in a new process."""
    root_parameters = click.get_current_context().find_root().params
    root_options = {
        "--app": get_script_info().app_import_path,
        "--env-file": root_parameters.get("env_file"),
    }
    command = [sys.executable, "-m", "jobkit"]
    command += [f"{option}={value}" for option, value in root_options.items() if value]
    if (debug := root_parameters.get("debug")) is not None:
        command.append("--debug" if debug else "--no-debug")
    command.append("work")
    for option in work.params:
        if value := flags.get(option.name or ""):
            command.append(option.opts[-1] if value is True else f"{option.opts[-1]}={value}")
    return command
