"""What each event does to a pool. `apply` is the only thing that changes one.

A command has checked the event already, so a transition refuses nothing. It depends only on the
pool and the event, so replaying the log gives the same pool. It makes every change through the undo
journal, and calls the pool's `touch_*` methods so that the planner's mirror reads the change.
"""

from collections.abc import Callable
from typing import Any

from msgspec import msgpack

from flowtime_core.learning import updates
from flowtime_core.learning.speed import AS_DECLARED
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
from flowtime_core.records.workflow import DONE, Workflow
from flowtime_core.state import callers, events, ranks, shares, tasks, timers, uptime
from flowtime_core.state.conditions import tasks_to_retry
from flowtime_core.state.journal import FINAL, Journal
from flowtime_core.state.machine import Machine, by_number
from flowtime_core.state.pool import Pool
from flowtime_core.state.rewind import rewind


def apply(pool: Pool, event: events.Event, undo: Journal = FINAL) -> None:
    """Apply one event. Events must be applied in the order in which they were emitted."""
    _TRANSITIONS[type(event)](pool, event, undo)


def _tick(pool: Pool, event: events.Tick, undo: Journal) -> None:
    undo.set(pool, "now", event.at)


def _configure(pool: Pool, event: events.Configured, undo: Journal) -> None:
    undo.set(pool, "configured", True)
    undo.set(pool, "settings", event.settings)
    undo.now_and_on_undo(pool.touch_settings)
    undo.set(pool.runtimes, "default", event.settings.default_runtime)
    undo.now_and_on_undo(pool.touch_type, None)
    if not event.settings.machine_health:
        for machine in pool.machines.values():
            updates.set_health(pool, machine, None, undo)


def _put_machine(pool: Pool, event: events.MachinePut, undo: Journal) -> None:
    id = event.spec.id
    machine = pool.machines.get(id)
    if machine is not None:
        if event.is_heard:
            undo.set(machine, "last_seen", pool.now)
        if (machine.spec, machine.state) == (event.spec, event.state):
            return
    undo.on_undo(pool.touch_machine, id)
    if machine is None:
        machine = Machine(event.spec, event.state, pool.totals.machines_registered, pool.now)
        machine.first_assignment = machine.up_from = pool.totals.assignments
        undo.set(pool.totals, "machines_registered", machine.number + 1)
        undo.put(pool.machines, id, machine)
        uptime.note_arrival(pool.uptime, pool.now, machine, undo)
    else:
        uptime.note_change(pool.uptime, pool.now, machine, event.spec, event.state, undo)
        if machine.state == "down":
            undo.set(machine, "up_from", pool.totals.assignments)
        undo.set(machine, "state", event.state)
        if event.spec.speed != machine.spec.speed:
            updates.set_speed(pool, machine, AS_DECLARED, undo)
        _touch_queue(pool, id, machine.resize(event.spec, pool.now, undo), undo)
    pool.touch_machine(id)


def _remove_machine(pool: Pool, event: events.MachineRemoved, undo: Journal) -> None:
    # A rollback would put the machine last in the fleet's table, so that is rebuilt instead.
    undo.on_undo(pool.forget_indexes)
    undo.on_undo(pool.touch_doubts, event.machine)
    uptime.note_deletion(pool.uptime, pool.now, pool.machines[event.machine], undo)
    undo.pop(pool.machines, event.machine)
    for workflow in (one for one in pool.workflows.values() if one.claims):
        for task in [task for task, id in workflow.claims.items() if id == event.machine]:
            undo.pop(workflow.claims, task)
            pool.touch_task(workflow.key, task)
    pool.touch_machine(event.machine)
    pool.touch_doubts(event.machine)


def _clear_machine(pool: Pool, event: events.MachineCleared, undo: Journal) -> None:
    updates.set_health(pool, pool.machines[event.machine], None, undo)
    updates.set_speed(pool, pool.machines[event.machine], AS_DECLARED, undo)


def _heartbeat(pool: Pool, event: events.Heartbeat, undo: Journal) -> None:
    undo.set(pool.machines[event.machine], "last_seen", pool.now)


