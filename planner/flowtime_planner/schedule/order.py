"""Chooses which ready task is next.

Workflows with ready tasks are in one queue, sorted by group, priority, sort key and arrival. A call
walks it with a heap of cursors, which starts with one for each group, so the call's time depends
only on the tasks that it visits. A changed workflow is marked dirty, and the next walk re-sorts it.
"""

from math import inf

import numpy as np

from flowtime_planner.schedule import deadlines, limits, shares
from flowtime_planner.schedule.callers import is_absent
from flowtime_planner.schedule.cost import WHOLE, WHOLE_AREA
from flowtime_planner.tables import heaps, ranking
from flowtime_planner.tables.bits import next_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, READY, State, TaskRow, WorkflowRow

# With `hold` dispatch, tasks wait here and not in machines' queues, and the workflow with the least
# work goes first. Each second that it has waited counts as this much less work, at speed 1.
AGEING = 0.25
# With capacities, work is an area: seconds times the share of a machine. A second of waiting
# counts as this much less area.
AREA_AGEING = 0.1
_MOST_GIVING_WAY = 6  # times in one call
_MOST_MOVED = 512  # With more dirty workflows, sorting the queue is quicker than moving each.


@compiled
def mark_dirty(s: State, row: int) -> None:
    if not s.workflows[row].is_dirty:
        s.workflows[row].is_dirty = True
        s.dirty[s.pool.dirty] = row
        s.pool.dirty += 1


@compiled
def dequeue(s: State, workflow: WorkflowRow) -> None:
    if workflow.is_queued:
        workflow.is_queued = False
        found = _position(s, workflow)
        s.pool.queued_workflows -= 1
        for at in range(found, s.pool.queued_workflows):
            s.workflow_queue[at] = s.workflow_queue[at + 1]


@compiled
def start_walk(s: State) -> None:
    pool, call = s.pool, s.call
    _requeue_dirty(s)
    if pool.deadlines:
        _put_urgent_first(s)
    call.cursors, call.is_fair, call.gave_way = 0, False, 0
    if call.only_task != NONE:
        if s.tasks[call.only_task].status == READY:
            _push(s, call.only_task, NONE)
    elif call.only_workflow != NONE:
        _push_first(s, s.workflows[call.only_workflow], NONE)
    elif pool.by_arrival:
        for at in range(pool.queued_workflows):
            _push_all(s, s.workflows[s.workflow_queue[at]])
    elif pool.queued_workflows:
        call.is_fair = _group_at(s, 0) != _group_at(s, pool.queued_workflows - 1)
        if call.is_fair and pool.share_memory:
            _weigh_groups(s)
        at = 0
        while at < pool.queued_workflows:
            _push_first(s, s.workflows[s.workflow_queue[at]], at + 1)
            at = _next_group(s, at) if call.is_fair else pool.queued_workflows


@compiled
def next_task(s: State) -> int:
    """Return the row of the walk's next task, or NONE."""
    call = s.call
    while call.cursors:
        top = s.cursors[0]
        row, following, served = top.row, top.following, top.served
        task = s.tasks[row]
        workflow = s.workflows[task.workflow]
        if call.is_fair and served != s.groups[workflow.group].served:
            call.cursors = heaps.pop(s.cursors, call.cursors)
            _push(s, row, following)  # its group's share has changed since it was pushed
            continue
        if following != NONE:
            s.groups[workflow.group].upcoming = following
        goes_on = call.only_task == NONE and not (s.pool.by_arrival and call.only_workflow == NONE)
        is_planned = not is_absent(s, workflow)
        wants_more = goes_on and is_planned and (call.is_listing or not limits.is_full(s, workflow))
        sibling = _first_ready(s, workflow, limits.next_position(s, task)) if wants_more else NONE
        if sibling != NONE and s.pool.hold:  # the sibling has the same key, so it is still first
            top.row, top.following = sibling, NONE
        else:
            call.cursors = heaps.pop(s.cursors, call.cursors)
            if sibling != NONE:
                _push(s, sibling, NONE)
        if goes_on and _is_of_group(s, following, workflow.group):
            _push_first(s, s.workflows[s.workflow_queue[following]], following + 1)
        if is_planned:
            return row
    return NONE


