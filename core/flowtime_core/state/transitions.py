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
from flowtime_core.records.workflow import DONE, Workflow
from flowtime_core.state import attempts, callers, events, ranks, tasks, uptime
from flowtime_core.state.conditions import tasks_to_retry
from flowtime_core.state.journal import FINAL, Journal
from flowtime_core.state.machine import Machine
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
        attempts.touch_queue(pool, id, machine.resize(event.spec, pool.now, undo), undo)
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
        attempts.set_paused(pool, workflow, task, event.is_paused, undo)
        tasks.note_release(pool, workflow, task, undo)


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
    for last in (tries[-1] for tries in workflow.attempts.values() if tries[-1].is_open):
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


_TRANSITIONS: dict[type, Callable[[Pool, Any, Journal], None]] = {
    events.Tick: _tick,
    events.Configured: _configure,
    events.MachinePut: _put_machine,
    events.MachineRemoved: _remove_machine,
    events.MachineCleared: _clear_machine,
    events.Heartbeat: _heartbeat,
    events.Submitted: _submit,
    events.Assigned: attempts.on_assign,
    events.Claimed: attempts.on_claim,
    events.Started: attempts.on_start,
    events.Closed: attempts.on_close,
    events.StopRequested: attempts.on_stop_request,
    events.Abandoned: _abandon,
    events.Ended: _end,
    events.Noted: callers.on_note,
    events.Announced: callers.on_announce,
    events.Called: callers.on_call,
    events.Lapsed: callers.on_lapse,
    events.Extended: _extend,
    events.Paused: _pause,
    events.Adjusted: _adjust,
    events.Elapsed: attempts.on_elapse,
    events.Sealed: _seal,
    events.Settled: attempts.on_settle,
    events.Moved: attempts.on_move,
    events.Reopened: _reopen,
    events.RequestChanged: attempts.on_request_change,
    events.Rewound: lambda pool, event, undo: rewind(pool, event.at, undo),
}
