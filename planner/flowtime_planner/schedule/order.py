"""Which ready task is next.

Workflows with ready tasks stand in one line, sorted by group, priority, lead and arrival. A call
walks it with a heap of cursors, one at the head of each group, so it costs only what it looks at.
A workflow that changes is noted, and moves in the line when the next walk begins.
"""

from math import inf

import numpy as np

from flowtime_planner.schedule.cost import WHOLE, WHOLE_AREA
from flowtime_planner.tables import heaps
from flowtime_planner.tables.bits import next_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, READY, State, TaskRow, WorkflowRow

# Under `hold`, each second that a workflow has waited counts as this much less work, at speed 1.
AGEING = 0.25
# With capacities, as this much less area, in seconds of a whole machine.
AREA_AGEING = 0.1
_MOST_GIVING_WAY = 6  # in one call


@compiled
def unsettle(s: State, row: int) -> None:
    if not s.workflows[row].is_unsettled:
        s.workflows[row].is_unsettled = True
        s.unsettled[s.pool.unsettled] = row
        s.pool.unsettled += 1


@compiled
def leave_line(s: State, workflow: WorkflowRow) -> None:
    if workflow.is_in_line:
        workflow.is_in_line = False
        found = _position(s, workflow)
        s.pool.in_line -= 1
        for at in range(found, s.pool.in_line):
            s.line[at] = s.line[at + 1]


@compiled
def start_walk(s: State) -> None:
    pool, call = s.pool, s.call
    _settle(s)
    call.cursors, call.is_fair, call.gave_way = 0, False, 0
    if call.only_task != NONE:
        if s.tasks[call.only_task].status == READY:
            _push(s, call.only_task, NONE)
    elif call.only_workflow != NONE:
        _push_from(s, s.workflows[call.only_workflow], 0, NONE)
    elif pool.by_arrival:
        for at in range(pool.in_line):
            _push_all(s, s.workflows[s.line[at]])
    elif pool.in_line:
        call.is_fair = _group_at(s, 0) != _group_at(s, pool.in_line - 1)
        at = 0
        while at < pool.in_line:
            _push_from(s, s.workflows[s.line[at]], 0, at + 1)
            at = _next_group(s, at) if call.is_fair else pool.in_line


@compiled
def next_task(s: State) -> int:
    """The walk's next task, or NONE."""
    call = s.call
    while call.cursors:
        top = s.cursors[0]
        row, following, served = top.row, top.following, top.served
        task = s.tasks[row]
        workflow = s.workflows[task.workflow]
        if call.is_fair and served != s.groups[workflow.group].served:
            call.cursors = heaps.pop(s.cursors, call.cursors)
            _push(s, row, following)  # its group has been given more since
            continue
        if following != NONE:
            s.groups[workflow.group].upcoming = following
        goes_on = call.only_task == NONE and not (s.pool.by_arrival and call.only_workflow == NONE)
        sibling = _first_ready(s, workflow, task.place + 1) if goes_on else NONE
        if sibling != NONE and s.pool.hold:  # a workflow's tasks share its lead, so it stays first
            top.row, top.following = sibling, NONE
        else:
            call.cursors = heaps.pop(s.cursors, call.cursors)
            if sibling != NONE:
                _push(s, sibling, NONE)
        if (
            goes_on
            and 0 <= following < s.pool.in_line
            and _group_at(s, following) == workflow.group
        ):
            _push_from(s, s.workflows[s.line[following]], 0, following + 1)
        return row
    return NONE


@compiled
def rival(s: State, workflow: WorkflowRow) -> int:
    """The first ready task of the workflow that the actor may let go before this one, or NONE.

    That is the next of its group and priority, unless this one has waited so long that it would
    lead even if the other had no work left. So ageing bounds a wait as it does for the rule.
    """
    pool, call, at = s.pool, s.call, s.groups[workflow.group].upcoming
    if not pool.hold or pool.by_arrival or call.only_workflow != NONE:
        return NONE
    if at >= pool.in_line or call.gave_way == _MOST_GIVING_WAY:
        return NONE
    other = s.workflows[s.line[at]]
    if other.group != workflow.group or other.priority != workflow.priority:
        return NONE
    ageing = AREA_AGEING if pool.has_capacities else AGEING
    return _first_ready(s, other, 0) if ageing * other.submitted_at <= workflow.lead else NONE


