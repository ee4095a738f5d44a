"""Finds the workflows that must go first to meet their deadlines.

A workflow is urgent if it could still be on time, but not from its usual place in the queue. That
is judged again in each call, from the work that is ahead of it and the work that it has left.
"""

from math import inf

from flowtime_planner.schedule.cost import WHOLE_AREA
from flowtime_planner.tables import ranking
from flowtime_planner.tables.bits import next_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, State, WorkflowRow

# These measures leave out later arrivals, idle room and slower machines, so they are multiplied by
# margins. The margins were chosen on generated traces.
_MARGIN_AHEAD = 3.0
_OWN_MARGIN = 2.0
_FIRST = -1e300  # below every other sort key


@compiled
def sort_key(workflow: WorkflowRow) -> float:
    """Urgent workflows go before all others, the earliest deadline first."""
    return _FIRST / (1 + workflow.due)


@compiled
def mark_urgent(s: State) -> None:
    """Set `is_urgent` on the queued workflows, which must all be in their usual places."""
    count, shares, last = s.pool.queued_workflows, 0.0, NONE
    for at in range(count):
        workflow = s.workflows[s.workflow_queue[at]]
        if workflow.group != last:
            shares, last = shares + s.groups[workflow.group].share, workflow.group
    ahead, last = 0.0, NONE
    for at in range(count):
        workflow = s.workflows[s.workflow_queue[at]]
        if workflow.group != last:
            ahead, last = 0.0, workflow.group
        workflow.work_left = _work_left(s, workflow) * shares / s.groups[workflow.group].share
        workflow.spare = _spare(s, workflow) - _MARGIN_AHEAD * ahead
        ahead += workflow.work_left
    overtaking, last, priority = 0.0, NONE, 0  # the work of urgent ones that pass from behind
    for at in range(count - 1, -1, -1):
        workflow = s.workflows[s.workflow_queue[at]]
        if workflow.group != last or workflow.priority != priority:
            overtaking, last, priority = 0.0, workflow.group, workflow.priority
        workflow.is_urgent = workflow.spare < _MARGIN_AHEAD * overtaking
        overtaking += workflow.work_left * workflow.is_urgent


@compiled
def _spare(s: State, workflow: WorkflowRow) -> float:
    """Return how long it can wait. That is for ever if it has no deadline, or cannot meet it."""
    if workflow.due == inf:
        return inf
    path, left = _path_left(s, workflow), workflow.due - s.pool.now
    if workflow.bound > workflow.due or max(path, _work_left(s, workflow)) > left:
        return inf
    return left - _OWN_MARGIN * max(path, workflow.work_left)


@compiled
def _work_left(s: State, workflow: WorkflowRow) -> float:
    """Return the seconds that the whole pool would need for the workflow's unassigned tasks."""
    pool = s.pool
    if not pool.up:
        return 0.0
    if pool.has_capacities:
        return workflow.area / WHOLE_AREA * workflow.total_work * pool.up / pool.speeds
    return workflow.unassigned_work / pool.power


@compiled
def _path_left(s: State, workflow: WorkflowRow) -> float:
    """Return the longest path from a ready task, at top speed."""
    if workflow.is_reranked:
        return s.tasks[ranking.following(s, workflow, NONE)].rank / s.pool.top_speed
    end, longest = workflow.first + workflow.task_count, 0.0
    at = next_bit(s.ready, workflow.first, end)
    while at < end:
        task = s.tasks[workflow.first + s.tasks[at].by_position]
        longest = max(longest, task.rank)
        at = end if s.pool.by_rank else next_bit(s.ready, at + 1, end)
    return longest / s.pool.top_speed
