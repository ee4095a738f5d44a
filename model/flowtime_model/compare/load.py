"""How much of a fleet workflows take."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from statistics import fmean

import numpy as np

from flowtime_core.records.amounts import ONE, Requests
from flowtime_core.records.machine_spec import MachineSpec, cpu_request
from flowtime_core.records.task import Profile
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.traces.arrivals import Trace
from flowtime_simulator.generator.demands import with_requests


def load_of(trace: Trace, fleet: Sequence[MachineSpec]) -> float:
    """Divide the arriving work by the fleet's capacity. It is infinite if all arrives at once."""
    times = [at for at, _ in trace]
    if max(times) == min(times):
        return math.inf
    rate = (len(trace) - 1) / (max(times) - min(times))
    return rate * mean_work([workflow for _, workflow in trace], fleet)


def mean_work(workflows: Sequence[WorkflowSpec], fleet: Sequence[MachineSpec]) -> float:
    """Give a workflow's mean work in seconds of the whole fleet, by tasks' dominant shares."""
    # What each kind of machine supplies, at speed 1.
    plain = sum(one.speed * one.slots for one in fleet if one.capacity is None)
    slots = sum(one.speed * one.slots for one in fleet if one.capacity is not None)
    supply = defaultdict[str, float](float)
    for machine in fleet:
        occupied = dict(machine.occupied)
        for name, amount in machine.capacity or ():
            supply[name] += machine.speed * max(0, amount - occupied.get(name, 0))

    @cache
    def share_of(resources: Requests) -> float:
        held = resources or cpu_request(ONE if supply["cpu"] else 0)
        at_once = min([slots, *(supply[name] / need for name, need in held if need)])
        if not (slots and any(need for _, need in resources)):
            at_once += plain
        return 1 / at_once if at_once else 0.0

    def work_of(workflow: WorkflowSpec) -> float:
        runtimes = enumerate(workflow.shape.runtimes)
        return sum(run * share_of(workflow.tasks[task].resources) for task, run in runtimes)

    works = {key: work_of(one) for key, one in {id(one): one for one in workflows}.items()}
    return fmean(works[id(workflow)] for workflow in workflows)


def with_fitting_requests(
    workflows: Sequence[WorkflowSpec], fleet: Sequence[MachineSpec], rng: np.random.Generator
) -> list[WorkflowSpec]:
    """Give generated tasks requests, without which each would hold just one cpu.

    One that fits no machine is cut down to the one with the most cores.
    """
    usable = [machine for machine in fleet if not machine.taints] or fleet
    largest = max((dict(one.capacity or ()) for one in usable), key=lambda c: c.get("cpu", 0))

    @cache
    def fitted(resources: Requests) -> Requests:
        if any(machine.admits(Profile(resources=resources)) for machine in usable):
            return resources
        return tuple((r, min(n, largest[r])) for r, n in resources if r in largest)

    asking = (with_requests(workflow, rng) for workflow in workflows)
    return [
        one.with_column("resources", (fitted(task.resources) for task in one.tasks))
        for one in asking
    ]