@compiled
def give_way(s: State) -> None:
    """Put the task in hand, and the rest of its workflow, just behind the `rival`."""
    call, row = s.call, s.tasks[s.call.task].workflow
    if s.tasks[s.cursors[0].row].workflow == row:
        call.cursors = heaps.pop(s.cursors, call.cursors)
    workflow = s.workflows[row]
    other = s.workflows[s.line[s.groups[workflow.group].upcoming]]
    workflow.turn = np.nextafter(other.lead, inf)
    call.gave_way += 1
    _push(s, call.task, NONE)


@compiled
def _settle(s: State) -> None:
    pool = s.pool
    for noted in range(pool.unsettled):
        row = s.unsettled[noted]
        workflow = s.workflows[row]
        workflow.is_unsettled = False
        leave_line(s, workflow)
        if workflow.ready:
            workflow.is_in_line, workflow.lead = True, _lead(s, workflow)
            found = _position(s, workflow)
            for at in range(pool.in_line, found, -1):
                s.line[at] = s.line[at - 1]
            s.line[found] = row
            pool.in_line += 1
    pool.unsettled = 0


@compiled
def _lead(s: State, workflow: WorkflowRow) -> float:
    """Waiting lowers every workflow's lead at the same rate, so only arrivals differ."""
    pool = s.pool
    if not pool.hold:
        return _rank_lead(s, s.tasks[_first_ready(s, workflow, 0)])
    if not pool.has_capacities:
        return workflow.unassigned_work + workflow.unknown_work + AGEING * workflow.submitted_at
    known = workflow.area / WHOLE_AREA * workflow.total_work
    share = s.profiles[s.tasks[_first_ready(s, workflow, 0)].profile].weight / WHOLE
    return (known + workflow.unknown_work * share) * pool.up + AREA_AGEING * workflow.submitted_at


@compiled
def _rank_lead(s: State, task: TaskRow) -> float:
    return -(task.runtime + task.tail) if s.pool.by_rank else 0.0


@compiled
def _position(s: State, workflow: WorkflowRow) -> int:
    low, high = 0, s.pool.in_line
    while low < high:
        middle = (low + high) >> 1
        other = s.workflows[s.line[middle]]
        if other.group != workflow.group:
            is_ahead = other.group < workflow.group
        elif other.priority != workflow.priority:
            is_ahead = other.priority > workflow.priority
        elif other.lead != workflow.lead:
            is_ahead = other.lead < workflow.lead
        else:
            is_ahead = other.number < workflow.number
        low, high = (middle + 1, high) if is_ahead else (low, middle)
    return low


@compiled
def _group_at(s: State, at: int) -> int:
    return s.workflows[s.line[at]].group


@compiled
def _next_group(s: State, at: int) -> int:
    low, high = at + 1, s.pool.in_line
    while low < high:
        middle = (low + high) >> 1
        if _group_at(s, middle) == _group_at(s, at):
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def _first_ready(s: State, workflow: WorkflowRow, place: int) -> int:
    end = workflow.first + workflow.task_count
    found = next_bit(s.ready, workflow.first + place, end)
    return workflow.first + s.tasks[found].by_place if found < end else NONE


@compiled
def _push_from(s: State, workflow: WorkflowRow, place: int, following: int) -> None:
    row = _first_ready(s, workflow, place)
    if row != NONE:
        _push(s, row, following)


@compiled
def _push(s: State, row: int, following: int) -> None:
    """`following` is where in the line to go on from once this cursor has been reached."""
    call, task = s.call, s.tasks[row]
    workflow = s.workflows[task.workflow]
    if following != NONE:
        workflow.turn = workflow.lead
    lead = workflow.turn if s.pool.hold else _rank_lead(s, task)
    cursor = heaps.draft(s.cursors, call.cursors, lead, workflow.number, task.place, row)
    cursor.priority, cursor.following = workflow.priority, following
    if call.is_fair:
        group = s.groups[workflow.group]
        cursor.share, cursor.served = group.held / group.share, group.served
    call.cursors = heaps.push(s.cursors, call.cursors, cursor)


@compiled
def _push_all(s: State, workflow: WorkflowRow) -> None:
    call, row = s.call, _first_ready(s, workflow, 0)
    while row != NONE:
        task = s.tasks[row]
        cursor = heaps.draft(s.cursors, call.cursors, task.ready_at, workflow.number, row, row)
        call.cursors = heaps.push(s.cursors, call.cursors, cursor)
        row = _first_ready(s, workflow, task.place + 1)
