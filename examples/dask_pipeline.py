"""Run Dask graphs on the workers that Flowtime picks.

Start `flowtime serve`, then: python examples/dask_pipeline.py [URL]
"""

import os
import sys
import time

import dask
import dask.array as da
import distributed

from flowtime_client import Client
from flowtime_client.dask import DaskOrchestrator

SPEEDS = {0: 1.0, 1: 4.0}  # by worker name


@dask.delayed
def load(day):
    time.sleep(0.2 / SPEEDS[distributed.get_worker().name])
    return list(range(day))


@dask.delayed
def summarise(days):
    return sum(map(sum, days))


def main(url="http://127.0.0.1:8000"):
    with (
        Client(url, token=os.environ.get("FLOWTIME_TOKEN")) as flowtime,
        distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
    ):
        pool = flowtime.pool("dask-example")
        pool.configure()
        with DaskOrchestrator(cluster, pool, speed=lambda worker: SPEEDS[worker["name"]]) as runner:
            week = runner.submit(summarise([load(day) for day in range(7)]), runtimes={"load": 0.2})
            print("array:", da.arange(1000, chunks=250).sum().compute(scheduler=runner.get))
            print("week:", week.result())
        print(f"mean flowtime: {pool.status().mean_flowtime:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
