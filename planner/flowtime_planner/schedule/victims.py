"""Chooses the running tasks to stop on one machine, so that a task of higher priority fits there.

`State.spare` is the room that a machine will have once its stopping tasks have gone, less what
this search has promised to tasks that are ahead. So nothing is stopped twice for the same need.
"""

from math import inf, nan

from flowtime_planner.schedule import cost
from flowtime_planner.tables import occupancy
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, SLOTS, State, TaskRow


@compiled
def survey(s: State, row: int) -> None:
    """Set a machine's spare room and `least_overrun`, and count it in `lowest_stoppable`."""
    machine, count, now = s.machines[row], s.pool.resources, s.pool.now
    for resource in range(count):
        s.spare[row * count + resource] = s.free[row * count + resource]
    if not machine.has_capacity:
        s.spare[row * count + SLOTS] = machine.slots - machine.occupants - machine.queued
    machine.least_overrun, occupant = inf, machine.last_occupant
    while occupant != NONE:
        task = s.tasks[occupant]
        if task.is_stopping:
            _count_as_gone(s, task, 1)
        elif task.due < now:
            machine.least_overrun = min(machine.least_overrun, now - task.due)
        if _is_stoppable(s, task):
            s.call.lowest_stoppable = min(s.call.lowest_stoppable, _priority(s, task))
        occupant = task.before


@compiled
def fits(s: State, task: TaskRow, row: int) -> bool:
    """Whether the task fits in the machine's spare room."""
    count, is_short = s.pool.resources, False
    for resource in range(count if s.machines[row].has_capacity else 1):
        need = cost.need(s, task.profile, row, resource)
        is_short |= need > max(s.spare[row * count + resource], 0)
    return not is_short


@compiled
def promise(s: State, task: TaskRow, row: int) -> None:
    for resource in range(s.pool.resources if s.machines[row].has_capacity else 1):
        s.spare[row * s.pool.resources + resource] -= cost.need(s, task.profile, row, resource)


@compiled
def choose(s: State, task: TaskRow, row: int) -> int:
    """List the victims in `s.sorting`, and return how many. That is 0 if none would help.

    The youngest are taken until the task fits, and those that then prove needless are spared. A
    single older task is taken instead if it has run no longer than all of those together.
    """
    taken, occupant = 0, s.machines[row].last_occupant
    while occupant != NONE and not fits(s, task, row):
        if _may_stop(s, s.tasks[occupant], task):
            _count_as_gone(s, s.tasks[occupant], 1)
            s.sorting[taken].row = occupant
            taken += 1
        occupant = s.tasks[occupant].before
    is_enough = fits(s, task, row)
    for at in range(taken - 1, -1, -1):
        victim = s.tasks[s.sorting[at].row]
        _count_as_gone(s, victim, -1)
        if is_enough and not fits(s, task, row):
            _count_as_gone(s, victim, 1)
        else:
            s.sorting[at].row = NONE
    count = 0
    for at in range(taken):
        if s.sorting[at].row != NONE:
            _count_as_gone(s, s.tasks[s.sorting[at].row], -1)
            s.sorting[count].row = s.sorting[at].row
            count += 1
    longest = seconds_run(s, count)
    while count > 1 and occupant != NONE:
        victim = s.tasks[occupant]
        if _may_stop(s, victim, task) and _age(s, victim) <= longest:
            _count_as_gone(s, victim, 1)
            if fits(s, task, row):
                s.sorting[0].row, count = occupant, 1
            _count_as_gone(s, victim, -1)
        occupant = victim.before
    return count


@compiled
def seconds_run(s: State, count: int) -> float:
    """Sum how long the listed victims have run."""
    seconds = 0.0
    for at in range(count):
        seconds += _age(s, s.tasks[s.sorting[at].row])
    return seconds


@compiled
def lost_work(s: State, task: TaskRow, count: int) -> float:
    """Like `seconds_run`, but a victim smaller than the task counts in proportion to its size."""
    lost, oldest, size = 0.0, 0.0, max(cost.ready_weight(s, task.profile), 1)
    for at in range(count):
        victim = s.tasks[s.sorting[at].row]
        lost += _age(s, victim) * min(victim.weight / size, 1.0)
        oldest = max(oldest, _age(s, victim))
    return max(lost, oldest)


@compiled
def stop(s: State, victim: TaskRow) -> None:
    _count_as_gone(s, victim, 1)
    victim.preemptions += 1
    expect_gone(s, victim, s.pool.now)


@compiled
def expect_gone(s: State, victim: TaskRow, since: float) -> None:
    """A preempted task is due from when it was told to stop, so nothing is backfilled before it."""
    victim.is_stopping = victim.is_preempted = True
    occupancy.touch(s, s.machines[victim.machine])
    victim.due, victim.estimate, victim.kind_run, victim.fetch = since, 0.0, nan, 0.0


@compiled
def _may_stop(s: State, victim: TaskRow, task: TaskRow) -> bool:
    return _priority(s, victim) < _priority(s, task) and _is_stoppable(s, victim)


@compiled
def _priority(s: State, task: TaskRow) -> int:
    return s.workflows[task.workflow].priority


@compiled
def _is_stoppable(s: State, victim: TaskRow) -> bool:
    return (
        s.workflows[victim.workflow].is_preemptible
        and not victim.is_stopping
        and victim.preemptions < s.pool.max_preemptions
        and victim.number < s.pool.assignments - s.call.placed  # not placed in this very call
    )


@compiled
def _age(s: State, task: TaskRow) -> float:
    return max(s.pool.now - (task.due - cost.duration(task, task.speed)), 0.0)


@compiled
def _count_as_gone(s: State, task: TaskRow, sign: int) -> None:
    count, has_capacity = s.pool.resources, s.machines[task.machine].has_capacity
    for resource in range(count if has_capacity else 1):
        at = task.machine * count + resource
        if not s.overdrafts[at]:  # Otherwise it is too overfull to foresee any room.
            s.spare[at] += sign * cost.held(s, task, resource)