def _submit(pool: Pool, event: events.Submitted, undo: Journal) -> None:
    count = len(event.spec.ids)
    workflow = Workflow(
        id=event.workflow,
        key=event.key,
        number=pool.totals.submitted,
        submitted=event.spec,
        estimates=event.estimates,
        submitted_at=pool.now,
        states=["blocked"] * count,
        attempts={},
        remaining=count,
        unassigned_work=0.0,
        ready_work=0.0,
        bound=pool.now,
        last_report_at=pool.now,
        is_open=event.is_open,
        expected_work=pool.runtimes.expected_work(event.spec.type) if event.is_open else 0.0,
        paused=set(event.paused),
        submitted_open=event.is_open,
        submitted_paused=event.paused,
        submitted_by=event.by,
    )
    tasks.admit(pool, workflow, undo)
    callers.start_lease(pool, workflow, undo)
    undo.set(pool.totals, "submitted", workflow.number + 1)
    if event.is_open:
        ranks.rank_afresh(pool, workflow, undo)
    else:
        _count_traffic(pool, workflow, undo)
    tasks.add_unassigned(pool, workflow, workflow.shape.total_runtime, undo)
    roots = [task for task, unmet in enumerate(workflow.unmet) if not unmet]
    tasks.make_ready(pool, workflow, roots, pool.now, undo)


def _count_traffic(pool: Pool, workflow: Workflow, undo: Journal) -> None:
    shape = workflow.shape
    traffic = pool.traffic.after(workflow.submitted_at, shape.critical_path, shape.total_runtime)
    undo.set(pool, "traffic", traffic)


def _extend(pool: Pool, event: events.Extended, undo: Journal) -> None:
    tasks.extend(pool, pool.workflows[event.workflow], event.tasks, undo)


def _pause(pool: Pool, event: events.Paused, undo: Journal) -> None:
    workflow = pool.workflows[event.workflow]
    for task in event.tasks:
        _set_paused(pool, workflow, task, event.is_paused, undo)
        tasks.note_release(pool, workflow, task, undo)


def _set_paused(pool: Pool, workflow: Workflow, task: int, is_paused: bool, undo: Journal) -> None:
    undo.on_undo(tasks.set_paused, pool, workflow, task, task in workflow.paused)
    tasks.set_paused(pool, workflow, task, is_paused)
    timers.follow_pause(pool, workflow, task, undo)


def _adjust(pool: Pool, event: events.Adjusted, undo: Journal) -> None:
    workflow = pool.workflows[event.workflow]
    undo.set(workflow, "adjusted", event.controls)
    callers.start_lease(pool, workflow, undo)
    undo.now_and_on_undo(vars(workflow).pop, "spec", None)
    undo.now_and_on_undo(pool.touch_workflow, workflow.key)


def _seal(pool: Pool, event: events.Sealed, undo: Journal) -> None:
    workflow = pool.workflows[event.workflow]
    undo.set(workflow, "is_open", False)
    ranks.rank_afresh(pool, workflow, undo, may_change=False)
    _count_traffic(pool, workflow, undo)


def _assign(pool: Pool, event: events.Assigned, undo: Journal) -> None:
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


def _claim(pool: Pool, event: events.Claimed, undo: Journal) -> None:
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
        _set_paused(pool, workflow, task, False, undo)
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


def _start(pool: Pool, event: events.Started, undo: Journal) -> None:
    assignment = pool.assignments[event.assignment]
    moved = pool.machines[assignment.machine].start(assignment, event.at, undo)
    _touch_queue(pool, assignment.machine, [assignment, *moved], undo)
    undo.set(assignment, "state", "running")
    undo.set(assignment, "is_start_reported", True)
    tasks.move(pool, pool.workflows[assignment.workflow], assignment.index, "running", undo)


def _relocate(pool: Pool, event: events.Moved, undo: Journal) -> None:
    """Queue the attempt on its new machine with no start time, so no wrong runtime is measured."""
    assignment, machine = pool.assignments[event.assignment], pool.machines[event.machine]
    moved = pool.machines[assignment.machine].release(assignment, pool.now, undo)
    _touch_queue(pool, assignment.machine, moved, undo)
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
    _touch_queue(pool, event.machine, [assignment], undo)


def _close(pool: Pool, event: events.Closed, undo: Journal) -> None:
    assignment = pool.assignments[event.assignment]
    was_stopping = assignment.state == "stopping"
    was_withdrawn = was_stopping and assignment.is_withdrawn
    undo.add((_undo_close, pool, assignment, assignment.state))
    del pool.assignments[assignment.id]
    pool.holdings.count(assignment, -1)
    pool.touch_queue(assignment.machine)
    moved = pool.machines[assignment.machine].release(assignment, event.at, undo)
    if moved or was_withdrawn:
        _touch_queue(pool, assignment.machine, [assignment] * was_withdrawn + moved, undo)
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


def _change_request(pool: Pool, event: events.RequestChanged, undo: Journal) -> None:
    undo.set(pool.assignments[event.assignment], "next_resources", event.resources)


def _settle(pool: Pool, event: events.Settled, undo: Journal) -> None:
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


def _elapse(pool: Pool, event: events.Elapsed, undo: Journal) -> None:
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
        _set_paused(pool, workflow, attempt.index, True, undo)


