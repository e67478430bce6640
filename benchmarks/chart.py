"""Draw a run's headline ratios as SVG: `python -m benchmarks.chart RESULTS.json CHART.svg`."""

import argparse
import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

type Json = dict[str, Any]

# Each bar pair's label, by suite and case.
HEADLINES = {
    ("records", "record-plain"): "Record job",
    ("records", "record-chunked"): "Record job, chunked",
    ("workflows", "steps"): "Workflow steps",
    ("peers", "drain"): "No-op job, no logging",
    ("peers", "bulk"): "Bulk enqueue",
}
STORES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}

WIDTH, MARGIN, TOP = 760, 24, 100
NAME_RIGHT, BAR_LEFT, BAR_SPAN = 266, 276, 305
BAR_HEIGHT, LINE, PAIR_HEIGHT, HEADING_HEIGHT = 14, 18, 50, 30
RATIO_RIGHT = WIDTH - MARGIN

# An opaque background keeps the chart legible when the page's theme differs from the system's.
STYLE = """
svg { --background: #ffffff; --text: #1f2328; --muted: #59636e; --jobkit: #0969da; --peer: #afb8c1 }
@media (prefers-color-scheme: dark) {
  svg { --background: #0d1117; --text: #f0f6fc;
        --muted: #9198a1; --jobkit: #4493f8; --peer: #59636e }
}
text { font: 13px system-ui, sans-serif; fill: var(--text) }
.title { font-size: 17px; font-weight: 600 }
.heading { font-size: 14px; font-weight: 600 }
.ratio { font-size: 20px; font-weight: 600; fill: var(--jobkit) }
.muted { fill: var(--muted) }
.end { text-anchor: end }
.background { fill: var(--background) }
.jobkit { fill: var(--jobkit) }
.peer { fill: var(--peer) }
"""


def save(results: Json, path: Path) -> None:
    rows = [
        row | {"title": label}
        for (suite, case), label in HEADLINES.items()
        for row in results["suites"].get(suite, [])
        if row["case"] == case and row["store"] in STORES and row["ratio"]
    ]
    if not rows:
        sys.exit("Nothing to chart: run the records, workflows or peers suite, with all backends.")
    path.write_text("\n".join(_render_document(rows)) + "\n", encoding="utf-8")


def _render_document(rows: list[Json]) -> Iterator[str]:
    title = "Jobs or steps per second, compared with the fastest Python peer"
    body, y = [], TOP
    for store, heading in STORES.items():
        if pairs := [row for row in rows if row["store"] == store]:
            body.append(_render_text(MARGIN, y, heading, "heading"))
            for index, row in enumerate(pairs):
                body.extend(_render_pair(row, y + 14 + index * PAIR_HEIGHT))
            y += len(pairs) * PAIR_HEIGHT + HEADING_HEIGHT
    height = y - HEADING_HEIGHT + MARGIN

    size = f'width="{WIDTH}" height="{height}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}">'
    yield f"<title>{title}</title><style>{STYLE}</style>"
    yield f'<rect class="background" {size} rx="8"/>'
    yield _render_text(MARGIN, 38, title, "title")
    yield _render_text(MARGIN, 60, "One worker process. Each pair has its own scale.", "muted")
    yield from body
    yield "</svg>"


def _render_pair(row: Json, top: int) -> Iterator[str]:
    baseline = row["best_baseline"]
    bars = [
        ("jobkit", row["value"]["median"], "jobkit"),
        (baseline, row["baselines"][baseline]["median"], "peer"),
    ]
    longest = max(rate for _, rate, _ in bars)
    yield _render_text(MARGIN, top + 21, row["title"])
    for index, (name, rate, style) in enumerate(bars):
        y, length = top + index * LINE, round(BAR_SPAN * rate / longest)
        yield _render_text(NAME_RIGHT, y + 12, name, "muted end")
        size = f'width="{length}" height="{BAR_HEIGHT}"'
        yield f'<rect class="{style}" x="{BAR_LEFT}" y="{y}" {size} rx="2"/>'
        yield _render_text(BAR_LEFT + length + 8, y + 12, f"{float(f'{rate:.3g}'):,.0f}", "muted")
    median = row["ratio"]["median"]
    ratio = f"{median:.2f}" if median < 3 else f"{median:.1f}"
    yield _render_text(RATIO_RIGHT, top + 23, f"{ratio}\N{MULTIPLICATION SIGN}", "ratio end")


def _render_text(x: int, y: int, content: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" class="{style}">{escape(content)}</text>'


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    save(json.loads(options.results.read_text()), options.chart)
