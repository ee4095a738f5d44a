"""Scenarios like a newcomer's first try: a new, tiny pool gets a few workflows, and no more."""

import numpy as np

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import WorkflowSpec, build_workflow
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.scenario import Scenario
from flowtime_simulator.generator.demands import with_requests
from flowtime_simulator.generator.fleets import generate_fleet
from flowtime_simulator.generator.workflows import SHAPES, generate_workflows


def draw_burst(rng: np.random.Generator) -> Scenario:
    """Draw 2 to 4 machines, and 1 to 5 small workflows that arrive at once or nearly."""
    count, size, has_capacities = rng.integers(1, 6), int(rng.integers(2, 5)), rng.random() < 0.15
    workflows = [_draw_workflow(rng) for _ in range(1 if rng.random() < 0.4 else count)]
    if has_capacities:
        fleet = generate_fleet(size, rng, capacities=True)
        workflows = [with_requests(workflow, rng) for workflow in workflows]
    else:
        fleet = _draw_fleet(size, rng)
    path = workflows[0].shape.critical_path / max(machine.speed for machine in fleet)
    gaps = (np.zeros(count), np.full(count, 0.1), rng.exponential(rng.random() * path / 2, count))
    times = gaps[rng.integers(len(gaps))].cumsum().tolist()
    trace = [Arrival(at, workflows[place % len(workflows)]) for place, at in enumerate(times)]
    return Scenario(trace, fleet, "hold" if has_capacities or rng.random() < 0.7 else "queue")


def _draw_fleet(size: int, rng: np.random.Generator) -> list[MachineSpec]:
    if rng.random() < 0.6:
        speeds = rng.choice([0.5, 1.0, 1.0, 1.0, 2.0, 2.0, 3.0, 4.0, 4.0, 8.0], size)
    else:
        speeds = np.exp(rng.uniform(0, rng.uniform(0.3, 2.5), size))
    slots = rng.choice([1, 2, 4], size) if rng.random() < 0.25 else np.ones(size, int)
    pairs = enumerate(zip(speeds.tolist(), slots.tolist(), strict=True))
    return [MachineSpec(f"m{number}", speed, slots) for number, (speed, slots) in pairs]


def _draw_workflow(rng: np.random.Generator) -> WorkflowSpec:
    if rng.random() < 0.4:
        return generate_workflows(1, rng, (*SHAPES, "pipeline"), range(8, 31))[0]
    # People who try a scheduler write chains, fans and diamonds of a few round runtimes.
    size, density = rng.integers(1, 13 if rng.random() < 0.5 else 6), rng.uniform(0.1, 0.8)
    runtimes = rng.uniform(5, 100, size) if rng.random() < 0.5 else rng.lognormal(3, 1, size)
    runtimes = np.ceil(runtimes / (step := rng.choice([0.01, 1, 10]))) * step
    is_chain, tasks = rng.random() < 0.2, []
    for place, runtime in enumerate(runtimes.tolist()):
        earlier = range(max(place - (1 if is_chain else 4), 0), place)
        parents = [f"t{one}" for one in earlier if is_chain or rng.random() < density]
        tasks.append(TaskSpec(f"t{place}", runtime, parents=parents))
    return build_workflow(tasks)
