import argparse
import sys
import traceback
from functools import partial

from tests.chaos import outbox
from tests.chaos.run import SERVERS, find_scenarios, run_scenario

SCENARIOS = find_scenarios()
NAMES = [*SCENARIOS, "outbox"]

parser = argparse.ArgumentParser("bin/chaos", description="Check jobkit's guarantees under faults.")
parser.add_argument("--scenario", nargs="+", choices=NAMES, default=NAMES)
parser.add_argument(
    "--database",
    nargs="+",
    choices=SERVERS,
    default=list(SERVERS),
    help="for each scenario but outbox, whose app is on PostgreSQL",
)
parser.add_argument(
    "--target",
    nargs="+",
    choices=outbox.TARGETS,
    default=list(outbox.TARGETS),
    help="the queues of the outbox scenario",
)
parser.add_argument("--scale", type=float, default=1.0, help="multiplier of job and fault counts")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

runs = {}
for scenario in arguments.scenario:
    if scenario == "outbox":
        for target in arguments.target:
            runs[f"outbox to {target}"] = partial(outbox.run_workload, target)
        continue
    for database in arguments.database:
        if database in SCENARIOS[scenario].databases:
            runs[f"{scenario} on {database}"] = partial(run_scenario, scenario, database)

failed_names = []
for name, run in runs.items():
    try:
        print(run(scale=arguments.scale, seed=arguments.seed), flush=True)
    except Exception:
        print(f"{name}: FAILED\n{traceback.format_exc()}", flush=True)
        failed_names.append(name)
if failed_names:
    sys.exit(f"Failed: {', '.join(failed_names)}")
