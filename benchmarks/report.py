"""Format a run as Markdown tables and as JSON."""

import os
import platform
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from benchmarks.runner import Results
from benchmarks.summary import Row, SampleRange

PACKAGES = ("absurd-sdk", "celery", "dbos", "dramatiq", "huey", "pgqueuer", "procrastinate", "rq")
HEADINGS = ("Benchmark", "Store", "jobkit", "Baseline", "Ratio", "Target")
VERDICTS = {True: " met", False: " MISSED", None: ""}

type Suites = Mapping[str, Sequence[Row]]


def format_markdown(suites: Suites) -> str:
    sections = [
        f"## {name}\n\n{_format_table(map(_format_cells, rows))}" for name, rows in suites.items()
    ]
    machine = ", ".join(f"{name}: {value}" for name, value in _describe_machine().items())
    return "\n\n".join([*sections, f"Medians, with the range in brackets.\n{machine}"])


def format_json(suites: Suites, results: Results, *, scale_down: int) -> dict[str, Any]:
    return {
        "machine": _describe_machine(),
        "scale_down": scale_down,
        "suites": {name: [asdict(row) for row in rows] for name, rows in suites.items()},
        "trials": {str(trial): runs for trial, runs in results.runs.items()},
        "failed": [str(trial) for trial in results.failed],
    }


def _describe_machine() -> dict[str, str]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": str(os.process_cpu_count()),
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
    } | {package: version(package) for package in PACKAGES}


def _format_cells(row: Row) -> Sequence[str]:
    baselines = (
        f"{label} {_format_number(baseline.median)}{row.unit}"
        for label, baseline in row.baselines.items()
    )
    return (
        row.title,
        row.store,
        _format_range(row.value, row.unit) if row.value else "not measured",
        ", ".join(baselines),
        _format_range(row.ratio, "x") if row.ratio else "",
        (row.target or "") + VERDICTS[row.met],
    )


def _format_range(spread: SampleRange, unit: str) -> str:
    low, high = _format_number(spread.low), _format_number(spread.high)
    return f"{_format_number(spread.median)}{unit}" + (f" ({low} to {high})" if low != high else "")


def _format_number(value: float) -> str:
    """Three significant digits: the fourth is noise."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def _format_table(rows: Iterable[Sequence[str]]) -> str:
    lines = [HEADINGS, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = (map(str.ljust, line, widths, strict=True) for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