@compiled
def rival(s: State, workflow: WorkflowRow) -> int:
    """Return the first ready task of the workflow that the actor may let go first, or NONE.

    That is the next workflow of the same group and priority, unless this one has waited so long
    that it would be ahead even if the other had no work left. So ageing bounds waits under the
    actor too.
    """
    pool, call, at = s.pool, s.call, s.groups[workflow.group].upcoming
    if not pool.hold or pool.by_arrival or call.only_workflow != NONE:
        return NONE
    if at >= pool.queued_workflows or call.gave_way == _MOST_GIVING_WAY:
        return NONE
    if s.tasks[call.task].claim != NONE:
        return NONE
    other = s.workflows[s.workflow_queue[at]]
    if other.group != workflow.group or other.priority != workflow.priority:
        return NONE
    if is_absent(s, other):
        return NONE
    ageing = AREA_AGEING if pool.has_capacities else AGEING
    return _first_ready(s, other, 0) if ageing * other.submitted_at <= workflow.sort_key else NONE


@compiled
def give_way(s: State) -> None:
    """Move the current task, and the rest of its workflow, to just behind the `rival`."""
    call, row = s.call, s.tasks[s.call.task].workflow
    if s.tasks[s.cursors[0].row].workflow == row:
        call.cursors = heaps.pop(s.cursors, call.cursors)
    workflow = s.workflows[row]
    other = s.workflows[s.workflow_queue[s.groups[workflow.group].upcoming]]
    workflow.call_key = np.nextafter(other.sort_key, inf)
    call.gave_way += 1
    _push(s, call.task, NONE)


@compiled
def _weigh_groups(s: State) -> None:
    at = count = 0
    while at < s.pool.queued_workflows:
        s.heads[count] = s.workflow_queue[at]
        at, count = _next_group(s, at), count + 1
    shares.weigh(s, count)


@compiled
def _put_urgent_first(s: State) -> None:
    """Urgency is judged from the usual order, so the last walk's urgent workflows go back first."""
    _requeue_urgent(s, False)
    deadlines.mark_urgent(s)
    _requeue_urgent(s, True)


@compiled
def _requeue_urgent(s: State, stay_urgent: bool) -> None:
    for at in range(s.pool.queued_workflows):
        row = s.workflow_queue[at]
        if s.workflows[row].is_urgent:
            s.workflows[row].is_urgent = stay_urgent
            mark_dirty(s, row)
    _requeue_dirty(s)


@compiled
def _requeue_dirty(s: State) -> None:
    pool = s.pool
    if pool.dirty > _MOST_MOVED:
        _refill_queue(s)
        _sort_queue(s)
    for noted in range(pool.dirty):
        row = s.dirty[noted]
        workflow = s.workflows[row]
        workflow.is_dirty = False
        dequeue(s, workflow)
        if workflow.ready:
            workflow.is_queued, workflow.sort_key = True, _sort_key(s, workflow)
            found = _position(s, workflow)
            for at in range(pool.queued_workflows, found, -1):
                s.workflow_queue[at] = s.workflow_queue[at - 1]
            s.workflow_queue[found] = row
            pool.queued_workflows += 1
    pool.dirty = 0


@compiled
def _refill_queue(s: State) -> None:
    """Renew the dirty workflows' keys. Those that stay queued keep their places for now."""
    pool, count = s.pool, 0
    for at in range(pool.queued_workflows):
        row = s.workflow_queue[at]
        if s.workflows[row].ready or not s.workflows[row].is_dirty:
            s.workflow_queue[count] = row
            count += 1
    for noted in range(pool.dirty):
        workflow = s.workflows[s.dirty[noted]]
        if workflow.ready:
            workflow.sort_key = _sort_key(s, workflow)
            if not workflow.is_queued:
                s.workflow_queue[count] = s.dirty[noted]
                count += 1
        workflow.is_dirty, workflow.is_queued = False, workflow.ready > 0
    pool.queued_workflows, pool.dirty = count, 0


@compiled
def _sort_queue(s: State) -> None:
    """A merge sort, which takes linear time if the queue is nearly in order."""
    queue, spare, count, width = s.workflow_queue, s.dirty, s.pool.queued_workflows, 1
    while width < count:
        for low in range(0, count - width, 2 * width):
            middle, high = low + width, min(low + 2 * width, count)
            if _is_ahead(s.workflows[queue[middle - 1]], s.workflows[queue[middle]]):
                continue
            for at in range(low, middle):
                spare[at] = queue[at]
            left, right = low, middle
            while left < middle:
                if right < high and _is_ahead(s.workflows[queue[right]], s.workflows[spare[left]]):
                    queue[left + right - middle] = queue[right]
                    right += 1
                else:
                    queue[left + right - middle] = spare[left]
                    left += 1
        width *= 2


