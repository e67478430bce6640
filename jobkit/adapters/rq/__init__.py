"""The `rq` adapter. RQ's own command takes `--worker-class jobkit.adapters.rq.Worker`."""

from jobkit.utils.optional_imports import require_packages

with require_packages("rq", "The rq adapter"):
    from jobkit.adapters.rq.adapter import RQAdapter
    from jobkit.adapters.rq.worker import Worker

__all__ = ["RQAdapter", "Worker"]
