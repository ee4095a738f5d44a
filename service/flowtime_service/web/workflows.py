"""Workflows' rows, and which of the running ones are in trouble."""

from typing import Literal

from msgspec import Struct, structs

from flowtime_core.records.task import ANYWHERE
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.conditions import first_fatal_failure
from flowtime_core.state.holdings import why_never
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import why_blocked, why_waiting
from flowtime_service.deadlines import due_at, lateness_of
from flowtime_service.forecasts import Ends, shown_fields
from flowtime_service.store.archive import Summary, summary_of, time_of
from flowtime_service.web.attempts import is_overdue
from flowtime_service.web.history import Tally, tally_of

TroubleKind = Literal["stuck", "stalled", "failing", "overdue", "late", "at_risk"]

_STALLED_SECONDS = 60.0
_UNASKED = ("busy", "limit")
_DEADLINE_NOTES = {
    "late": "It is past its deadline.",
    "at_risk": "It is expected to miss its deadline.",
}
_WAITS = {
    "no_machine": "no machine is up",
    "busy": "its best machine has no room yet",
    "limit": "no call for assignments has taken it yet",
    "paused": "it is paused",
}


class Trouble(Struct):
    kind: TroubleKind
    task: int = -1  # A deadline concerns no one task.


class Row(Struct):
    id: str
    hue: int
    state: str
    submitted_at: float
    finished_at: float | None
    tasks: int
    states: dict[str, int]
    trouble: TroubleKind | None = None
    expected_finish: float | None = None
    latest_finish: float | None = None
    guessed_runtimes: int = 0
    task: str | None = None  # the one that `note` is about
    note: str = ""
    due_at: float | None = None
    group: str | None = None
    submitted_by: str | None = None
    ended_by: str | None = None


def wait_of(pool: Pool, workflow: Workflow, task: int) -> str:
    """Say why a task waits, if it is ready or has a timer."""
    if task in workflow.timers:
        return why_blocked(workflow, task, time_of(pool))[1] or ""
    reason, detail = why_waiting(pool, workflow, task, now=time_of(pool))
    if reason == "no_match" and pool.fleet.up.bit_count() < len(pool.machines):
        return f"of those that are up, {detail}"
    return detail or _WAITS[reason]


def is_idle(pool: Pool) -> bool:
    return not pool.assignments and not any(one.spec.occupied for one in pool.machines.values())


def stall_of(pool: Pool, workflow: Workflow) -> Trouble | None:
    """Find a task of an idle pool that has long waited only because nobody asks for work."""
    now = time_of(pool)
    if now - workflow.last_report_at > _STALLED_SECONDS:
        for task, state in enumerate(workflow.states):
            if state == "ready" and why_waiting(pool, workflow, task, now=now)[0] in _UNASKED:
                return Trouble("stalled", task)
    return None


def is_stuck(pool: Pool, workflow: Workflow, task: int) -> bool:
    """Whether a ready task has no machine at all, or holds more than a limit."""
    profile = workflow.profile_of(task)
    lack = pool.fleet.mismatch(profile) or why_never(profile.holds, pool.settings.limits)
    return task not in workflow.paused and bool(lack)


def troubles_of(pool: Pool, ends: Ends) -> dict[str, Trouble]:
    """Map each troubled running workflow's id to its worst trouble."""
    now = time_of(pool)
    late = (one for one in pool.assignments.values() if is_overdue(one, now))
    found = {one.workflow: Trouble("overdue", one.index) for one in late}
    for workflow in pool.workflows.values():
        if lateness := lateness_of(pool, workflow, ends):
            found[workflow.id] = Trouble(lateness)
    any_failed, any_ready = pool.task_counts["failed"], pool.task_counts["ready"]
    for workflow in pool.workflows.values() if any_ready and is_idle(pool) else ():
        if stall := stall_of(pool, workflow):
            found[workflow.id] = stall
    plain_is_stuck = pool.fleet.mismatch(ANYWHERE)
    for workflow in pool.workflows.values() if any_failed or any_ready else ():
        if any_failed and (failed := first_fatal_failure(workflow)) is not None:
            found[workflow.id] = Trouble("failing", failed)
        elif plain_is_stuck or workflow.added or workflow.submitted.is_choosy:
            for task, state in enumerate(workflow.states):
                if state == "ready" and is_stuck(pool, workflow, task):
                    found[workflow.id] = Trouble("stuck", task)
                    break
    return found


def ended_row(summary: Summary, tally: Tally) -> Row:
    times = (summary.submitted_at, summary.finished_at)
    row = Row(summary.id, summary.number, summary.state, *times, summary.task_count, tally.states)
    row.group, row.submitted_by = summary.group, summary.submitted_by
    row.ended_by, row.due_at = summary.ended_by, due_at(summary)
    if tally.failed_task is not None:
        row.task = tally.failed_task
        row.note = f"failed on {tally.failed_on}" if tally.failed_on else "failed"
    return row


def row_of(pool: Pool, workflow: Workflow, trouble: Trouble | None, ends: Ends) -> Row:
    row = ended_row(summary_of(workflow), tally_of(workflow))
    if workflow.state != "running":
        return row
    row.trouble = trouble.kind if trouble else None
    if workflow.number in ends and row.trouble not in ("stuck", "stalled"):
        row = structs.replace(row, **shown_fields(pool, ends[workflow.number]))
    if trouble and trouble.kind == "overdue":
        late = workflow.attempts[trouble.task][-1]
        row.task, row.note = late.task, f"is overdue on {late.machine}"
    elif trouble and trouble.kind in _DEADLINE_NOTES:
        row.note = _DEADLINE_NOTES[trouble.kind]
    elif trouble and trouble.kind == "stuck":
        _note_wait(row, pool, workflow, trouble.task)
    elif trouble and trouble.kind == "stalled":
        row.task = workflow.task(trouble.task).id
        row.note = "could start, but nothing asks for it. Is the orchestrator running?"
    elif not trouble and not row.states.keys() & {"assigned", "running"}:
        if "ready" in row.states:
            _note_wait(row, pool, workflow, workflow.states.index("ready"))
        elif workflow.timers:
            _note_wait(row, pool, workflow, min(workflow.timers))
        elif workflow.is_open:
            row.note = "It is open, and waits for more tasks."
    return row


def _note_wait(row: Row, pool: Pool, workflow: Workflow, task: int) -> None:
    row.task, row.note = workflow.task(task).id, f"waits: {wait_of(pool, workflow, task)}"
