"""What tasks really use, and samples that are slow at every step. Both fit any shape."""

from collections import Counter
from functools import cache
from math import exp, log
from statistics import fmean
from typing import NamedTuple
from zlib import crc32

import numpy as np

from flowtime_core.limits import MAX_RUNTIME
from flowtime_core.records.use import Use, cores_and_bytes
from flowtime_core.records.workflow_spec import WorkflowSpec

# Fitted to the Nextflow traces of three full-size nf-core runs, in which tasks use about a third
# of their memory and 60% of their cores. A spread is the standard deviation of the logarithm.
_CORE_SHARES, _CORE_SPREADS = (0.15, 1.05), (0.02, 0.3)
_MEMORY_SHARES, _MEMORY_SPREADS = (0.03, 0.7), (0.01, 1.0)
_ABOVE_USUAL = 0.5  # A program has only so many threads and buffers, so use strays less upwards.
_MAX_DEVIATIONS = 2.5


class _Program(NamedTuple):
    """The shares of their request that the tasks of one type use."""

    core_share: float
    core_spread: float
    memory_share: float
    memory_spread: float


def with_use(workflow: WorkflowSpec, rng: np.random.Generator, seed: int) -> WorkflowSpec:
    """Make each task use a share of its request.

    The usual share follows from `seed` and the type, so all the workflows of a trace agree on it.
    """
    draws, uses = rng.standard_normal((len(workflow.ids), 2)), []
    draws[draws > 0] *= _ABOVE_USUAL
    for task, (for_cores, for_memory) in zip(workflow.tasks, draws.tolist(), strict=True):
        program, (cores, memory) = _program(seed, task.type or ""), cores_and_bytes(task.resources)
        cores *= min(1.0, program.core_share * exp(program.core_spread * for_cores))
        memory *= min(1.0, program.memory_share * exp(program.memory_spread * for_memory))
        uses.append(Use(round(cores, 2), float(round(memory))) if cores or memory else None)
    return workflow.with_column("used", uses)


def with_slow_samples(
    workflow: WorkflowSpec, rng: np.random.Generator, spread: float
) -> WorkflowSpec:
    """Scale each sample's runtimes by one log-normal factor, which has this spread.

    A task has the samples of its parents, apart from parents that it shares with other tasks of its
    type. If that leaves none, it begins a sample.
    """
    types, parents = workflow.types, workflow.parents
    readers = Counter((parent, task.type) for task in workflow.tasks for parent in task.parents)
    draws = rng.standard_normal(len(types)).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    logs = (spread * draws).tolist()
    for task in workflow.shape.order:
        if own := [logs[parent] for parent in parents[task] if readers[parent, types[task]] == 1]:
            logs[task] = fmean(own)
    pairs = zip(workflow.shape.runtimes, logs, strict=True)
    runtimes = (min(round(runtime * exp(size), 3), MAX_RUNTIME) for runtime, size in pairs)
    return workflow.with_column("runtime", runtimes)


@cache
def _program(seed: int, task_type: str) -> _Program:
    rng = np.random.default_rng([seed, crc32(task_type.encode())])

    def on_a_log_scale(low: float, high: float) -> float:
        return exp(rng.uniform(log(low), log(high)))

    return _Program(
        rng.uniform(*_CORE_SHARES),
        on_a_log_scale(*_CORE_SPREADS),
        on_a_log_scale(*_MEMORY_SHARES),
        on_a_log_scale(*_MEMORY_SPREADS),
    )
