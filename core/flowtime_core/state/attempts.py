"""The transitions that begin, move, stop and end a task's attempt. `transitions` calls them."""

from flowtime_core.learning import updates
from flowtime_core.records.attempt import (
    NO_MACHINE,
    NOOP,
    OBSERVED,
    Assignment,
    AssignmentState,
    Usage,
    assignment_id,
)
from flowtime_core.records.machine_spec import cpu_request
from flowtime_core.records.task import Task
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import callers, events, shares, tasks, timers
from flowtime_core.state.journal import Journal
from flowtime_core.state.machine import Machine, by_number
from flowtime_core.state.pool import Pool


def on_assign(pool: Pool, event: events.Assigned, undo: Journal) -> None:
    workflow, machine = pool.workflows[event.workflow], pool.machines[event.machine]
    task = workflow.task(event.task)
    assignment = _new_attempt(pool, workflow, task, event, machine.speed, undo)
    undo.add((_undo_assign, pool, assignment, workflow, workflow.bound, machine, machine.usage))
    pool.assignments[assignment.id] = assignment
    pool.holdings.count(assignment, 1)
    workflow.bound, machine.usage = event.bound, event.usage or machine.usage
    machine.enqueue(assignment, pool.now, undo)
    undo.put(pool.served, workflow.group, assignment.number)
    pool.touch_queue(event.machine)
    if assignment.due < pool.first_due and assignment.started_at is not None:
        pool.first_due = assignment.due
    updates.note_assignment(pool, workflow, task, assignment, undo)
    if event.weight or event.policy == OBSERVED:
        shares.charge(pool, workflow, assignment, event, undo)


def _undo_assign(
    pool: Pool, made: Assignment, workflow: Workflow, bound: float, machine: Machine, usage: Usage
) -> None:
    del pool.assignments[made.id]
    pool.holdings.count(made, -1)
    workflow.bound, machine.usage = bound, usage
    pool.touch_queue(made.machine)


def on_claim(pool: Pool, event: events.Claimed, undo: Journal) -> None:
    workflow = pool.workflows[event.workflow]
    undo.put(workflow.claims, event.task, event.machine)
    undo.now_and_on_undo(pool.touch_task, workflow.key, event.task)


def _new_attempt(
    pool: Pool,
    workflow: Workflow,
    record: Task,
    event: events.Assigned,
    speed: float,
    undo: Journal,
) -> Assignment:
    task, request = event.task, record.resources
    earlier = workflow.attempts.get(task, ())
    assignment = Assignment(
        assignment_id(workflow.key, task, len(earlier) + 1),
        pool.totals.assignments,
        workflow.id,
        record.id,
        task,
        len(earlier) + 1,
        event.machine,
        speed,
        event.runtime,
        event.runtime_source,
        pool.now,
        event.expected_start,
        event.expected_finish,
        event.policy,
        event.model,
    )
    # msgspec is slow to find keywords among so many fields.
    if request or event.default_cpu:
        assignment.resources = event.booked or request or cpu_request(event.default_cpu)
    assignment.requested, assignment.holds = request if event.booked else None, record.holds
    assignment.fetch, assignment.kind_run = event.fetch, event.kind_run
    assignment.price, assignment.slowdown = event.price, event.slowdown
    tasks.take(pool, workflow, task, "assigned", undo)
    # A `noop` task stays paused, or it would finish by itself after a failure, a loss or a retry.
    if task in workflow.paused and not record.noop:
        set_paused(pool, workflow, task, False, undo)
        tasks.note_release(pool, workflow, task, undo)
    undo.add((_drop_attempt, pool, workflow, task, earlier))
    pool.totals.assignments += 1
    workflow.attempts[task] = (*earlier, assignment)
    return assignment


def _drop_attempt(
    pool: Pool, workflow: Workflow, task: int, earlier: tuple[Assignment, ...]
) -> None:
    pool.totals.assignments -= 1
    if earlier:
        workflow.attempts[task] = earlier
    else:
        del workflow.attempts[task]


