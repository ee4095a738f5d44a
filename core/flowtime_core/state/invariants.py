"""Everything that must be true of a pool between commands, checked the slow way."""

import math
from collections import Counter

from flowtime_core.errors import InvariantError
from flowtime_core.records.amounts import parts
from flowtime_core.records.attempt import Assignment, workflow_key_of
from flowtime_core.records.workflow import ENDED, Workflow
from flowtime_core.state import timers
from flowtime_core.state.conditions import ruled_out_by
from flowtime_core.state.holdings import Holdings
from flowtime_core.state.machine import Machine, by_number
from flowtime_core.state.pool import Pool


def validate(pool: Pool) -> None:
    for workflow in pool.workflows.values():
        _validate_workflow(pool, workflow)
    for machine in pool.machines.values():
        _validate_machine(pool, machine)
    _validate_assignments(pool)
    _validate_callers(pool)
    _validate_indexes(pool)
    _validate_limits(pool)


def _validate_workflow(pool: Pool, workflow: Workflow) -> None:
    name, states = f"workflow {workflow.id!r}", workflow.states
    _require(workflow.state == "running", f"{name} is live, but {workflow.state}")
    left = sum(state not in ENDED for state in states)
    _require(workflow.remaining == left, f"{name} counts {workflow.remaining} of {left} left")
    _require(left > 0 or workflow.is_open, f"{name} has nothing left, but is live")
    indexes = (workflow.places, workflow.edges) == (workflow.spec.index_of, workflow.spec.edges)
    _require(indexes, f"{name} has lost count of its tasks or edges")
    runtimes = workflow.shape.runtimes
    for counted, among in (
        (workflow.ready_work, ("ready",)),
        (workflow.unassigned_work, ("ready", "blocked")),
    ):
        work = sum(run for run, state in zip(runtimes, states, strict=True) if state in among)
        close = math.isclose(counted, work, abs_tol=1e-9 * max(1, workflow.shape.total_runtime))
        _require(close, f"{name} counts {counted} s of {among} work, not {work}")
    for task in range(len(states)):
        _validate_task(pool, workflow, task)


def _validate_task(pool: Pool, workflow: Workflow, task: int) -> None:
    state, attempts = workflow.states[task], workflow.attempts.get(task, ())
    parents = [workflow.states[parent] for parent in workflow.spec.parents[task]]
    history = ", ".join(f"{attempt.state} on {attempt.machine}" for attempt in attempts)
    name = f"task {workflow.spec.ids[task]!r} of {workflow.id!r} ({state}; attempts: {history})"
    unmet = sum(map(workflow.blocks_children, workflow.spec.parents[task]))
    _require(workflow.unmet[task] == unmet, f"{name} miscounts the parents that hold it back")
    verdicts = {ruled_out_by(workflow, parent, task) for parent in workflow.spec.parents[task]}
    is_noop = workflow.task(task).noop
    has_timer = is_noop and state == "blocked" and not unmet and task not in workflow.paused
    _require(has_timer == (task in workflow.timers), f"{name} has its timer wrongly on or off")
    if state in ("blocked", "ready"):  # An orchestrator may force any other state.
        _require((state == "blocked") == (unmet > 0 or is_noop), f"{name} has {unmet} such parents")
        _require(verdicts <= {None}, f"{name} has parents {parents}")
    elif workflow.was_ruled_out(task):
        _require(state in verdicts, f"{name} has parents {parents}")
    elif state == "failed":
        _require(attempts[-1].is_charged or attempts[-1].is_loss, f"{name} never failed")
    _require(not any(a.is_open for a in attempts[:-1]), f"{name} has an old attempt open")
    if state in ("assigned", "running", "finished", "skipped") and task not in workflow.omitted:
        allowed = ("running", "stopping") if state == "running" else (state,)
        _require(bool(attempts) and attempts[-1].state in allowed, f"{name} lacks that attempt")
    is_open = bool(attempts) and pool.assignments.get(attempts[-1].id) is attempts[-1]
    _require(is_open == (state in ("assigned", "running")), f"{name} is wrongly open or closed")


def _validate_machine(pool: Pool, machine: Machine) -> None:
    name = f"machine {machine.spec.id!r}"
    occupants, waiting, slots = machine.occupants, machine.waiting, machine.spec.slots
    for queue in (occupants, waiting):
        _require(queue == sorted(queue, key=by_number), f"{name} has its queue out of order")
    _require(machine.state != "down" or not occupants, f"{name} is down, but has work")
    _require(not (waiting and machine.idle_slots), f"{name} has tasks waiting for an idle slot")
    _require(
        all(a.started_at is not None for a in occupants),
        f"{name} has a slot taken by an unstarted task",
    )
    unstarted = all(a.started_at is None and a.state == "assigned" for a in waiting)
    _require(unstarted, f"{name} has a started task waiting")
    assumed = any(a.state == "assigned" for a in occupants)
    queues = machine.spec.capacity is None
    _require(queues or not waiting, f"{name} has a capacity and a queue")
    _require(
        len(occupants) <= slots or not (assumed and queues), f"{name} assumes more tasks than slots"
    )
    held = sum((Counter({r: parts(n) for r, n in a.resources}) for a in occupants), Counter[str]())
    _require(machine.held_parts == held, f"{name} counts {machine.held_parts} as held, not {held}")
    _require(
        all(a.machine == machine.spec.id for a in occupants + waiting), f"{name} has another's task"
    )
    _require(machine.last_seen <= pool.now, f"{name} was seen in the future")


