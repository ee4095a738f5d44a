"""The pools and traces of `benchmarks.learning.online`."""

from collections import Counter

import numpy as np

from benchmarks.common.runs import paper_workflows
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.scenario import Scenario
from flowtime_model.training.generated import rate_for_load
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.workflows import generate_workflows

GPU = {"gpu": "yes"}
# The fastest machines are few, and some tasks need one.
GPU_FLEET = [MachineSpec(f"gpu-{n}", 6.0, labels=GPU) for n in range(4)] + [
    MachineSpec(f"cpu-{speed}-{n}", float(speed)) for speed in (4, 2, 1) for n in range(7)
]
# Each half of the trace: its shapes, and the share of the fleet's capacity that it asks for.
HALVES = (
    (("montage", "cybershake", "layered"), 0.4),
    (("inspiral", "sipht", "epigenomics"), 0.55),
)

_KINDS = 30
_GPU_SHARE = 0.3  # of a workflow's work, at most


def changing_pool(count: int, seed: int) -> Scenario:
    """The rate and the mix both change after half of the workflows."""
    rng, trace = np.random.default_rng([6, seed]), list[Arrival]()
    for shapes, load in HALVES:
        mix = [_needing_gpus(workflow) for workflow in generate_workflows(_KINDS, rng, shapes)]
        rate = rate_for_load(load, mix, GPU_FLEET)
        start = trace[-1].at if trace else 0.0
        half = generate_trace(rate, count // 2, int(rng.integers(2**31)), mix)
        trace += [Arrival(start + at, workflow) for at, workflow in half]
    return Scenario(trace, GPU_FLEET, "hold")


def paper_setting(count: int, seed: int) -> Scenario:
    """Where the paper gains most online: 6x4 machines, and 9 workflows an hour."""
    return Scenario(generate_trace(9, count, seed, paper_workflows()), read_fleet("6x4"), "queue")


def _needing_gpus(workflow: WorkflowSpec) -> WorkflowSpec:
    """Its heaviest stages need a GPU, as many of them as fit in the share."""
    work = Counter[str | None]()
    for stage, runtime in zip(workflow.types, workflow.shape.runtimes, strict=True):
        work[stage] += runtime
    room, on_gpu = _GPU_SHARE * workflow.shape.total_runtime, set()
    for stage, seconds in work.most_common():
        if seconds <= room:
            room -= seconds
            on_gpu.add(stage)
    needs = tuple(tuple(GPU.items()) if stage in on_gpu else () for stage in workflow.types)
    return workflow.with_column("requires", needs)
