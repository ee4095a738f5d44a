"""A pool's machines and workflows, as specs for a simulation."""

import math

from flowtime_core.limits import MAX_RUNTIME
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow import Workflow
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.machine import by_number
from flowtime_core.state.pool import Pool


def machines_up(pool: Pool) -> list[MachineSpec]:
    return [m.spec for m in sorted(pool.machines.values(), key=by_number) if m.state == "up"]


def as_estimated(workflow: Workflow) -> WorkflowSpec:
    """The workflow with the runtime estimates that the scheduler had as its tasks came."""
    spec = workflow.spec
    if workflow.estimates is None and not workflow.added:
        return spec
    # A task with only `runtimes` gets no `runtime`, which would let it run on every kind.
    runtimes = (
        None if profile.kinds else workflow.estimate_of(task)
        for task, profile in enumerate(spec.profiles)
    )
    return spec.with_column("runtime", runtimes)


def as_measured(workflow: Workflow) -> WorkflowSpec:
    """The workflow with measured runtimes at speed 1. Unfinished tasks keep their estimates."""
    estimated = as_estimated(workflow)
    runtimes = list(estimated.runtimes)
    for task, attempts in workflow.attempts.items():
        if runtimes[task] is None:
            continue
        measured = 0.0 if attempts[-1].state == "skipped" else attempts[-1].measured_runtime
        # A difference of two clock readings is off in its last digits.
        if measured is not None and not math.isclose(measured, runtimes[task] or 0, abs_tol=1e-6):
            runtimes[task] = min(measured, MAX_RUNTIME)
    exact = tuple(runtimes) == estimated.runtimes  # then the graph's indexes are shared
    return estimated if exact else estimated.with_column("runtime", runtimes)
