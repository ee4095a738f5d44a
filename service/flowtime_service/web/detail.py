"""The page's view of one workflow: its graph, a page of its tasks, and one task in full."""

from collections import Counter

from msgspec import Struct

from flowtime_client.api.common import Body
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.conditions import first_fatal_failure, ruled_out_by, why_omitted
from flowtime_core.state.pool import Pool
from flowtime_service.forecasts import Ends
from flowtime_service.store.archive import time_of
from flowtime_service.views import task_view
from flowtime_service.web.attempts import AttemptInFull, attempt_view, full_view, is_overdue
from flowtime_service.web.folding import fold
from flowtime_service.web.listing import Offset, Page, matching, page_of, shown_as
from flowtime_service.web.troubles import is_stuck, troubles_of
from flowtime_service.web.workflows import Row, row_of, wait_of

_TASKS_A_PAGE = 8
_URGENCY = (
    *("failed", "stuck", "overdue", "running", "assigned"),
    *("ready", "blocked", "cancelled", "finished", "skipped"),
)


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
    records, now = list(map(workflow.task, range(len(workflow.states)))), time_of(pool)
    folding = fold(records)
    running = [workflow] if workflow.state == "running" else []
    troubles = troubles_of(pool, running, ends).get(workflow.number, {})
    states = [_state(workflow, task, now) for task in range(len(records))]
    for place in range(len(records)) if "stuck" in troubles else ():
        if is_stuck(pool, workflow, place):
            states[place] = "stuck"
    tasks = sorted(range(len(states)), key=lambda task: _URGENCY.index(states[task]))
    nodes = [Node(name, {}) for name in folding.names]
    for (node, state), count in Counter((folding.node_of[t], states[t]) for t in tasks).items():
        nodes[node].states[state] = count
    row = row_of(pool, workflow, troubles, ends)

    if query.node:
        tasks = [task for task in tasks if folding.names[folding.node_of[task]] == query.node]
    counts = dict(Counter(states[task] for task in tasks))
    tasks = [task for task in tasks if query.tasks in ("", states[task])]
    found = matching(tasks, lambda task: records[task].id, query.tasks_match)
    listed = page_of(found, query.tasks_from, _TASKS_A_PAGE)
    rows: list[Struct] = [_row(pool, workflow, task, states[task]) for task in listed.items]

    chosen = None
    if (task := workflow.places.get(query.task)) is not None:
        attempts = [full_view(one, now) for one in workflow.attempts.get(task, ())]
        facts = task_view(pool, workflow, task)
        chosen = Chosen(_row(pool, workflow, task, states[task]), facts, attempts)
    graph = (folding.by, nodes, folding.edges)
    most, shown = workflow.controls.max_running, shown_as(listed, rows)
    return Detail(row, workflow.cost, most, *graph, counts, shown, chosen)


def _state(workflow: Workflow, task: int, now: float) -> str:
    state = workflow.states[task]
    if state in ("assigned", "running") and is_overdue(workflow.attempts[task][-1], now):
        return "overdue"
    return state


def _row(pool: Pool, workflow: Workflow, task: int, state: str) -> TaskRow:
    attempts = workflow.attempts.get(task, ())
    machine, why = None, ""
    if state in ("ready", "stuck") or task in workflow.timers:
        why = wait_of(pool, workflow, task)
    elif state == "blocked":
        unmet = [p for p in workflow.task(task).parents if workflow.blocks_children(p)]
        more = f" and {len(unmet) - 1:,} more" if len(unmet) > 1 else ""
        why = f"it waits for {workflow.task(unmet[0]).id}{more}" if unmet else "it is paused"
    elif task in workflow.omitted:
        why = why_omitted(workflow, task)
    elif attempts:
        machine, why = attempts[-1].machine or None, attempt_view(attempts[-1], time_of(pool)).why
    if state == "cancelled":
        why = f"it {'was given up' if attempts else 'never ran'}, since {_cause(workflow, task)}"
    return TaskRow(workflow.task(task).id, state, machine, why, len(attempts))


def _cause(workflow: Workflow, cancelled: int) -> str:
    """Name the failure that cancelled a task: an ancestor's, or one that ended the workflow."""
    reached, seen = [cancelled], {cancelled}
    for task in reached:  # The loop appends to this list.
        for parent in workflow.task(task).parents:
            if parent not in seen and ruled_out_by(workflow, parent, task) == "cancelled":
                if workflow.states[parent] == "failed":
                    return f"{workflow.task(parent).id} failed"
                seen.add(parent)
                reached.append(parent)
    if workflow.state == "cancelled" or (failed := first_fatal_failure(workflow)) is None:
        return "its workflow was cancelled"
    return f"{workflow.task(failed).id} failed"