def on_start(pool: Pool, event: events.Started, undo: Journal) -> None:
    assignment = pool.assignments[event.assignment]
    moved = pool.machines[assignment.machine].start(assignment, event.at, undo)
    touch_queue(pool, assignment.machine, [assignment, *moved], undo)
    undo.set(assignment, "state", "running")
    undo.set(assignment, "is_start_reported", True)
    tasks.move(pool, pool.workflows[assignment.workflow], assignment.index, "running", undo)


def on_move(pool: Pool, event: events.Moved, undo: Journal) -> None:
    """Queue the attempt on its new machine with no start time, so no wrong runtime is measured."""
    assignment, machine = pool.assignments[event.assignment], pool.machines[event.machine]
    moved = pool.machines[assignment.machine].release(assignment, pool.now, undo)
    touch_queue(pool, assignment.machine, moved, undo)
    task = pool.workflows[assignment.workflow].task(assignment.index)
    booked = assignment.resources if assignment.requested else task.resources
    kind_run, price = machine.terms_for(task)[0], machine.spec.price_of(booked)
    changes = {
        "machine": event.machine,
        "policy": OBSERVED,
        "model": None,
        "started_at": None,
        "is_start_reported": False,
        "resources": machine.spec.held_by(booked),
        "kind_run": kind_run,
        "price": price,
        "fetch": 0.0,
    }
    for name, value in changes.items():
        undo.set(assignment, name, value)
    undo.insert_sorted(machine.waiting, assignment, by_number)
    touch_queue(pool, event.machine, [assignment], undo)


def on_close(pool: Pool, event: events.Closed, undo: Journal) -> None:
    assignment = pool.assignments[event.assignment]
    was_stopping = assignment.state == "stopping"
    was_withdrawn = was_stopping and assignment.is_withdrawn
    undo.add((_undo_close, pool, assignment, assignment.state))
    del pool.assignments[assignment.id]
    pool.holdings.count(assignment, -1)
    pool.touch_queue(assignment.machine)
    moved = pool.machines[assignment.machine].release(assignment, event.at, undo)
    if moved or was_withdrawn:
        touch_queue(pool, assignment.machine, [assignment] * was_withdrawn + moved, undo)
    assignment.state, assignment.ended_at = event.state, event.at
    if was_withdrawn:
        callers.on_stopped(pool, assignment.id, undo)
    workflow = None if was_withdrawn else pool.workflows[assignment.workflow]
    if assignment.price and assignment.stopping_since is None:
        _add_cost(pool, workflow, assignment.cost, undo)
    if workflow is not None:
        if assignment.weight:
            shares.release(pool, workflow.group, assignment, undo)
        if was_stopping and event.state == "finished":
            _unstop(pool, workflow, assignment, undo)
        if event.reason is not None and not was_stopping:
            undo.set(assignment, "reason", event.reason)
        if event.fetch is not None:
            undo.set(assignment, "fetch", event.fetch)
        _end_attempt(pool, workflow, assignment, event, undo)


def _undo_close(pool: Pool, assignment: Assignment, state: AssignmentState) -> None:
    assignment.state, assignment.ended_at = state, None
    pool.assignments[assignment.id] = assignment
    pool.holdings.count(assignment, 1)
    pool.touch_assignments(assignment.machine, [assignment])


def _unstop(pool: Pool, workflow: Workflow, attempt: Assignment, undo: Journal) -> None:
    """It finished before it could be stopped, so it is paid for until its end after all."""
    paid = attempt.cost
    undo.set(attempt, "stopping_since", None)
    undo.set(attempt, "reason", None)
    _add_cost(pool, workflow, attempt.cost - paid, undo)


def _add_cost(pool: Pool, workflow: Workflow | None, cost: float, undo: Journal) -> None:
    undo.set(pool.totals, "cost", pool.totals.cost + cost)
    if workflow is not None:
        undo.set(workflow, "cost", workflow.cost + cost)


def on_request_change(pool: Pool, event: events.RequestChanged, undo: Journal) -> None:
    undo.set(pool.assignments[event.assignment], "next_resources", event.resources)


