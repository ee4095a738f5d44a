"""A makespan that no schedule can beat."""

from collections import defaultdict
from collections.abc import Sequence

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.state.fleet import Fleet
from flowtime_formats.traces.arrivals import Trace


def least_makespan(trace: Trace, fleet: Sequence[MachineSpec]) -> float:
    """Take the largest bound: from the longest path, the total work, or one machine's own work."""
    index, began = Fleet((machine, True) for machine in fleet), min(at for at, _ in trace)
    bounds = [at - began + index.lower_bound(workflow) for at, workflow in trace]
    seconds, work = defaultdict[int, float](float), 0.0
    for _, workflow in trace:
        runs = index.least_runs(workflow, workflow.shape.runtimes)
        for task, run in enumerate(runs):
            seconds[index.eligible(workflow.profiles[task])] += run
            work += 0.0 if workflow.tasks[task].runtimes else workflow.shape.runtimes[task]
    bounds += [seconds[index.named([machine.id])] / machine.slots for machine in fleet]
    bounds.append(sum(seconds.values()) / sum(machine.slots for machine in fleet))
    return max(*bounds, work / sum(machine.speed * machine.slots for machine in fleet))
