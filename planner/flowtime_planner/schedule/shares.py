"""Orders groups by what they hold and by what they have used lately.

Use is measured in seconds of the whole pool. It fades, with the same sums as in the core's
`state.shares`. A group that has rested must not shut the others out, so it counts as having used
nearly as much as the least of its busy rivals had when that one was last served. A rival's latest
task is left out, so a group that waited behind a long task is still owed all of that time.
"""

from math import expm1, inf

from flowtime_planner.schedule.cost import WHOLE
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, GroupRow, State, TaskRow

# These are shares of `share_memory`.
_MOST_CREDIT = 0.01  # how far behind its rivals a group can fall by resting
_LATELY = 1 / 24  # A group is busy for this long after its last task, and no horizon is longer.

_LEAST_HORIZON = 60.0


@compiled
def weigh(s: State, count: int) -> None:
    """Set `past` for the waiting groups, whose first workflows are the first `count` of `s.heads`.

    Use counts as the share that would take it in one horizon, which is the length of the shortest
    tasks that wait. With a longer one, room would idle while a group of short tasks catches up.
    """
    pool, memory = s.pool, s.pool.share_memory
    lowest, second, lowest_group, shortest = inf, inf, NONE, _LATELY * memory
    for at in range(count):
        workflow = s.workflows[s.heads[at]]
        group = s.groups[workflow.group]
        shortest = min(shortest, workflow.total_work / workflow.task_count / pool.top_speed)
        if group.held or pool.now - group.used_at <= _LATELY * memory:
            level = group.used_when_served * (1 - _gone(s, group)) / group.share
            if level < lowest:
                lowest, second, lowest_group = level, lowest, workflow.group
            else:
                second = min(second, level)
    for at in range(count):
        row = s.workflows[s.heads[at]].group
        group, rivals = s.groups[row], second if row == lowest_group else lowest
        group.least_used = rivals * group.share - _MOST_CREDIT * memory if rivals < inf else 0.0
        used = max(_used(s, group), group.least_used)
        group.past = used / max(shortest, _LEAST_HORIZON) * WHOLE


@compiled
def charge(s: State, task: TaskRow) -> None:
    """Count a task that was just placed. Nothing is counted in a pool that has no named groups."""
    pool, group = s.pool, s.groups[s.workflows[task.workflow].group]
    is_shared = pool.share_memory > 0 and (group.is_named or group.live < pool.live)
    task.charged = task.weight if is_shared else 0
    if task.charged:
        _fade(s, group)
        group.used = group.used_when_served = max(group.used, least_used(s, group))
        group.held += task.charged


@compiled
def least_used(s: State, group: GroupRow) -> float:
    return group.least_used if s.call.is_fair else 0.0


@compiled
def release(s: State, task: TaskRow) -> None:
    if task.charged:
        group = s.groups[s.workflows[task.workflow].group]
        _fade(s, group)
        group.held -= task.charged
        task.charged = 0


@compiled
def _fade(s: State, group: GroupRow) -> None:
    group.used = _used(s, group)
    group.used_when_served *= 1 - _gone(s, group)
    group.used_at = s.pool.now


@compiled
def _used(s: State, group: GroupRow) -> float:
    return group.used + (group.held / WHOLE * s.pool.share_memory - group.used) * _gone(s, group)


@compiled
def _gone(s: State, group: GroupRow) -> float:
    """Return the part of the group's record that has faded since it was written."""
    memory = s.pool.share_memory
    return -expm1((group.used_at - s.pool.now) / memory) if memory else 1.0
