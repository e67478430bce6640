"""The subset of `jobkit work`'s flags and files that Celery and RQ support."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from jobkit.config.queue_file import QueueConfig
from jobkit.config.work_options import WorkOptions
from jobkit.core.recurring import load_declared_tasks
from jobkit.errors import UnsupportedFeature

if TYPE_CHECKING:
    from jobkit.adapters.broker.adapter import BrokerAdapter


@dataclass(frozen=True)
class WorkerPlan:
    """One pool of identical processes, each of which runs one job at a time."""

    patterns: tuple[str, ...] = ("*",)
    processes: int = 1
    drain: bool = False
    #: Called once the stop signal handlers are installed.
    report_ready: Callable[[], None] = lambda: None

    @classmethod
    def from_options(cls, adapter: BrokerAdapter, options: WorkOptions) -> Self:
        """Raise `UnsupportedFeature` for `options` that the worker would silently ignore."""
        _reject_unsupported_flags(adapter, options)
        if not options.skip_recurring and (problem := check_recurring_support(adapter)):
            raise UnsupportedFeature(f"{problem} Then add --skip-recurring here.")
        config = options.queue_config(adapter.app_state.settings)
        patterns = tuple(dict.fromkeys(name for group in config.workers for name in group.queues))
        processes = options.processes or sum(group.processes for group in config.workers)
        lines = [
            f"Broker: {adapter.broker_label} ({adapter.name})",
            f"Queues: {', '.join(patterns)} (processes: {processes}, one job at a time in each)",
        ]
        if _has_unsupported_settings(config):
            lines.append(
                f"The {adapter.name} adapter takes only queues and processes from queue.yml, and "
                "merges all groups. The other keys, such as threads, apply to solid."
            )
        return cls(patterns, processes, options.drain, lambda: options.ready(lines))


def check_recurring_support(adapter: BrokerAdapter) -> str | None:
    """Return an error message if the app declares recurring jobs that no worker would enqueue."""
    if adapter.app_state.adapter.name != adapter.name:
        return None
    if not (sources := dict(load_declared_tasks(adapter.app_state))):
        return None
    return (
        f"A worker of the {adapter.name} adapter does not schedule {' or '.join(sources)}. "
        f"Run `jobkit work --adapter solid` too, which sends each due job to {adapter.name}."
    )


def _reject_unsupported_flags(adapter: BrokerAdapter, options: WorkOptions) -> None:
    flags = {
        "--threads": (options.threads or 1) > 1,
        "--async-concurrency": (options.async_concurrency or 1) > 1,
        "--single-process": options.single_process,
    }
    for flag, is_set in flags.items():
        if is_set:
            raise UnsupportedFeature(
                f"The {adapter.name} adapter does not support {flag}: each process runs one job "
                "at a time. Use --processes."
            )


def _has_unsupported_settings(config: QueueConfig) -> bool:
    group, *other_groups = config.workers
    has_custom_threads = group.threads not in (1, QueueConfig().workers[0].threads)
    has_limits = group.async_concurrency or group.max_jobs or group.max_memory
    return bool(other_groups or has_custom_threads or has_limits)
