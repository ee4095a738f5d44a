"""A pool's records as a trace that is fair to replay: in doubt, it favours what really happened."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from math import inf

from msgspec.structs import replace

from flowtime_core.limits import MAX_RUNTIME
from flowtime_core.records import OBSERVED, Assignment, Workflow
from flowtime_core.specs import MachineSpec, Needs, WorkflowSpec
from flowtime_model.online.history import as_measured
from flowtime_simulator.pool_trace import encode_pool_trace
from flowtime_simulator.workload import Arrival, Observed, ObservedAttempt

_GUESSES = ("pool_mean", "default")  # estimates that know nothing of the task


def snapshot(workflow: Workflow) -> Workflow:
    """A copy that later turns of the pool do not change. It works out its own `spec`."""
    attempts = {
        task: (*each[:-1], replace(each[-1])) if each[-1].is_open else each
        for task, each in workflow.attempts.items()
    }
    states, added = list(workflow.states), dict(workflow.added)
    return replace(
        workflow, attempts=attempts, states=states, added=added, omitted=set(workflow.omitted)
    )


def encode_trace(
    fleet: Sequence[MachineSpec], speeds: Mapping[str, float], workflows: Sequence[Workflow]
) -> bytes:
    """`speeds` are the machines' measured ones, which only a trace of observed work uses."""
    outcomes = list(map(_observed, workflows))
    if not any(a.state != "skipped" for outcome in outcomes for a in outcome.attempts):
        arrivals = [Arrival(w.submitted_at, _skipping(_as_submitted(w), w)) for w in workflows]
        return encode_pool_trace(fleet, arrivals)
    machines = {spec.id: replace(spec, speed=speeds[spec.id]) for spec in fleet}
    fastest = max((machine.speed for machine in machines.values()), default=1.0)
    arrivals = [
        Arrival(w.submitted_at, _as_it_ran(_as_submitted(w), w, machines, fastest))
        for w in workflows
    ]
    return encode_pool_trace(list(machines.values()), arrivals, outcomes)


def _observed(workflow: Workflow) -> Observed:
    attempts = [
        ObservedAttempt(a.task, a.state, a.machine or None, a.started_at, a.ended_at)
        for each in workflow.attempts.values()
        for a in each
        if a.policy == OBSERVED
    ]
    return Observed(workflow.flowtime, workflow.cost, attempts)


def _as_submitted(workflow: Workflow) -> WorkflowSpec:
    """With what has been seen since, where it gave no runtime, no bytes or no parents."""
    spec = workflow.spec
    if None in spec.nominal_runtimes:
        both = zip(spec.runtimes, as_measured(workflow).runtimes, strict=True)
        spec = replace(spec, runtimes=tuple(ran if given is None else given for given, ran in both))
    return _with_implied_parents(_with_outputs(spec, workflow), workflow)


def _with_outputs(spec: WorkflowSpec, workflow: Workflow) -> WorkflowSpec:
    outputs = {task: attempts[-1].output_bytes for task, attempts in workflow.attempts.items()}
    if not any(outputs.values()):
        return spec
    given = spec.input_bytes or [(None,) * len(parents) for parents in spec.parents]
    sizes = (
        tuple(outputs.get(p) if size is None else size for p, size in zip(*edges, strict=True))
        for edges in zip(spec.parents, given, strict=True)
    )
    return replace(spec, input_bytes=tuple(sizes))


def _with_implied_parents(spec: WorkflowSpec, workflow: Workflow) -> WorkflowSpec:
    """A task that came later and names no parent follows the last one to end before it began.

    Otherwise a replay would start, on arrival, tasks that nobody knew of yet.
    """
    later = range(len(workflow.submitted.ids), len(spec.ids))
    if not (orphans := [task for task in later if not spec.parents[task]]):
        return spec
    settled = [inf] * len(spec.ids)  # when it and its ancestors had ended: no edge goes back in it
    for task in workflow.spec.shape.order:
        above = (settled[parent] for parent in spec.parents[task])
        settled[task] = max([_ended_at(workflow, task), *above])
    ended = sorted((at, task) for task, at in enumerate(settled) if at < inf)
    parents, sizes = list(spec.parents), list(spec.input_bytes)
    for task in orphans:
        first = workflow.attempts.get(task, ())[:1]
        began = min((_began_at(attempt) for attempt in first), default=inf)
        # With one that ended at the same instant, each could be taken to follow the other.
        if before := bisect_right(ended, min((began, inf), (settled[task], -1))):
            parents[task] = (ended[before - 1][1],)
            if sizes:
                sizes[task] = (None,)
    return replace(spec, parents=tuple(parents), input_bytes=tuple(sizes))


