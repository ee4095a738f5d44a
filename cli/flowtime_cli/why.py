"""`flowtime why`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from flowtime_cli.options import AsJson, Connection, with_connection
from flowtime_cli.printing import counted, duration, say, show_json, show_table
from flowtime_cli.workflows import FORECAST_FIELDS, find_workflow, time_left

if TYPE_CHECKING:
    from flowtime_client.api.assignments import Assignment
    from flowtime_client.api.workflows import TaskStatus, WorkflowStatus

# In the order shown: what needs a person comes first.
_REASONS = {
    "failed": "it ran out of attempts, or lost its machine too often",
    "no_machine": "no machine is up",
    "no_match": "no machine can run it",
    "overdue": "past its expected finish",
    "paused": "the orchestrator has paused it",
    "backoff": "it is tried again later",
    "limit": "no call for assignments has taken it yet",
    "holds": "what it holds is not free",
    "max_running": "its workflow runs as many tasks as it may",
    "noop": "its wait is not over",
    "busy": "it waits for room on a machine",
    "assigned": "not reported to have started",
    "running": "on time",
    "blocked": "it waits for its parents",
    "cancelled": "a task before it failed, or the workflow was cancelled",
    "skipped": "its condition did not hold",
}
_PLACES = {reason: place for place, reason in enumerate(_REASONS)}
_DONE = ("finished", "skipped")
_MOST_ROWS, _NAMED = 20, 3


@with_connection
def why(
    id: Annotated[
        str, typer.Argument(metavar="WORKFLOW", help="A workflow's id, or a unique prefix of it.")
    ],
    connection: Connection,
    as_json: AsJson = False,
) -> None:
    """Say what a workflow is waiting for, or why it did not finish."""
    with connection as pool:
        workflow, now = find_workflow(pool, id, by_prefix=True), pool.status().now
        is_live = workflow.state == "running"
        placed = {one.id: one for one in pool.assignments(workflow=workflow.id)} if is_live else {}
    groups: dict[tuple[str, str], list[str]] = {}
    for task in workflow.tasks:
        if task.state not in _DONE or task.detail:
            groups.setdefault(_cause(task, placed, now), []).append(task.id)
    causes = sorted(groups.items(), key=lambda group: _PLACES.get(group[0][0], -1))
    failures = {
        t.id: t.last_failure for t in workflow.tasks if t.state not in _DONE and t.last_failure
    }
    if as_json:
        own = ("id", "state", "open", "flowtime", *FORECAST_FIELDS, "submitted_by", "ended_by")
        reasons = [{"reason": r, "detail": detail, "tasks": ids} for (r, detail), ids in causes]
        show_json(
            {name: getattr(workflow, name) for name in (*own, "late", "at_risk")}
            | {"reasons": reasons, "failures": failures}
        )
        return
    done = sum(task.state in _DONE for task in workflow.tasks)
    say(_headline(workflow, done, now))
    rows = [
        {"REASON": reason, "TASKS": f"{len(ids):,}", "SUCH AS": _some(ids), "DETAIL": detail}
        for (reason, detail), ids in causes[:_MOST_ROWS]
    ]
    show_table(rows, "No task is waiting.")
    if rest := causes[_MOST_ROWS:]:
        say(f"And {counted(sum(len(ids) for _, ids in rest), 'more task')}; --json has them all.")
    details = [f"{id} failed with: {one.detail}" for id, one in failures.items() if one.detail]
    for line in details[:_NAMED]:
        say(line)


def _cause(task: "TaskStatus", placed: Mapping[str, "Assignment"], now: float) -> tuple[str, str]:
    reason = task.reason or task.state
    if assignment := placed.get(task.assignment or ""):
        start = assignment.expected_start if task.started_at is None else task.started_at
        if now > start + assignment.expected_finish - assignment.expected_start:
            reason = "overdue"
    detail = task.detail or _REASONS.get(reason, "")
    if reason == "blocked" and "failed" in task.after.values():
        detail += ", and runs only after a failure"
    if task.failures:
        cause = task.last_failure and task.last_failure.cause
        ending = f", last as {cause}" if cause else ""
        detail += f" ({counted(task.failures, 'attempt')} failed{ending})"
    if task.machine and reason in ("failed", "overdue", "assigned", "running"):
        detail = f"on {task.machine}: {detail}"
    return reason, detail


def _headline(workflow: "WorkflowStatus", done: int, now: float) -> str:
    parts = [f"{workflow.id} is {workflow.state}: {done:,} of {len(workflow.tasks):,} tasks done"]
    if workflow.ended_by is not None:
        parts.append(f"It was cancelled by {workflow.ended_by}")
    if workflow.flowtime is not None:
        parts.append(f"It took {duration(workflow.flowtime)}")
    if left := time_left(workflow, now):
        parts.append(f"It is expected to end in {left}")
    if workflow.guessed_runtimes:
        parts.append(f"No runtime is known yet for {counted(workflow.guessed_runtimes, 'task')}")
    if workflow.deadline is not None and (workflow.late or workflow.at_risk):
        verb = "missed" if workflow.late else "is at risk of missing"
        parts.append(f"It {verb} its deadline of {duration(workflow.deadline)}")
    if workflow.open and workflow.state == "running":
        parts.append("It is open, so it does not end until the orchestrator closes it")
    return ". ".join(parts) + "."


def _some(ids: list[str]) -> str:
    return ", ".join(id if len(id) <= 30 else f"{id[:27]}..." for id in ids[:_NAMED])
