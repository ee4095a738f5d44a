"""Flowtime beside Dask's own scheduler when every result is large: flowtimes, and bytes moved.

    python -m benchmarks.engines.dask_results [--rounds 3]

It is `dask_cluster` with other defaults. The workers are equal, so speeds give Flowtime no lead.
"""

from benchmarks.common.checks import Checks
from benchmarks.engines.dask_cluster import main

checks = Checks("engines.dask_results")

if __name__ == "__main__":
    main(checks, megabytes=16, fleet="1x4", task_seconds=0.1, workflows=8, rounds=3)
