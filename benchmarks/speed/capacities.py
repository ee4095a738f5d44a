"""What a call costs on a large pool of machines with capacities, beside a small one."""

import time
from heapq import heappop, heappush
from statistics import median

import numpy as np

from benchmarks.speed import Line
from flowtime_core.commands.reports import Report
from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_planner.policy import RULES
from flowtime_simulator.simulation import LocalScheduler

READY = 10_000
REQUESTS = [(1, "4Gi"), (1, "6Gi"), (2, "12Gi"), (2, "8Gi"), (6, "36Gi")]
CAPACITY = read_amounts("a machine", {"cpu": 48, "memory": "320Gi"})


def against_a_small_cluster():
    for noise, estimates in ((0.0, "right estimates"), (0.5, "estimates off by up to 50%")):
        pools = [_BusyCluster(14, noise), _BusyCluster(1000, noise)]
        for pool in pools:
            pool.seconds_per_call(len(pool.ends))
        turns = [[pool.seconds_per_call(1000) for pool in pools] for _ in range(5)]
        small, large = map(median, zip(*turns, strict=True))
        yield Line(
            f"A call that reports one finish: 1,000 machines, {len(pools[1].ends):,} tasks "
            f"running, {READY:,} ready, {estimates}",
            f"{large * 1e6:.0f} µs",
            f"{small * 1e6:.0f} µs with 14 machines",
            f"{large / small:.1f} times",
            f"cluster: {estimates}",
            large / small,
        )


class _BusyCluster:
    """The ready tasks are topped up between calls."""

    def __init__(self, machines, noise):
        self.scheduler, self.ends = LocalScheduler(RULES["slack"], "hold"), []
        self._rng, self._noise = np.random.default_rng(0), noise
        for number in range(machines):
            spec = MachineSpec(f"m{number}", 1 + number % 3 * 0.3, MAX_SLOTS, capacity=CAPACITY)
            self.scheduler.put_machine(0.0, spec, "up")
        self._top_up()
        while self._start(self.scheduler.assign(0.0, [], 256).assignments):
            self._top_up()

    def seconds_per_call(self, calls):
        spent = 0.0
        for _ in range(calls):
            at, _, id = heappop(self.ends)
            began = time.process_time()
            made = self.scheduler.assign(at, [Report("finished", id)], 256).assignments
            spent += time.process_time() - began
            self._start(made)
            self._top_up()
        return spent / calls

    def _start(self, assignments):
        for one in assignments:
            run = one.duration * self._rng.uniform(1 - self._noise, 1 + self._noise)
            heappush(self.ends, (one.assigned_at + run, one.number, one.id))
        return assignments

    def _top_up(self):
        pool = self.scheduler.pool
        while pool.task_counts["ready"] < READY:
            tasks = []
            for number, runtime in enumerate(self._rng.exponential(600, 20)):
                cpu, memory = REQUESTS[self._rng.integers(len(REQUESTS))]
                tasks.append(
                    TaskSpec(f"t{number}", runtime, resources={"cpu": cpu, "memory": memory})
                )
            self.scheduler.submit(pool.now, f"w{pool.totals.submitted}", build_workflow(tasks))
