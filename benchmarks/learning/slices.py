"""The CPU time of the worker's slices on a large pool with a backlog, with the default settings.

A whole round there takes minutes. So each of its stages is timed for a few slices, by a worker
that skips the stages before it.
"""

import argparse
from typing import Any

import numpy as np

from benchmarks.common.tables import print_table
from benchmarks.learning.replay import SteppedWorker, counters_of
from flowtime_client import Client, Event
from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_model.online.settings import OnlineSettings
from flowtime_model.training.generated import rate_for_load
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.demands import with_requests
from flowtime_simulator.generator.workflows import generate_workflows
from flowtime_simulator.replay import RemoteScheduler
from tests.servers import ApiServer, RedisServer

MOST_SECONDS = 2.0
STAGES: dict[str, dict[str, Any]] = {
    "PPO": {},
    "Evolution": {"windows": 0},
    "The gate": {"windows": 0, "generations": 0},
}


def fill(client: Client, name: str, machines: int, workflows: int) -> None:
    """Make a pool of 16-core machines at 80% load, and stop its clock while it is full of work."""
    pool, rng = client.pool(name), np.random.default_rng(0)
    pool.configure(clock="manual")
    capacity = read_amounts("machine", {"cpu": 16, "memory": "128Gi"})
    fleet = [
        MachineSpec(f"m{n}", 1.0 + n % 3 / 2, MAX_SLOTS, capacity=capacity) for n in range(machines)
    ]
    scheduler = RemoteScheduler(pool)
    for machine in fleet:
        scheduler.put_machine(0.0, machine, "up")
    mix = [with_requests(workflow, rng) for workflow in generate_workflows(30, rng)]
    ends: dict[str, float] = {}
    for number, (at, workflow) in enumerate(
        generate_trace(rate_for_load(0.8, mix, fleet), workflows, 0, mix)
    ):
        scheduler.submit(at, f"w{number}", workflow)
        due = [id for id, end in ends.items() if end <= at]
        events = [Event("finished", id, occurred_at=ends.pop(id)) for id in due]
        ends |= {one.id: one.expected_finish for one in pool.assign(events, at=at).assignments}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machines", type=int, default=200)
    parser.add_argument("--workflows", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=10, help="of CPU, for each stage")
    options, rows = parser.parse_args(), []
    with (
        RedisServer(appendonly="no") as redis,
        ApiServer(redis.url) as server,
        Client(server.url) as client,
    ):
        fill(client, "large", options.machines, options.workflows)
        for stage, skipped in STAGES.items():
            redis.client.delete("flowtime:{large}:models")
            worker = SteppedWorker(redis.url, OnlineSettings(round_decisions=1, **skipped))
            while sum(worker.slices) < options.seconds and worker.visit():
                pass
            if not worker.slices or counters_of("large")["errors_total"]:
                raise SystemExit(f"{stage}: the worker failed, or had nothing to do")
            rows.append((stage, len(worker.slices), np.median(worker.slices), max(worker.slices)))
            worker.close()
    cells = [[name, str(count), f"{usual:.2f}", f"{most:.2f}"] for name, count, usual, most in rows]
    print_table("CPU seconds of a slice", ["Stage", "Slices", "Median", "Longest"], cells)
    if (longest := max(row[-1] for row in rows)) > MOST_SECONDS:
        raise SystemExit(f"Failed: a slice took {longest:.1f} s of CPU")


if __name__ == "__main__":
    main()
