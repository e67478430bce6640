"""Benchmark jobkit on throwaway servers, and compare the results with their targets.

examples:
  bin/bench --json results.json --chart docs/performance.svg
  bin/bench records workflows async --repeat 5
  bin/bench peers --case drain --store sqlite --repeat 1
  bin/bench features --case limited unique --store postgresql
  bin/bench scale --scale-down 10

Exits 1 if a trial failed. A missed target is reported, but does not fail the run.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import chart, report
from benchmarks.plan import Benchmark, Store
from benchmarks.runner import run_interleaved
from benchmarks.suites import SUITES
from benchmarks.summary import summarise
from tests.support.servers import MissingBinary


def main() -> int:
    options = _parse_options()
    suites = _select_benchmarks(options)
    if not suites:
        sys.exit("No benchmark matches the given suites, --case and --store.")
    trials = dict.fromkeys(
        measurement.trial
        for benchmarks in suites.values()
        for benchmark in benchmarks
        for measurement in benchmark.measurements
        if not options.backend or measurement.trial.backend in options.backend
    )
    try:
        results = run_interleaved(
            list(trials), repeat=options.repeat, scale_down=options.scale_down
        )
    except MissingBinary as error:
        sys.exit(f"{error}. --store and --backend narrow a run to the servers you have.")

    rows = {
        name: [summarise(f, results) for f in benchmarks] for name, benchmarks in suites.items()
    }
    print(report.format_markdown(rows))
    if options.scale_down > 1:
        print(f"The backlog and the history were 1/{options.scale_down} of the stated size.")
    for trial in results.failed:
        print(f"Failed: {trial}")
    document = report.format_json(rows, results, scale_down=options.scale_down)
    if options.json:
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    if options.chart:
        chart.save(document, options.chart)
    return 1 if results.failed else 0


def _select_benchmarks(options: argparse.Namespace) -> dict[str, list[Benchmark]]:
    def is_selected(benchmark: Benchmark) -> bool:
        return benchmark.store in options.store and (
            not options.case or benchmark.case in options.case
        )

    names = options.suites or SUITES
    return {
        name: selected for name in names if (selected := list(filter(is_selected, SUITES[name])))
    }


def _parse_options() -> argparse.Namespace:
    cases = {name: dict.fromkeys(f.case for f in benchmarks) for name, benchmarks in SUITES.items()}
    backends = {r.trial.backend for s in SUITES.values() for f in s for r in f.measurements}
    stores = [store.value for store in Store]
    parser = argparse.ArgumentParser(
        prog="bin/bench",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {name}: {' '.join(cases[name])}" for name in cases),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        suggest_on_error=True,
    )
    add = parser.add_argument
    add("suites", nargs="*", choices=list(SUITES), help="default: all")
    all_cases = [case for names in cases.values() for case in names]
    add("--case", nargs="+", choices=all_cases, metavar="CASE", help="see below; default: all")
    add("--store", nargs="+", choices=stores, default=stores, help="jobkit's store; default: all")
    add("--backend", nargs="+", choices=sorted(backends), help="run only these")
    add("--repeat", type=_parse_positive_int, default=3, metavar="N", help="rounds; default: 3")
    add(
        "--scale-down",
        type=_parse_positive_int,
        default=1,
        metavar="N",
        help="divide backlogs by N",
    )
    add("--json", type=Path, metavar="FILE", help="also write every result and sample")
    add("--chart", type=Path, metavar="FILE", help="also draw the headline ratios as SVG")
    return parser.parse_args()


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
