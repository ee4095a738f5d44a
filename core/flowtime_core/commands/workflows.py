"""The commands that submit, change, retry and cancel workflows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.commands import callers, endings
from flowtime_core.commands.context import Context
from flowtime_core.commands.growth import TaskChange, changed_tasks
from flowtime_core.commands.next_attempt import (
    book_next_attempts,
    defer_requests,
    last_attempts_to_rebook,
)
from flowtime_core.errors import ConflictError, InvalidInputError, quoted
from flowtime_core.records.workflow import Workflow
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state import events


def submit(
    context: Context,
    id: str,
    key: str,
    spec: WorkflowSpec,
    *,
    is_open: bool = False,
    paused: Collection[str] = (),
    by: str | None = None,
) -> tuple[Workflow, bool]:
    """Return the workflow and whether it is new. `key` must be alphanumeric and unused so far."""
    limits.check_id("workflow", id)
    spec = spec.without_use if spec.has_use else spec
    places = tuple(sorted(spec.index_of[task] for task in paused))
    if known := context.find_workflow(id):
        if not known.was_submitted_as(spec, is_open, places):
            raise ConflictError(
                f"workflow {quoted(id)} exists with other content", code="workflow_exists"
            )
        callers.renew(context, known.key)
        return known, False
    if not (spec.ids or is_open):
        raise InvalidInputError("the workflow has no tasks", code="empty_workflow")
    estimates = context.pool.runtimes.estimates(spec)
    context.emit(events.Submitted(id, key, spec, estimates, is_open, places, by=by))
    workflow = context.pool.workflows[id]
    endings.end_if_over(context, workflow)
    return workflow, True


def add_tasks(
    context: Context, id: str, tasks: Sequence[TaskChange], *, close: bool = False
) -> Workflow:
    """Add tasks, or change the given fields of waiting tasks. A repeat changes nothing.

    A task that is assigned or running may change its `resources`, for its next attempt.
    """
    workflow = context.workflow(id)
    callers.renew(context, workflow.key)
    tasks = defer_requests(context, workflow, tasks)
    if tasks and (changed := changed_tasks(context.pool, workflow, tasks)):
        context.emit(events.Extended(id, changed))
    if workflow.state != "running":
        return workflow
    for is_paused in (True, False):
        named = (workflow.places[task["id"]] for task in tasks if task.get("paused") is is_paused)
        waiting = (task for task in named if workflow.states[task] in ("blocked", "ready"))
        if places := tuple(task for task in waiting if (task in workflow.paused) != is_paused):
            context.emit(events.Paused(id, places, is_paused))
    if close and workflow.is_open:
        context.emit(events.Sealed(id))
    endings.end_if_over(context, workflow)
    return workflow


def adjust(context: Context, id: str, changes: Mapping[str, Any]) -> Workflow:
    """Change these of a live workflow's `Controls`. A repeat changes nothing."""
    workflow = context.workflow(id)
    controls = replace(workflow.controls, **changes)
    controls.check()
    callers.renew(context, workflow.key)
    if controls != workflow.controls:
        if workflow.state != "running":
            raise ConflictError(
                f"workflow {quoted(id)} has ended, so it cannot change", code="workflow_ended"
            )
        context.emit(events.Adjusted(id, controls))
    return workflow


def retry(context: Context, id: str, changes: Sequence[TaskChange] = ()) -> Workflow:
    """Run an ended workflow's failed and cancelled tasks again, with these changes to them."""
    workflow = context.workflow(id)
    if workflow.state == "running" and "failed" in workflow.states:
        raise ConflictError(
            f"workflow {quoted(id)} is still running: wait for its end, or cancel it",
            code="workflow_running",
        )
    if workflow.state in ("running", "finished"):
        return add_tasks(context, id, changes)
    for *_, last in workflow.attempts.values():
        if last.id in context.pool.assignments:  # Its stop was never reported.
            if last.holds:
                raise ConflictError(
                    f"task {quoted(last.task)} may still be running, and holds "
                    f"{quoted(last.holds[0][0])}: report the end of assignment {last.id} first",
                    code="task_stopping",
                )
            context.emit(events.Closed(last.id, "revoked", context.pool.now))
    context.emit(events.Reopened(workflow))
    context.ended = [ended for ended in context.ended if ended is not workflow]
    context.reopened.append(workflow)
    context.to_rebook += last_attempts_to_rebook(workflow)
    book_next_attempts(context)
    return add_tasks(context, id, changes)


def cancel(context: Context, id: str, by: str | None = None) -> Workflow:
    """Cancel a workflow. A workflow that has already ended stays as it is."""
    workflow = context.workflow(id)
    callers.renew(context, workflow.key)
    if workflow.state == "running":
        endings.cancel(context, workflow, by)
    return workflow