def _skipping(spec: WorkflowSpec, workflow: Workflow) -> WorkflowSpec:
    """A skipped task takes no time, needs nothing, and neither fetches nor leaves data.

    A task that waited in vain for a failure stays as it is, since a replay skips it by itself.
    """
    skipped = {task for task, state in enumerate(workflow.states) if state == "skipped"}
    if not (skipped := skipped - (workflow.omitted & spec.contingent)):
        return spec
    runtimes, requires, needs = list(spec.runtimes), list(spec.requires), list(spec.needs)
    for task in skipped:
        runtimes[task], requires[task] = 0.0, ()
        if needs:
            needs[task] = Needs(tolerates=needs[task].tolerates)
    sizes = tuple(
        tuple(None if {task, p} & skipped else n for p, n in zip(above, own, strict=True))
        for task, (above, own) in enumerate(zip(spec.parents, spec.input_bytes, strict=False))
    )
    columns = {"runtimes": tuple(runtimes), "requires": tuple(requires), "needs": tuple(needs)}
    return replace(spec, input_bytes=sizes, **columns)


def _as_it_ran(
    spec: WorkflowSpec, workflow: Workflow, machines: Mapping[str, MachineSpec], fastest: float
) -> WorkflowSpec:
    """Each finished task takes, on the machine that ran it, as long as it really did.

    Nothing fails in a replay, so the conditions are dropped and the branches taken are kept.
    """
    spec = _skipping(replace(spec, conditions=()), workflow)
    runtimes, needs = list(spec.runtimes), list(spec.needs)
    for task, (*_, last) in workflow.attempts.items():
        if last.state != "finished":
            continue
        machine = machines.get(last.machine)
        speed = machine.speed if machine else last.speed if last.machine else fastest
        took = max(0.0, _held(spec, workflow, last, speed) - _fetch(spec, workflow, task, machine))
        by_kind = dict(spec.needs_of(task).runtimes)
        kind = machine.kind if machine else None
        expected = by_kind.get(kind or "", (runtimes[task] or 0.0) / speed)
        if by_kind:
            factor = took / expected if expected else 1.0
            scaled = {k: took if k == kind else s * factor for k, s in by_kind.items()}
            needs[task] = replace(
                needs[task], runtimes=tuple((k, min(s, MAX_RUNTIME)) for k, s in scaled.items())
            )
        if kind not in by_kind:
            runtimes[task] = min(took * speed, MAX_RUNTIME)
        elif (given := runtimes[task]) is not None:
            runtimes[task] = min(given * factor, MAX_RUNTIME)
    return replace(spec, runtimes=tuple(runtimes), needs=tuple(needs))


def _held(spec: WorkflowSpec, workflow: Workflow, last: Assignment, speed: float) -> float:
    """With no start reported: its estimate, or else all the time since it could have begun."""
    ended = last.ended_at or 0.0
    if last.started_at is not None:
        return ended - last.started_at
    earlier = [_ended_at(workflow, parent) for parent in spec.parents[last.index]]
    earlier += [attempt.ended_at or 0.0 for attempt in workflow.attempts[last.index][:-1]]
    most = ended - max([workflow.submitted_at, *(at for at in earlier if at <= ended)])
    return most if last.runtime_source in _GUESSES else min(most, last.runtime / speed)


def _fetch(spec: WorkflowSpec, workflow: Workflow, task: int, machine: MachineSpec | None) -> float:
    """The part of its time that a replay adds by itself."""
    if not (spec.input_bytes and machine and machine.bandwidth):
        return 0.0
    inputs = zip(
        map(workflow.last_attempt, spec.parents[task]), spec.input_bytes[task], strict=True
    )
    remote = sum(size or 0.0 for made, size in inputs if made and made.machine != machine.id)
    return remote / machine.bandwidth


def _began_at(attempt: Assignment) -> float:
    """The first that was known of it. A report may come long after what it tells of."""
    times = attempt.assigned_at, attempt.started_at, attempt.ended_at
    return min(at for at in times if at is not None)


def _ended_at(workflow: Workflow, task: int) -> float:
    last = workflow.last_attempt(task)
    if last is None or last.state not in ("finished", "skipped") or last.ended_at is None:
        return inf
    return last.ended_at
