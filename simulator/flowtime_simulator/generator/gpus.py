"""A pool whose fastest machines are few, and some of whose tasks need one.

It pays there to keep those machines free for later arrivals, and how much depends on the traffic.
So the demo and the benchmarks show online learning on it.
"""

from collections import defaultdict

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow_spec import WorkflowSpec

GPU = {"gpu": "yes"}
GPU_FLEET = [MachineSpec(f"gpu-{n}", 6.0, labels=GPU) for n in range(4)] + [
    MachineSpec(f"cpu-{speed}-{n}", float(speed)) for speed in (4, 2, 1) for n in range(7)
]

_GPU_SHARE = 0.3  # of a workflow's work, at most


def needing_gpus(workflow: WorkflowSpec) -> WorkflowSpec:
    """Its heaviest stages need a GPU, as many of them as fit in the share."""
    work = defaultdict[str | None, float](float)
    for stage, runtime in zip(workflow.types, workflow.shape.runtimes, strict=True):
        work[stage] += runtime
    room, on_gpu = _GPU_SHARE * workflow.shape.total_runtime, set()
    for stage, seconds in sorted(work.items(), key=lambda item: -item[1]):
        if seconds <= room:
            room -= seconds
            on_gpu.add(stage)
    needs = tuple(tuple(GPU.items()) if stage in on_gpu else () for stage in workflow.types)
    return workflow.with_column("requires", needs)
