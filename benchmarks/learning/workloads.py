"""The pools and traces of `benchmarks.learning.online`."""

import numpy as np

from benchmarks.common.runs import paper_workflows
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.scenario import Scenario
from flowtime_model.training.generated import rate_for_load
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.gpus import GPU_FLEET, needing_gpus
from flowtime_simulator.generator.workflows import generate_workflows

# Each half of the trace: its shapes, and the share of the fleet's capacity that it asks for.
HALVES = (
    (("montage", "cybershake", "layered"), 0.4),
    (("inspiral", "sipht", "epigenomics"), 0.55),
)

_KINDS = 30


def changing_pool(count: int, seed: int) -> Scenario:
    """The rate and the mix both change after half of the workflows."""
    rng, trace = np.random.default_rng([6, seed]), list[Arrival]()
    for shapes, load in HALVES:
        mix = [needing_gpus(workflow) for workflow in generate_workflows(_KINDS, rng, shapes)]
        rate = rate_for_load(load, mix, GPU_FLEET)
        start = trace[-1].at if trace else 0.0
        half = generate_trace(rate, count // 2, int(rng.integers(2**31)), mix)
        trace += [Arrival(start + at, workflow) for at, workflow in half]
    return Scenario(trace, GPU_FLEET, "hold")


def paper_setting(count: int, seed: int) -> Scenario:
    """Where the paper gains most online: 6x4 machines, and 9 workflows an hour."""
    return Scenario(generate_trace(9, count, seed, paper_workflows()), read_fleet("6x4"), "queue")
