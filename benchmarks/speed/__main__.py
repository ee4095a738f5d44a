"""python -m benchmarks.speed [PART...]"""

import sys

from benchmarks.speed import (
    capacities,
    cliffs,
    decisions,
    neighbours,
    orchestrating,
    round_trips,
    size,
)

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
    "restart": size.memory_and_restart,
    "imports": size.imports,
}


def main():
    names = sys.argv[1:] or PARTS
    if not set(names) <= set(PARTS):
        sys.exit(f"the parts are {', '.join(PARTS)}")
    print("| What | Measured | Baseline | Result | Target |\n|---|---|---|---|---|")
    missed = []
    for name in names:
        for line in PARTS[name]():
            print("|", " | ".join(line[:-1]), "|", flush=True)
            missed += [] if line.met else [line.what]
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
