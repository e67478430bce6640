"""The command-line options of `jobkit work`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from jobkit.config.queue_file import QueueConfig, load_queue_config
from jobkit.config.settings import Settings
from jobkit.errors import ConfigurationError


@dataclass(frozen=True, kw_only=True)
class WorkOptions:
    """None means that the flag was not given."""

    queues: tuple[str, ...] | None = None
    threads: int | None = None
    async_concurrency: int | None = None
    processes: int | None = None
    config_file: Path | None = None
    drain: bool = False
    single_process: bool = False
    skip_recurring: bool = False
    log_level: str | None = None
    #: An adapter calls this after its start-up checks pass, with the lines of its start-up banner.
    ready: Callable[[list[str]], None] = lambda _: None

    def queue_config(self, settings: Settings) -> QueueConfig:
        """Load queue.yml and apply the flags. `--queues` keeps only the first worker group."""
        path = self.config_file or settings.config_dir / "queue.yml"
        if self.config_file and not path.is_file():
            raise ConfigurationError(f"There is no file {path}. Check the path given to --config.")
        config = load_queue_config(path, settings.env) if path.exists() else QueueConfig()
        workers = [
            replace(
                worker,
                queues=self.queues or worker.queues,
                threads=self.threads or worker.threads,
                async_concurrency=self.async_concurrency or worker.async_concurrency,
                processes=self.processes or worker.processes,
            )
            for worker in (config.workers[:1] if self.queues else config.workers)
        ]
        return replace(config, workers=tuple(workers))
