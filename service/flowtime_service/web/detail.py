"""The page's view of one workflow: its graph, a page of its tasks, and one task in full."""

from collections import Counter

from msgspec import Struct

from flowtime_client.api.common import Body
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.conditions import why_omitted
from flowtime_core.state.pool import Pool
from flowtime_service.deadlines import lateness_of
from flowtime_service.forecasts import Ends
from flowtime_service.store.archive import time_of
from flowtime_service.views import task_view
from flowtime_service.web.attempts import AttemptInFull, attempt_view, full_view, is_overdue
from flowtime_service.web.folding import fold
from flowtime_service.web.listing import Offset, Page, matching, page_of, shown_as
from flowtime_service.web.workflows import (
    Row,
    Trouble,
    TroubleKind,
    is_idle,
    is_stuck,
    row_of,
    stall_of,
    wait_of,
)

_TASKS_A_PAGE = 8
_URGENCY = (
    *("failed", "stuck", "overdue", "running", "assigned"),
    *("ready", "blocked", "cancelled", "finished", "skipped"),
)
_TROUBLES: dict[str, TroubleKind] = {"failed": "failing", "stuck": "stuck", "overdue": "overdue"}


class DetailQuery(Body):
    node: str = ""  # of a folded graph
    tasks: str = ""  # a state
    tasks_match: str = ""
    tasks_from: Offset = 0
    task: str = ""


class Node(Struct):
    name: str
    states: dict[str, int]  # the most urgent first


class TaskRow(Struct):
    id: str
    state: str
    machine: str | None
    why: str
    attempts: int


class Chosen(Struct):
    row: TaskRow
    facts: Struct
    attempts: list[AttemptInFull]


class Detail(Struct):
    row: Row
    cost: float
    max_running: int | None
    folded_by: str
    nodes: list[Node]
    edges: list[tuple[int, int]]
    states: dict[str, int]
    tasks: Page[Struct]
    task: Chosen | None


def detail_of(pool: Pool, workflow: Workflow, query: DetailQuery, ends: Ends) -> Detail:
    spec, folding, now = workflow.spec, fold(workflow.spec), time_of(pool)
    states = [_state(pool, workflow, task, now) for task in range(len(spec.ids))]
    tasks = sorted(range(len(states)), key=lambda task: _URGENCY.index(states[task]))
    nodes = [Node(name, {}) for name in folding.names]
    for (node, state), count in Counter((folding.node_of[t], states[t]) for t in tasks).items():
        nodes[node].states[state] = count
    worst = _TROUBLES.get(states[tasks[0]]) if tasks else None
    trouble = Trouble(worst, tasks[0]) if worst else None
    if trouble is None and is_idle(pool):
        trouble = stall_of(pool, workflow)
    if trouble is None and (lateness := lateness_of(pool, workflow, ends)):
        trouble = Trouble(lateness)
    row = row_of(pool, workflow, trouble, ends)

    if query.node:
        tasks = [task for task in tasks if folding.names[folding.node_of[task]] == query.node]
    counts = dict(Counter(states[task] for task in tasks))
    tasks = [task for task in tasks if query.tasks in ("", states[task])]
    found = matching(tasks, spec.ids.__getitem__, query.tasks_match)
    listed = page_of(found, query.tasks_from, _TASKS_A_PAGE)
    rows: list[Struct] = [_row(pool, workflow, task, states[task]) for task in listed.items]

    chosen = None
    if (task := workflow.places.get(query.task)) is not None:
        attempts = [full_view(one, now) for one in workflow.attempts.get(task, ())]
        facts = task_view(pool, workflow, task)
        chosen = Chosen(_row(pool, workflow, task, states[task]), facts, attempts)
    graph = (folding.by, nodes, folding.edges)
    return Detail(
        row, workflow.cost, spec.max_running, *graph, counts, shown_as(listed, rows), chosen
    )


def _state(pool: Pool, workflow: Workflow, task: int, now: float) -> str:
    state = workflow.states[task]
    if state == "ready" and is_stuck(pool, workflow, task):
        return "stuck"
    if state in ("assigned", "running") and is_overdue(workflow.attempts[task][-1], now):
        return "overdue"
    return state


def _row(pool: Pool, workflow: Workflow, task: int, state: str) -> TaskRow:
    ids, attempts = workflow.spec.ids, workflow.attempts.get(task, ())
    machine, why = None, ""
    if state in ("ready", "stuck") or task in workflow.timers:
        why = wait_of(pool, workflow, task)
    elif state == "blocked":
        unmet = [p for p in workflow.spec.parents[task] if workflow.blocks_children(p)]
        more = f" and {len(unmet) - 1:,} more" if len(unmet) > 1 else ""
        why = f"it waits for {ids[unmet[0]]}{more}" if unmet else "it is paused"
    elif task in workflow.omitted:
        why = why_omitted(workflow, task)
    elif attempts:
        machine, why = attempts[-1].machine or None, attempt_view(attempts[-1], time_of(pool)).why
    elif state == "cancelled":
        why = "it never ran"
    return TaskRow(ids[task], state, machine, why, len(attempts))