@compiled
def _is_ahead(one: WorkflowRow, other: WorkflowRow) -> bool:
    if one.group != other.group:
        return one.group < other.group
    if one.priority != other.priority:
        return one.priority > other.priority
    if one.sort_key != other.sort_key:
        return one.sort_key < other.sort_key
    return one.number < other.number


@compiled
def _sort_key(s: State, workflow: WorkflowRow) -> float:
    """Ageing lowers all keys at the same rate, so the key can use the fixed time of arrival."""
    pool = s.pool
    if workflow.is_urgent:
        return deadlines.sort_key(workflow)
    if not pool.hold:
        return _rank_key(s, s.tasks[_first_ready(s, workflow, 0)])
    if not pool.has_capacities:
        return workflow.unassigned_work + workflow.unknown_work + AGEING * workflow.submitted_at
    known = workflow.area / WHOLE_AREA * workflow.total_work
    share = s.profiles[s.tasks[_first_ready(s, workflow, 0)].profile].weight / WHOLE
    return (known + workflow.unknown_work * share) * pool.up + AREA_AGEING * workflow.submitted_at


@compiled
def _rank_key(s: State, task: TaskRow) -> float:
    """The order under `queue`. Only tasks that wait for holds need ageing, as others never wait."""
    workflow = s.workflows[task.workflow]
    key = -task.rank if s.pool.by_rank else 0.0
    return key + AGEING * workflow.submitted_at if workflow.has_holds else key


@compiled
def _position(s: State, workflow: WorkflowRow) -> int:
    low, high = 0, s.pool.queued_workflows
    while low < high:
        middle = (low + high) >> 1
        is_ahead = _is_ahead(s.workflows[s.workflow_queue[middle]], workflow)
        low, high = (middle + 1, high) if is_ahead else (low, middle)
    return low


@compiled
def _group_at(s: State, at: int) -> int:
    return s.workflows[s.workflow_queue[at]].group


@compiled
def _is_of_group(s: State, at: int, group: int) -> bool:
    return 0 <= at < s.pool.queued_workflows and _group_at(s, at) == group


@compiled
def _next_group(s: State, at: int) -> int:
    low, high = at + 1, s.pool.queued_workflows
    while low < high:
        middle = (low + high) >> 1
        if _group_at(s, middle) == _group_at(s, at):
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def _first_ready(s: State, workflow: WorkflowRow, position: int) -> int:
    """Give the first ready task after the one that has the place before `position`."""
    if workflow.is_reranked:
        if not position:
            return ranking.following(s, workflow, NONE)
        before = workflow.first + s.tasks[workflow.first + position - 1].by_position
        return ranking.following(s, workflow, before)
    end = workflow.first + workflow.task_count
    found = next_bit(s.ready, workflow.first + position, end)
    return workflow.first + s.tasks[found].by_position if found < end else NONE


@compiled
def _push_first(s: State, workflow: WorkflowRow, following: int) -> None:
    row = _first_ready(s, workflow, 0)
    # A workflow has no ready task left if those that claimed room were placed out of turn.
    while row == NONE and _is_of_group(s, following, workflow.group):
        row, following = _first_ready(s, s.workflows[s.workflow_queue[following]], 0), following + 1
    if row != NONE:
        _push(s, row, following)


@compiled
def _push(s: State, row: int, following: int) -> None:
    """Add a cursor for a task. When it is reached, the walk also visits position `following`."""
    call, task = s.call, s.tasks[row]
    workflow = s.workflows[task.workflow]
    if following != NONE:
        workflow.call_key = workflow.sort_key
    sort_key = workflow.call_key if s.pool.hold or workflow.is_urgent else _rank_key(s, task)
    cursor = heaps.new_entry(s.cursors, call.cursors, sort_key, workflow.number, task.position, row)
    cursor.priority, cursor.following = workflow.priority, following
    if call.is_fair:
        group = s.groups[workflow.group]
        cursor.share, cursor.served = (group.allocated + group.past) / group.share, group.served
    call.cursors = heaps.push(s.cursors, call.cursors, cursor)


@compiled
def _push_all(s: State, workflow: WorkflowRow) -> None:
    call, row = s.call, _first_ready(s, workflow, 0)
    while row != NONE:
        task = s.tasks[row]
        cursor = heaps.new_entry(s.cursors, call.cursors, task.ready_at, workflow.number, row, row)
        call.cursors = heaps.push(s.cursors, call.cursors, cursor)
        row = _first_ready(s, workflow, task.position + 1)