def _request_stop(pool: Pool, event: events.StopRequested, undo: Journal) -> None:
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
    _touch_queue(pool, assignment.machine, [assignment], undo)


def _abandon(pool: Pool, event: events.Abandoned, undo: Journal) -> None:
    tasks.give_up(pool, pool.workflows[event.workflow], event.task, undo)


def _end(pool: Pool, event: events.Ended, undo: Journal) -> None:
    workflow, totals = pool.workflows[event.workflow], pool.totals
    tasks.cancel_the_rest(pool, workflow, undo)
    undo.set(workflow, "state", event.state)
    undo.set(workflow, "finished_at", event.at)
    undo.set(workflow, "archived_at", pool.now)
    undo.set(workflow, "ended_by", event.by)
    undo.set(workflow, "lower_bound", event.lower_bound)
    undo.set(totals, event.state, getattr(totals, event.state) + 1)
    if event.lower_bound is not None:
        undo.set(totals, "flowtime", totals.flowtime + (event.at - workflow.submitted_at))
        undo.set(totals, "lower_bound", totals.lower_bound + event.lower_bound)
    if event.state == "finished" and (name := workflow.submitted.type) is not None:
        pool.runtimes.learn_workflow(name, workflow.used_work(), undo)
    callers.on_end(pool, workflow, undo)
    tasks.dismiss(pool, workflow, undo)


def _reopen(pool: Pool, event: events.Reopened, undo: Journal) -> None:
    # The record is copied, because the event must not change before it is stored.
    workflow = msgpack.decode(msgpack.encode(event.record), type=Workflow)
    undo.set(pool.totals, workflow.state, getattr(pool.totals, workflow.state) - 1)
    for last in (attempts[-1] for attempts in workflow.attempts.values() if attempts[-1].is_open):
        last.state, last.ended_at = "revoked", workflow.retained_from
        if last.stopping_since is None:  # Formats 1 and 2 did not add its cost when it stopped.
            workflow.cost += last.cost
    again = tasks_to_retry(workflow)
    workflow.omitted.difference_update(again)
    # A task that was submitted paused is paused again, since the caller may now decide otherwise.
    repeated = {task for task in again if workflow.states[task] in DONE}
    workflow.paused |= repeated.intersection(workflow.submitted_paused)
    for task in again:
        workflow.states[task] = "blocked"
        tasks.note_release(pool, workflow, task, FINAL)
    workflow.state, workflow.finished_at, workflow.remaining = "running", None, len(again)
    workflow.archived_at = workflow.ended_by = None
    workflow.unassigned_work = workflow.ready_work = 0.0
    workflow.bound, workflow.retried_from = pool.now, pool.totals.assignments
    tasks.admit(pool, workflow, undo)
    if workflow.ranks:  # Those of its ended tasks were not kept up.
        ranks.rank_afresh(pool, workflow, undo)
    callers.on_retry(pool, workflow, undo)
    tasks.add_unassigned(pool, workflow, sum(map(workflow.estimate_of, again)), undo)
    tasks.review(pool, workflow, again, undo)


def _touch_queue(pool: Pool, machine: str, moved: list[Assignment], undo: Journal) -> None:
    """Tell the planner that a queue changed, and keep `first_due` right for timeouts."""
    undo.now_and_on_undo(pool.touch_assignments, machine, moved)
    for assignment in moved:
        if assignment.started_at is not None and assignment.due < pool.first_due:
            pool.first_due = assignment.due


_TRANSITIONS: dict[type, Callable[[Pool, Any, Journal], None]] = {
    events.Tick: _tick,
    events.Configured: _configure,
    events.MachinePut: _put_machine,
    events.MachineRemoved: _remove_machine,
    events.MachineCleared: _clear_machine,
    events.Heartbeat: _heartbeat,
    events.Submitted: _submit,
    events.Assigned: _assign,
    events.Claimed: _claim,
    events.Started: _start,
    events.Closed: _close,
    events.StopRequested: _request_stop,
    events.Abandoned: _abandon,
    events.Ended: _end,
    events.Noted: callers.on_note,
    events.Announced: callers.on_announce,
    events.Called: callers.on_call,
    events.Lapsed: callers.on_lapse,
    events.Extended: _extend,
    events.Paused: _pause,
    events.Adjusted: _adjust,
    events.Elapsed: _elapse,
    events.Sealed: _seal,
    events.Settled: _settle,
    events.Moved: _relocate,
    events.Reopened: _reopen,
    events.RequestChanged: _change_request,
    events.Rewound: lambda pool, event, undo: rewind(pool, event.at, undo),
}
