"""Exports a pool's records as a trace.

Where a record is unclear, the trace assumes what is harder for a replay. So a comparison with
what really happened never flatters Flowtime.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from math import inf

from msgspec.structs import replace

from flowtime_core.limits import MAX_RUNTIME
from flowtime_core.records.attempt import OBSERVED, Assignment
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import Task
from flowtime_core.records.workflow import Workflow
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.traces.arrivals import Arrival, Observed, ObservedAttempt
from flowtime_formats.traces.history import as_measured
from flowtime_formats.traces.pool_trace import encode_pool_trace
from flowtime_formats.traces.roster import Roster

_GUESSES = ("pool_mean", "default")  # estimates that know nothing of the task


def snapshot(workflow: Workflow) -> Workflow:
    """Copy a workflow, so that later changes to the pool do not reach the copy."""
    attempts = {
        task: (*each[:-1], replace(each[-1])) if each[-1].is_open else each
        for task, each in workflow.attempts.items()
    }
    states, added = list(workflow.states), dict(workflow.added)
    return replace(
        workflow, attempts=attempts, states=states, added=added, omitted=set(workflow.omitted)
    )


def encode_trace(
    roster: Roster,
    speeds: Mapping[str, float],
    workflows: Sequence[Workflow],
    limits: Mapping[str, int] = {},
) -> bytes:
    """Write a pool's trace. `speeds` are used only if another scheduler placed the work."""
    outcomes = list(map(_observed, workflows))
    changes, ends = roster.changes, [workflow.finished_at for workflow in workflows]
    if not any(a.state != "skipped" for outcome in outcomes for a in outcome.attempts):
        arrivals = [Arrival(w.submitted_at, _with_skips(_completed(w), w)) for w in workflows]
        return encode_pool_trace(roster.machines, arrivals, (), limits, changes, ends)
    machines = {m.id: replace(m, speed=speeds.get(m.id, m.speed)) for m in roster.machines}
    fastest = max((machine.speed for machine in machines.values()), default=1.0)
    arrivals = [
        Arrival(w.submitted_at, _as_it_ran(_completed(w), w, machines, fastest)) for w in workflows
    ]
    return encode_pool_trace(list(machines.values()), arrivals, outcomes, limits, changes, ends)


def _observed(workflow: Workflow) -> Observed:
    attempts = [
        ObservedAttempt(a.task, a.public_state, a.machine or None, a.started_at, a.ended_at)
        for each in workflow.attempts.values()
        for a in each
        if a.policy == OBSERVED and not workflow.task(a.index).noop
    ]
    return Observed(workflow.flowtime, workflow.cost, attempts)


def _completed(workflow: Workflow) -> WorkflowSpec:
    """Give the workflow's spec, with missing runtimes, bytes and parents taken from its run."""
    spec = workflow.spec
    if None in spec.nominal_runtimes:
        both = zip(spec.runtimes, as_measured(workflow).runtimes, strict=True)
        spec = spec.with_column("runtime", (ran if given is None else given for given, ran in both))
    return _with_implied_parents(_with_outputs(_with_use(spec, workflow), workflow), workflow)


def _with_use(spec: WorkflowSpec, workflow: Workflow) -> WorkflowSpec:
    lasts = (attempts[-1] for attempts in workflow.attempts.values())
    used = {last.index: last.used for last in lasts if last.used and last.state == "finished"}
    return spec.with_column("used", map(used.get, range(len(spec.ids)))) if used else spec


def _with_outputs(spec: WorkflowSpec, workflow: Workflow) -> WorkflowSpec:
    outputs = {task: attempts[-1].output_bytes for task, attempts in workflow.attempts.items()}
    if not any(outputs.values()):
        return spec

    def inputs(task: Task) -> tuple[float | None, ...]:
        edges = zip_longest(task.parents, task.input_bytes)
        return tuple(outputs.get(parent) if size is None else size for parent, size in edges)

    return spec.with_column("input_bytes", map(inputs, spec.tasks))


def _with_implied_parents(spec: WorkflowSpec, workflow: Workflow) -> WorkflowSpec:
    """A task that came later and names no parent follows the last one to end before it began.

    Otherwise a replay would start, on arrival, tasks that nobody knew of yet.
    """
    later = range(len(workflow.submitted.ids), len(spec.ids))
    if not (orphans := [task for task in later if not spec.parents[task]]):
        return spec
    # This is when a task and all its ancestors had ended. It never falls along an edge, so edges
    # that follow it cannot form a cycle.
    settled = [inf] * len(spec.ids)
    for task in workflow.spec.shape.order:
        above = (settled[parent] for parent in spec.parents[task])
        settled[task] = max([_ended_at(workflow, task), *above])
    ended = sorted((at, task) for task, at in enumerate(settled) if at < inf)
    parents = list(spec.parents)
    for task in orphans:
        first = workflow.attempts.get(task, ())[:1]
        began = min((_began_at(attempt) for attempt in first), default=inf)
        # With one that ended at the same instant, each could be taken to follow the other.
        if before := bisect_right(ended, min((began, inf), (settled[task], -1))):
            parents[task] = (ended[before - 1][1],)
    return spec.with_column("parents", parents)


