"""The least time that a finished workflow could have taken."""

from flowtime_core.records.attempt import NO_MACHINE, NOOP, Assignment
from flowtime_core.records.dag import longest_path
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.fleet import Fleet


def lower_bound(workflow: Workflow, fleet: Fleet) -> float:
    """The critical path with each task on the best machine that it may use, or that it did use.

    Where no runtime was given, or the given one was corrected, the measured one counts. A task that
    did not finish counts 0.
    """
    spec, shape = workflow.spec, workflow.shape
    last = [
        workflow.attempts[task][-1] if state == "finished" else None
        for task, state in enumerate(workflow.states)
    ]
    runtimes = list(map(_runtime_of, last))
    if not (spec.is_choosy or spec.noops):
        path = shape.critical_path if runtimes == shape.runtimes else longest_path(shape, runtimes)
        used = [attempt.speed for attempt in last if attempt and attempt.machine != NO_MACHINE]
        return path / (max([fleet.plain_top_speed, *used]) or 1.0)
    runs = [
        min(least, runtime / a.speed if a.kind_run is None or not runtime else a.kind_run)
        if a
        else 0.0
        for least, runtime, a in zip(fleet.least_runs(spec, runtimes), runtimes, last, strict=True)
    ]
    for task in spec.noops:
        waited = (attempt := last[task]) is not None and attempt.policy == NOOP
        runs[task] = spec.tasks[task].wait if waited else 0.0
    return longest_path(shape, runs)


def _runtime_of(attempt: Assignment | None) -> float:
    if attempt is None:
        return 0.0
    return attempt.runtime if attempt.runtime_source == "given" else attempt.measured_runtime or 0.0
