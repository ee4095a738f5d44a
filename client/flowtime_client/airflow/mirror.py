"""Brings a workflow in line with its DAG run. It keeps no state, so any scheduler may do it.

The controller reports on a task that has a pod. The mirror reports on the others: those that
Airflow skips or runs elsewhere, and those whose ends the controller missed.
"""

import time
from collections.abc import Mapping
from typing import Any

from flowtime_client.airflow.runs import DagRun, Instance, Operator, by_task_id, task_specs
from flowtime_client.api.assignments import MAX_REPORTS, Event, EventType
from flowtime_client.api.workflows import TaskStatus, WorkflowStatus
from flowtime_client.pool import Pool
from flowtime_client.registration import failure_of, shortened

LEASE = 3600.0  # The pool cancels a workflow whose Airflow has been gone for this long.

# A pod outlives its task by a little. Only the controller knows when it ends, and what it used.
_CONTROLLERS_TURN = 10.0
_WAITING, _OPEN = ("blocked", "ready"), ("assigned", "running")
_REPORTS: dict[str | None, EventType] = {
    "success": "finished",
    "skipped": "skipped",
    "removed": "skipped",
    "failed": "failed",
    "up_for_retry": "failed",
}


def mirror(
    pool: Pool,
    run: DagRun,
    workflow: WorkflowStatus | None,
    operators: Mapping[str, Operator],
    instances: list[Instance],
    group: str | None = None,
) -> bool:
    """Make the changes that are due, and return whether more will be, even if the run stays so.

    The `workflow` must have been read before the `instances`. Otherwise the end of one try could be
    taken for that of the next.
    """
    named = by_task_id(operators, instances)
    specs = task_specs(run.dag, operators, named)
    if workflow is None:
        type = shortened(run.dag)
        pool.submit(specs, id=run.workflow, open=True, type=type, group=group, lease=LEASE)
        return True
    known = {task.id: task for task in workflow.tasks}
    changes = [change for spec in specs if (change := _change(spec, known.get(spec["id"])))]
    pool.add_tasks(run.workflow, changes)  # This renews the lease, even with no changes.
    events, is_early = [], False
    for id in named.keys() & known.keys():
        if event := _report(run, known[id], named[id]):
            age = time.time() - (named[id].ended_at or 0)
            if age > _CONTROLLERS_TURN or not (named[id].had_pod or known[id].state in _OPEN):
                events.append(event)
            else:
                is_early = True
    # A failure cancels the tasks after it, so those that Airflow has ended are reported first.
    events.sort(key=lambda event: (event.type == "failed", event.task or ""))
    for start in range(0, len(events), MAX_REPORTS):
        pool.report(events[start : start + MAX_REPORTS])
    if events or is_early or not named.keys() <= known.keys():
        return True
    if run.state != "running":
        _end(pool, run, workflow, named)
    return run.state != "running"


def _change(spec: dict[str, Any], task: TaskStatus | None) -> dict[str, Any] | None:
    """Give a new task whole, and the new parents of one that the controller has not seen yet."""
    if task is None:
        return spec
    is_unseen = task.state in _WAITING and task.paused and not task.attempts
    if is_unseen and set(task.parents) != set(spec["parents"]):
        return {name: spec[name] for name in ("id", "parents", "after")}
    return None


def _report(run: DagRun, task: TaskStatus, instance: Instance) -> Event | None:
    type, will_retry = _REPORTS.get(instance.state), instance.state == "up_for_retry"
    if type is None or task.state not in (_OPEN if will_retry else _OPEN + _WAITING):
        return None
    if type == "finished" and (instance.ended_at or 0) < (run.cleared_at or 0):
        type = "skipped"  # An earlier workflow ran it.
    fields: dict[str, Any] = {"workflow": run.workflow, "task": task.id}
    if task.state in _OPEN:
        fields = {"assignment": task.assignment, "occurred_at": instance.ended_at}
    if type == "failed":
        fields |= {"cause": "task", "detail": failure_of(instance.try_number)}
    return Event(type, pause=will_retry, **fields)


def _end(pool: Pool, run: DagRun, workflow: WorkflowStatus, named: Mapping[str, Instance]) -> None:
    """End the workflow as its run has. One that the pool would not call failed is cancelled."""
    left = [task.id for task in workflow.tasks if task.state in _WAITING + _OPEN]
    has_failure = any(task.state == "failed" and not task.allow_failure for task in workflow.tasks)
    if run.state == "failed" and (not has_failure or not named.keys().isdisjoint(left)):
        pool.cancel(run.workflow)
    else:
        pool.report(Event("skipped", workflow=run.workflow, task=id) for id in left[:MAX_REPORTS])
        if len(left) <= MAX_REPORTS:
            pool.add_tasks(run.workflow, open=False)
