"""Run trials, each in a fresh process on an empty store."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.plan import Measurement, Trial
from benchmarks.probes import Metrics
from benchmarks.stores import Stores

TRIAL_TIMEOUT = 1800


@dataclass
class Results:
    runs: dict[Trial, list[Metrics]] = field(default_factory=dict)
    failed: list[Trial] = field(default_factory=list)

    def get_samples(self, measurement: Measurement) -> list[float]:
        return [metrics[measurement.metric] for metrics in self.runs.get(measurement.trial, [])]


def run_interleaved(trials: Sequence[Trial], *, repeat: int, scale_down: int) -> Results:
    """Run every trial once per round, so that background load slows both sides of a ratio."""
    results = Results()
    with Stores() as stores:
        for round_number in range(1, repeat + 1):
            for trial in trials:
                if trial in results.failed or (trial.once and round_number > 1):
                    continue
                started_at = time.monotonic()
                try:
                    metrics = _run_trial(trial, stores, scale_down)
                except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
                    results.failed.append(trial)
                    output = (error.stderr or b"").decode(errors="replace")
                    outcome = f"FAILED\n{output}{error}"
                else:
                    results.runs.setdefault(trial, []).append(metrics)
                    outcome = ", ".join(f"{name} {value:,.1f}" for name, value in metrics.items())
                progress = f"[{round_number}/{repeat}] {time.monotonic() - started_at:4.1f} s"
                print(f"{progress}  {trial}: {outcome}", file=sys.stderr)
    return results


def _run_trial(trial: Trial, stores: Stores, scale_down: int) -> Metrics:
    with (
        tempfile.TemporaryDirectory(prefix="jobkit-bench-") as directory,
        stores.create_empty(trial.store, Path(directory)) as urls,
    ):
        variables = {
            "BENCH_DIRECTORY": directory,
            "BENCH_BACKEND": trial.backend,
            "BENCH_SCALE_DOWN": str(scale_down),
            "BENCH_URL": urls.producer,
            "BENCH_WORKER_URL": urls.worker,
        }
        # With a DBOS_ variable, DBOS could connect to its hosted service.
        inherited_variables = {k: v for k, v in os.environ.items() if not k.startswith("DBOS_")}
        process = subprocess.run(
            [sys.executable, "-m", "benchmarks.probes", trial.probe, json.dumps(trial.arguments)],
            cwd=Path(__file__).parent.parent,
            env=inherited_variables | variables,
            capture_output=True,
            timeout=TRIAL_TIMEOUT,
            check=True,
        )
    metrics: Metrics = json.loads(process.stdout)
    return metrics