def on_settle(pool: Pool, event: events.Settled, undo: Journal) -> None:
    """Record the end of a task that the pool never assigned."""
    workflow, at = pool.workflows[event.workflow], event.at
    machine = pool.machines.get(event.machine or NO_MACHINE)
    name, speed = (NO_MACHINE, 1.0) if machine is None else (machine.spec.id, machine.speed)
    runtime, source = pool.runtime_of(workflow, event.task)
    made = events.Assigned(
        workflow.id, event.task, name, runtime, source, at, at, workflow.bound, OBSERVED, None
    )
    attempt = _new_attempt(pool, workflow, workflow.task(event.task), made, speed, undo)
    attempt.state, attempt.ended_at = event.state, at
    _end_attempt(pool, workflow, attempt, event, undo)


def on_elapse(pool: Pool, event: events.Elapsed, undo: Journal) -> None:
    workflow = pool.workflows[event.workflow]
    at = workflow.timers[event.task]
    made = events.Assigned(
        workflow.id, event.task, NO_MACHINE, 0.0, "given", at, at, workflow.bound, NOOP, None
    )
    attempt = _new_attempt(pool, workflow, workflow.task(event.task), made, 1.0, undo)
    attempt.state, attempt.ended_at = "finished", at
    undo.set(workflow, "last_report_at", max(workflow.last_report_at, at))
    tasks.complete(pool, workflow, event.task, "finished", undo)


def _end_attempt(
    pool: Pool,
    workflow: Workflow,
    attempt: Assignment,
    event: events.Closed | events.Settled,
    undo: Journal,
) -> None:
    if event.at > workflow.last_report_at:
        undo.set(workflow, "last_report_at", event.at)
    if event.output_bytes is not None:
        undo.set(attempt, "output_bytes", event.output_bytes)
    if event.state == "failed":
        _record_failure(pool, workflow, attempt, event, undo)
    if event.used is not None or attempt.cause == "out_of_memory":
        undo.set(attempt, "used", event.used)
        updates.learn_use(pool, workflow, attempt, undo)
    if event.state == "finished":
        updates.learn_from_finish(pool, workflow, attempt, undo)
    elif attempt.is_charged:
        updates.learn_from_failure(pool, workflow, attempt, undo)
    if event.state == "finished" or event.state == "skipped":
        tasks.complete(pool, workflow, attempt.index, event.state, undo)
    else:
        tasks.put_back(pool, workflow, attempt.index, undo)


def _record_failure(
    pool: Pool,
    workflow: Workflow,
    attempt: Assignment,
    event: events.Closed | events.Settled,
    undo: Journal,
) -> None:
    undo.set(attempt, "cause", event.cause)
    undo.set(attempt, "detail", event.detail)
    counts, cause = pool.totals.failures, event.cause or "unknown"
    undo.put(counts, cause, counts.get(cause, 0) + 1)
    if event.pause:
        undo.set(attempt, "engine_retries", True)
        set_paused(pool, workflow, attempt.index, True, undo)


def on_stop_request(pool: Pool, event: events.StopRequested, undo: Journal) -> None:
    assignment = pool.assignments[event.assignment]
    undo.set(assignment, "reason", event.reason)
    if assignment.state != "stopping":
        undo.set(assignment, "state", "stopping")
        undo.set(assignment, "stopping_since", pool.now)
        workflow = pool.workflows[assignment.workflow]
        undo.set(assignment, "stopped_group", workflow.group)
        _add_cost(pool, workflow, assignment.cost, undo)
        if assignment.weight:
            shares.release(pool, workflow.group, assignment, undo)
        if not assignment.is_start_reported:
            tasks.move(pool, workflow, assignment.index, "running", undo)
    touch_queue(pool, assignment.machine, [assignment], undo)


def touch_queue(pool: Pool, machine: str, moved: list[Assignment], undo: Journal) -> None:
    """Tell the planner that a queue changed, and keep `first_due` right for timeouts."""
    undo.now_and_on_undo(pool.touch_assignments, machine, moved)
    for assignment in moved:
        if assignment.started_at is not None and assignment.due < pool.first_due:
            pool.first_due = assignment.due


def set_paused(pool: Pool, workflow: Workflow, task: int, is_paused: bool, undo: Journal) -> None:
    undo.on_undo(tasks.set_paused, pool, workflow, task, task in workflow.paused)
    tasks.set_paused(pool, workflow, task, is_paused)
    timers.follow_pause(pool, workflow, task, undo)
