"""Requests, data, labels and runtimes by kind for any workflow. They are drawn by task type."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from flowtime_core import limits
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow_spec import WorkflowSpec

GIB = 2**30
MOST_CORES, MOST_GIB_A_CORE = 16, 8
SCARCE_LABEL = ("accelerator", "gpu")
BANDWIDTH = 125e6  # bytes a second: a gigabit link

# Recorded runs name no requests, so these are an assumption: long stages tend to ask for more.
_CORES = {1: 0.35, 2: 0.25, 4: 0.15, 6: 0.08, 8: 0.09, 12: 0.05, MOST_CORES: 0.03}
_GIB_A_CORE = (1, 2, 4, 6, MOST_GIB_A_CORE)
_CORES_FOLLOW_RUNTIME = 0.6

# The cores and GiB that the tasks of three full-size nf-core runs ask for, and how often.
_PIPELINE_REQUESTS = {
    (1, 6): 0.2,
    (2, 12): 0.12,
    (4, 16): 0.12,
    (6, 36): 0.25,
    (10, 8): 0.05,
    (12, 72): 0.2,
    (24, 60): 0.06,
}

# Outputs are log-normal, as fitted to the recorded runs. A spread is of the logarithm.
_MEDIAN_BYTES = 35e3
_WORKFLOW_SPREAD, _STAGE_SPREAD, _TASK_SPREAD = 1.5, 3.2, 0.5
_BYTES_FOLLOW_RUNTIME = 0.45
_MAX_DEVIATIONS = 2.0


def with_requests(
    workflow: WorkflowSpec, rng: np.random.Generator, like_nf_core: bool = False
) -> WorkflowSpec:
    """Give each task a request for `cpu` and `memory`. Tasks of one type ask for the same."""
    stage_of, weights = _stages(workflow)
    table = _PIPELINE_REQUESTS if like_nf_core else _CORES
    edges = [NormalDist().inv_cdf(share) for share in np.cumsum(list(table.values()))[:-1]]
    picks = np.searchsorted(edges, _correlated(weights, _CORES_FOLLOW_RUNTIME, rng))
    if like_nf_core:
        cores, memory = (np.array(list(table))[picks] * (1, GIB)).T
    else:
        cores = np.array(list(table))[picks]
        memory = cores * rng.choice(_GIB_A_CORE, len(cores)) * GIB
    requests = [
        (("cpu", cpu * 1000), ("memory", size * 1000))
        for cpu, size in zip(cores.tolist(), memory.tolist(), strict=True)
    ]
    return workflow.with_column("resources", (requests[stage] for stage in stage_of))


def with_data(
    workflow: WorkflowSpec, rng: np.random.Generator, fetch_share: float | None = None
) -> WorkflowSpec:
    """Each edge carries its parent's output.

    The sizes are like recorded ones, which are too small to matter on most links. With
    `fetch_share`, fetching every edge at `BANDWIDTH` takes that share of the total runtime.
    """
    if not workflow.edges:
        return workflow
    stage_of, weights = _stages(workflow)
    of_stages = _correlated(weights, _BYTES_FOLLOW_RUNTIME, rng)
    logs = _STAGE_SPREAD * of_stages.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)[stage_of]
    logs += _WORKFLOW_SPREAD * rng.standard_normal() + _TASK_SPREAD * rng.standard_normal(len(logs))
    outputs = _MEDIAN_BYTES * np.exp(logs)
    if fetch_share is not None:
        moved = outputs[[parent for parents in workflow.parents for parent in parents]].sum()
        outputs *= fetch_share * BANDWIDTH * workflow.shape.total_runtime / moved
    sizes = np.ceil(outputs).clip(0, limits.MAX_BYTES).tolist()
    inputs = (tuple(sizes[parent] for parent in parents) for parents in workflow.parents)
    return workflow.with_column("input_bytes", inputs)


def with_scarce_label(workflow: WorkflowSpec, rng: np.random.Generator) -> WorkflowSpec:
    """Make the tasks of one of the longer types require `SCARCE_LABEL`."""
    stage_of, weights = _stages(workflow)
    chosen = rng.choice(np.flatnonzero(weights >= np.median(weights)))
    labels = ((SCARCE_LABEL,) if stage == chosen else () for stage in stage_of)
    return workflow.with_column("requires", labels)


def with_kind_runtimes(
    workflow: WorkflowSpec, fleet: Sequence[MachineSpec], rng: np.random.Generator, spread: float
) -> WorkflowSpec:
    """Make each type faster or slower on each kind of machine than that kind's speed would."""
    speeds = sorted({m.kind: m.speed for m in fleet if m.kind is not None}.items())
    stage_of, weights = _stages(workflow)
    factors = rng.lognormal(0, spread, (len(weights), len(speeds))).tolist()
    runtimes = (
        tuple(
            (kind, runtime * factor / speed)
            for (kind, speed), factor in zip(speeds, factors[stage], strict=True)
        )
        for stage, runtime in zip(stage_of, workflow.shape.runtimes, strict=True)
    )
    return workflow.with_column("runtimes", runtimes)


def _stages(workflow: WorkflowSpec) -> tuple[np.ndarray, np.ndarray]:
    """Number the tasks' types, and give each type's mean runtime as a standard score."""
    _, stage_of = np.unique([kind or "" for kind in workflow.types], return_inverse=True)
    logs = np.log1p(np.bincount(stage_of, workflow.shape.runtimes) / np.bincount(stage_of))
    return stage_of, (logs - logs.mean()) / (logs.std() or 1)


def _correlated(scores: np.ndarray, correlation: float, rng: np.random.Generator) -> np.ndarray:
    own = rng.standard_normal(len(scores))
    correlated: np.ndarray = correlation * scores + (1 - correlation**2) ** 0.5 * own
    return correlated
