"""Plays the hour on a small fleet, and gives each policy's flowtimes.

One call for assignments follows all that happens in each second, as in the replay through the API.
"""

import gc
import time
from argparse import ArgumentParser
from math import inf

import numpy as np

from benchmarks.common.checks import Checks
from benchmarks.common.tables import print_table
from benchmarks.production.hour import MACHINE, read_jobs
from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_model.actor import load_actor
from flowtime_planner.policy import BASELINES, RULES
from flowtime_planner.simulate.rollout import FutureWorkflow, Rollout
from flowtime_simulator.simulation import LocalScheduler

checks = Checks("production.flowtimes")


def rollout_on(machines, future, by_arrival):
    scheduler, capacity = LocalScheduler(RULES["slack"]), read_amounts("a machine", MACHINE)
    for number in range(machines):
        spec = MachineSpec(f"m{number}", 1.0, MAX_SLOTS, capacity=capacity)
        scheduler.put_machine(0.0, spec, "up")
    rollout = Rollout(scheduler.pool, future, by_arrival=by_arrival)
    rollout.state.run.batches = True
    return rollout


def row_of(name, flowtimes, cost=""):
    return name, flowtimes.mean(), np.percentile(flowtimes, 95), flowtimes.max(), cost


def played(name, rollout, planner, means):
    began = time.process_time()
    result = rollout.play(planner)
    means[name] = result.flowtimes.mean()
    return row_of(name, result.flowtimes, 1e6 * (time.process_time() - began) / result.decisions)


def rows(future, machines, every_machine, means):
    yield row_of("Lower bound", np.array([one.actual.shape.critical_path for one in future]))
    rollout = rollout_on(machines, future, by_arrival=False)
    planners = {"`slack`": RULES["slack"], "The actor": load_actor()}
    for name, planner in planners.items():
        yield played(name, rollout, planner, means)
    if every_machine:
        rollout.state.pool.families = 0
        for name, planner in planners.items():
            yield played(f"{name}, scoring every machine", rollout, planner, means)
    del rollout
    yield played("`kube`", rollout_on(machines, future, by_arrival=True), BASELINES["kube"], means)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=inf, help="play only the first jobs")
    parser.add_argument("--machines", type=int, default=650, help="of the real size")
    parser.add_argument("--every-machine", action="store_true", help="also score every machine")
    options, means, future = checks.parse(parser, "every_machine"), {}, []
    gc.disable()  # The 3 million tasks are never garbage.
    for job in read_jobs(options.seconds):
        spec = build_workflow(list(job.tasks()))
        future.append(FutureWorkflow(job.at, spec, spec))
    print_table(
        f"Flowtimes in seconds of {len(future):,} jobs on {options.machines:,} machines",
        ["Policy", "Mean", "95th percentile", "Worst", "µs of CPU for a task"],
        rows(future, options.machines, options.every_machine, means),
    )
    for name in ("`slack`", "The actor"):
        checks.hold(f"{name.strip('`').lower()} over kube", means[name] / means["`kube`"])
        if options.every_machine:
            ratio = means[name] / means[f"{name}, scoring every machine"]
            print(f"{name} takes {ratio:.4f} times as long as when it scores every machine")
            checks.require(ratio <= 1.01, f"{name} loses {ratio - 1:.1%} by scoring few machines")
    checks.finish()


if __name__ == "__main__":
    main()
