"""Measures each part beside its baseline, in one run: python -m benchmarks.speed [PART...]"""

import sys

from benchmarks.common.checks import Checks
from benchmarks.speed import (
    capacities,
    cliffs,
    decisions,
    growth,
    neighbours,
    orchestrating,
    round_trips,
    size,
)

checks = Checks("speed")

PARTS = {
    "decision": decisions.against_torch,
    "scale": decisions.against_a_small_pool,
    "cluster": capacities.against_a_small_cluster,
    "cliffs": cliffs.awkward_pools,
    "throughput": round_trips.throughput,
    "latency": round_trips.latency,
    "submit": size.submitting,
    "growing": orchestrating.growing,
    "polls": orchestrating.polls,
    "neighbours": neighbours.beside_the_largest_workflow,
    "growth": growth.at_ten_times_the_size,
    "restart": size.memory_and_restart,
}


def main():
    names = sys.argv[1:] or PARTS
    if not set(names) <= set(PARTS):
        sys.exit(f"the parts are {', '.join(PARTS)}")
    print("| What | Measured | Baseline | Result |\n|---|---|---|---|")
    for name in names:
        for line in PARTS[name]():
            print(
                f"| {line.what} | {line.measured} | {line.baseline} | {line.result} |", flush=True
            )
            checks.hold(line.name, line.figure)
    checks.finish()


if __name__ == "__main__":
    main()