def _validate_assignments(pool: Pool) -> None:
    queued: list[Assignment] = [a for m in pool.machines.values() for a in m.assignments()]
    same = sorted(map(id, queued)) == sorted(map(id, pool.assignments.values()))
    _require(same, "the machines' queues and the open assignments differ")
    for assignment in queued:
        workflow = pool.workflows.get(assignment.workflow)
        wanted = workflow is not None and workflow.last_attempt(assignment.index) is assignment
        _require(assignment.is_open, f"assignment {assignment.id} is closed, but queued")
        _require(wanted != assignment.is_withdrawn, f"{assignment.id} has no task")
        is_consistent = assignment.is_start_reported == (assignment.state == "running")
        is_consistent |= assignment.state == "stopping"
        _require(is_consistent, f"{assignment.id} confuses an assumed start with a reported one")


def _validate_callers(pool: Pool) -> None:
    held = Counter(workflow_key_of(a.id) for a in pool.assignments.values() if a.is_withdrawn)
    for key, caller in pool.callers.items():
        _require(caller.stopping == held[key], f"caller {key} miscounts its stopping attempts")
        _require(key in pool.workflows_by_key or key in held, f"caller {key} owns nothing")
    for key, workflow in pool.workflows_by_key.items():
        lease = pool.callers[key].lease if key in pool.callers else None
        _require(lease == workflow.controls.lease, f"caller {key} has the wrong lease")


def _validate_indexes(pool: Pool) -> None:
    workflows = list(pool.workflows.values())
    _require(pool.workflows_by_key == {w.key: w for w in workflows}, "workflows' keys differ")
    counts = Counter(state for workflow in workflows for state in workflow.states)
    _require(Counter(pool.task_counts) == counts, f"task counts are {pool.task_counts}")
    totals = pool.totals
    ended = totals.finished + totals.failed + totals.cancelled
    _require(totals.submitted == ended + len(workflows), "a submitted workflow is missing")
    ready = [
        (w, task) for w in workflows for task, state in enumerate(w.states) if state == "ready"
    ]
    unpaused = (w.task(t) for w, t in ready if t not in w.paused)
    needs = Counter((task.sized_as, task.resources) for task in unpaused if task.resources)
    _require(pool.ready_needs == needs, f"ready tasks are counted as needing {pool.ready_needs}")
    retries = {(w.key, task) for w, task in ready if task in w.attempts}
    _require(pool.retries == retries, "the index of retries is out of date")
    doubted = {id for id, machine in pool.machines.items() if machine.awaits_trial}
    _require(pool.doubted == doubted, "the index of machines in doubt is out of date")
    dues = [a.due for a in pool.assignments.values() if a.started_at is not None]
    _require(all(pool.first_due <= due for due in dues), "a task is due before the first")
    groups = Counter(workflow.group for workflow in workflows)
    _require(pool.group_sizes == groups, f"groups are counted as {pool.group_sizes}")
    held = Counter[str]()
    for attempt in filter(lambda one: one.weight, pool.assignments.values()):
        held[pool.workflows[attempt.workflow].group] += attempt.weight
    counted = Counter({group: use.held for group, use in pool.group_use.items()})
    _require(counted == held, f"groups are counted as holding {counted}, not {held}")
    claims = (w.states[task] for w in workflows for task in w.claims)
    _require(all(state == "ready" for state in claims), "a task that is not ready claims room")
    _require(pool.served.keys() <= groups.keys(), "a group with no workflows is remembered")
    fleet, machines = pool.fleet, sorted(pool.machines.values(), key=by_number)
    same = list(filter(None, fleet.specs)) == [machine.spec for machine in machines]
    up = fleet.named(machine.spec.id for machine in machines if machine.state == "up")
    _require(same and fleet.up == up, "the index of machines is out of date")


def _validate_limits(pool: Pool) -> None:
    counted, workflows = Holdings(), pool.workflows.values()
    for assignment in pool.assignments.values():
        counted.count(assignment, 1)
    for workflow in workflows:
        for task, state in enumerate(workflow.states):
            if state == "ready" and task not in workflow.paused:
                counted.count_ready(workflow.task(task).profile, 1)
    _require(vars(counted) == vars(pool.holdings), "the index of holdings is out of date")
    due = min((due for one in workflows for due in one.timers.values()), default=math.inf)
    _require(timers.next_due(pool) == due, "the index of timers is out of date")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InvariantError(message)
