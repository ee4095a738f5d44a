"""Workflows' rows, with a note on each of their troubles."""

from msgspec import Struct, structs

from flowtime_core.records.workflow import Workflow
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import why_blocked, why_waiting
from flowtime_service.deadlines import due_at
from flowtime_service.forecasts import Ends, shown_fields
from flowtime_service.store.archive import Summary, summary_of, time_of
from flowtime_service.web.attempts import failure_of
from flowtime_service.web.history import Tally, tally_of
from flowtime_service.web.troubles import NO_TASK, TroubleKind, Troubles

_DEADLINE_NOTES = {
    "late": "it is past its deadline",
    "at_risk": "it is expected to miss its deadline",
}
_WAITS = {
    "no_machine": "no machine is up",
    "busy": "its best machine has no room yet",
    "limit": "no call for assignments has taken it yet",
    "paused": "it is paused",
}


class Trouble(Struct):
    kind: TroubleKind
    task: str | None
    note: str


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
    other_troubles: list[Trouble] = []
    due_at: float | None = None
    group: str | None = None
    submitted_by: str | None = None
    ended_by: str | None = None
    mark: str = ""  # by which a failure is dismissed


def wait_of(pool: Pool, workflow: Workflow, task: int) -> str:
    """Say why a task waits, if it is ready, is stuck or has a timer."""
    if task in workflow.timers:
        return why_blocked(workflow, task, time_of(pool))[1] or ""
    reason, detail = why_waiting(pool, workflow, task, now=time_of(pool))
    if reason == "no_match" and pool.fleet.up.bit_count() < len(pool.machines):
        return f"of those that are up, {detail}"
    return detail or _WAITS[reason]


def ended_row(summary: Summary, tally: Tally) -> Row:
    times = (summary.submitted_at, summary.finished_at)
    row = Row(summary.id, summary.number, summary.state, *times, summary.task_count, tally.states)
    row.group, row.submitted_by = summary.group, summary.submitted_by
    row.ended_by, row.due_at = summary.ended_by, due_at(summary)
    row.task, row.note = tally.failed_task, tally.failure
    return row


def row_of(pool: Pool, workflow: Workflow, troubles: Troubles, ends: Ends, first: str = "") -> Row:
    """The row leads with the trouble of the kind `first`, or else with the worst."""
    row = ended_row(summary_of(workflow), tally_of(workflow))
    if workflow.state != "running":
        return row
    if workflow.number in ends and troubles.keys().isdisjoint(("stuck", "stalled")):
        row = structs.replace(row, **shown_fields(pool, ends[workflow.number]))
    if troubles:
        kinds = sorted(troubles, key=lambda kind: kind != first)
        lead, *row.other_troubles = (_trouble(pool, workflow, k, troubles[k]) for k in kinds)
        row.trouble, row.task, row.note = lead.kind, lead.task, lead.note
    elif not row.states.keys() & {"assigned", "running"}:
        if "ready" in row.states or workflow.timers:
            task = workflow.states.index("ready") if "ready" in row.states else min(workflow.timers)
            row.task, row.note = workflow.task(task).id, f"waits: {wait_of(pool, workflow, task)}"
        elif workflow.is_open:
            row.task, row.note = None, "it is open, and waits for more tasks"
    return row


def _trouble(pool: Pool, workflow: Workflow, kind: TroubleKind, task: int) -> Trouble:
    if task == NO_TASK:
        return Trouble(kind, None, _DEADLINE_NOTES[kind])
    if kind == "failing":
        note = failure_of(workflow.last_attempt(task))
    elif kind == "stuck":
        verb = "waits" if workflow.states[task] == "ready" else "will not be able to start"
        note = f"{verb}: {wait_of(pool, workflow, task)}"
    elif kind == "stalled":
        note = "could start, but nothing asks for it. Is the orchestrator running?"
    else:
        note = f"is overdue on {workflow.attempts[task][-1].machine}"
    return Trouble(kind, workflow.task(task).id, note)