def _with_skips(spec: WorkflowSpec, workflow: Workflow) -> WorkflowSpec:
    """A skipped task takes no time, needs nothing, and neither fetches nor leaves data.

    A task that runs only after a failure stays as it is, since a replay skips it by itself.
    """
    skipped = {task for task, state in enumerate(workflow.states) if state == "skipped"}
    if not (skipped := skipped - (workflow.omitted & spec.contingent)):
        return spec
    tasks = []
    for place, task in enumerate(spec.tasks):
        if place in skipped:
            task = replace(task, runtime=0.0, runtimes=(), input_bytes=(), max_attempts=None)
            task = replace(task, requires=(), avoids=(), resources=(), used=None)
            task = replace(task, holds=(), wait=0.0)
        edges = zip(task.parents, task.input_bytes, strict=False)
        sizes = tuple(None if parent in skipped else size for parent, size in edges)
        tasks.append(replace(task, input_bytes=sizes))
    return replace(spec, tasks=tuple(tasks))


def _as_it_ran(
    spec: WorkflowSpec, workflow: Workflow, machines: Mapping[str, MachineSpec], fastest: float
) -> WorkflowSpec:
    """Each finished task takes, on the machine that ran it, as long as it really did.

    Nothing fails in a replay, so the conditions are dropped and the branches taken are kept.
    """
    plain = (replace(t, after=(), allow_failure=False, exit_handler=False) for t in spec.tasks)
    spec = _with_skips(replace(spec, tasks=tuple(plain)), workflow)
    tasks = list(spec.tasks)
    for place, (*_, last) in workflow.attempts.items():
        if last.state == "finished":
            machine = machines.get(last.machine)
            speed = machine.speed if machine else last.speed if last.machine else fastest
            took = _time_on_machine(spec, workflow, last, speed) - _fetch_seconds(
                tasks[place], workflow, machine
            )
            kind = machine.kind if machine else None
            tasks[place] = _scaled_to(tasks[place], max(0.0, took), speed, kind)
    return replace(spec, tasks=tuple(tasks))


def _scaled_to(task: Task, took: float, speed: float, kind: str | None) -> Task:
    """Scale the task's runtimes so that it takes `took` seconds on such a machine."""
    by_kind = dict(task.runtimes)
    expected = by_kind.get(kind or "", (task.runtime or 0.0) / speed)
    factor = took / expected if expected else 1.0
    scaled = ((k, took if k == kind else seconds * factor) for k, seconds in task.runtimes)
    runtime = took * speed if kind not in by_kind else task.runtime and task.runtime * factor
    return replace(
        task,
        runtime=runtime and min(runtime, MAX_RUNTIME),
        runtimes=tuple((k, min(seconds, MAX_RUNTIME)) for k, seconds in scaled),
    )


def _time_on_machine(
    spec: WorkflowSpec, workflow: Workflow, last: Assignment, speed: float
) -> float:
    """Give the time that an attempt ran. If no start was reported, estimate it."""
    ended = last.ended_at or 0.0
    if last.started_at is not None:
        return ended - last.started_at
    earlier = [_ended_at(workflow, parent) for parent in spec.parents[last.index]]
    earlier += [attempt.ended_at or 0.0 for attempt in workflow.attempts[last.index][:-1]]
    most = ended - max([workflow.submitted_at, *(at for at in earlier if at <= ended)])
    return most if last.runtime_source in _GUESSES else min(most, last.runtime / speed)


def _fetch_seconds(task: Task, workflow: Workflow, machine: MachineSpec | None) -> float:
    """Give the time that a replay will add for fetching the task's inputs."""
    if not (task.input_bytes and machine and machine.bandwidth):
        return 0.0
    inputs = zip(map(workflow.last_attempt, task.parents), task.input_bytes, strict=True)
    remote = sum(size or 0.0 for made, size in inputs if made and made.machine != machine.id)
    return remote / machine.bandwidth


def _began_at(attempt: Assignment) -> float:
    """Give the attempt's earliest time, since a late report may predate its assignment."""
    times = attempt.assigned_at, attempt.started_at, attempt.ended_at
    return min(at for at in times if at is not None)


def _ended_at(workflow: Workflow, task: int) -> float:
    last = workflow.last_attempt(task)
    if last is None or last.state not in ("finished", "skipped") or last.ended_at is None:
        return inf
    return last.ended_at
