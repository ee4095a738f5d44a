"""Keeps two linked lists for each machine, in order of assignment: its occupants and its queue."""

from math import inf

from flowtime_planner.schedule.cost import held
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import MAX_RESERVATIONS, NONE, MachineRow, State, TaskRow

# Observed starts can overfill a machine without limit, so what is free could overflow. Its deficit
# is moved to `State.overdrafts` in steps of this size, which is over twice the largest amount.
OVERDRAFT = 2**61


@compiled
def join(s: State, row: int) -> None:
    """Add a task to its machine's occupants if it is running, or else to the machine's queue."""
    task = s.tasks[row]
    machine = s.machines[task.machine]
    before, after = machine.last_occupant if task.is_running else machine.last_queued, NONE
    while before != NONE and s.tasks[before].number > task.number:
        before, after = s.tasks[before].before, before
    task.before, task.after = before, after
    _relink(s, task, row, row)
    _count(s, task, 1)
    _make_room_to_forecast(s, machine)


@compiled
def leave(s: State, row: int) -> None:
    task = s.tasks[row]
    _relink(s, task, task.after, task.before)
    _count(s, task, -1)


@compiled
def touch(s: State, machine: MachineRow) -> None:
    """Mark all that was worked out from the machine's tasks as out of date."""
    machine.is_stale, machine.first_end, s.bundles[machine.bundle].is_stale = True, -inf, True


@compiled
def is_short_of_room(s: State) -> bool:
    """Whether the tables must grow before another task can join a machine."""
    next_forecast = 2 * s.pool.largest_forecast + 64
    return s.pool.steps + next_forecast > s.pool.step_room or next_forecast > s.pool.sorting_room


@compiled
def _relink(s: State, task: TaskRow, after_before: int, before_after: int) -> None:
    machine = s.machines[task.machine]
    if task.before != NONE:
        s.tasks[task.before].after = after_before
    elif not task.is_running:
        machine.first_queued = after_before
    if task.after != NONE:
        s.tasks[task.after].before = before_after
    elif task.is_running:
        machine.last_occupant = before_after
    else:
        machine.last_queued = before_after


@compiled
def _count(s: State, task: TaskRow, sign: int) -> None:
    machine, count = s.machines[task.machine], s.pool.resources
    touch(s, machine)
    if not task.is_running:
        machine.queued += sign
        return
    machine.occupants += sign
    if machine.has_capacity:
        for resource in range(count):
            at = task.machine * count + resource
            s.free[at] -= sign * held(s, task, resource)
            if s.free[at] < -2 * OVERDRAFT:
                s.free[at] += OVERDRAFT
                s.overdrafts[at] += 1
            elif s.overdrafts[at] and s.free[at] >= -OVERDRAFT:
                s.free[at] -= OVERDRAFT
                s.overdrafts[at] -= 1


@compiled
def _make_room_to_forecast(s: State, machine: MachineRow) -> None:
    """Allot the machine's forecast two rows for each occupant and each possible reservation."""
    pool, needed = s.pool, 2 * (machine.occupants + MAX_RESERVATIONS * machine.has_capacity)
    if needed > machine.most_steps:
        machine.most_steps = max(needed, 2 * machine.most_steps)
        machine.steps = pool.steps
        pool.steps += machine.most_steps
        pool.largest_forecast = max(pool.largest_forecast, machine.most_steps)
