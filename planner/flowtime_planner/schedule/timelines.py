"""Forecasts when a machine with a capacity has room for a task.

The forecast is a list of steps: a time, and what is free from then on. The first step is now. The
others follow from the occupants' expected ends and from this call's reservations.
"""

from math import inf

from flowtime_planner.schedule import cost
from flowtime_planner.schedule.cost import grace, just_after
from flowtime_planner.tables import heaps
from flowtime_planner.tables.bits import set_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.rows import Table
from flowtime_planner.tables.state import (
    CPU,
    MAX_RESERVATIONS,
    MEMORY,
    NONE,
    HeapEntry,
    MachineRow,
    State,
    TaskRow,
)

_LEAST_GRACE = 0.001
_GUESS = 1.5  # an overdue task is expected to end this many allowances after it was due


@compiled
def fits(need: Table[int], default_cpu: int, room: Table[int], resources: int) -> bool:
    short = default_cpu > max(room[CPU], 0)
    for resource in range(resources):
        short |= need[resource] > max(room[resource], 0)
    return not short


@compiled
def earliest(s: State, row: int, profile: int, seconds: float) -> float:
    """Return the first time from which such a task fits for `seconds`, or infinity."""
    machine, now, count = s.machines[row], s.pool.now, s.pool.resources
    need, cpu = s.needs[profile * count :], cost.default_cpu(s, profile, row)
    if not machine.is_reserved and fits(need, cpu, s.free[row * count :], count):
        return now
    if not machine.occupants:
        return inf
    _refresh(s, machine, row)
    if not machine.is_reserved:
        return max(_first_fit(s, machine, row, profile), just_after(now))
    start = inf
    for step in range(machine.steps, machine.steps + machine.step_count):
        if start + seconds <= s.times[step] and start < s.times[step]:
            break
        if not fits(need, cpu, s.rooms[step * count :], count):
            start = inf
        elif start == inf:
            start = now if step == machine.steps else max(s.times[step], just_after(now))
    return start


@compiled
def _first_fit(s: State, machine: MachineRow, row: int, profile: int) -> float:
    """With no reservation room only grows, and equal tasks all get the same answer."""
    if machine.asked != profile or s.profiles[profile].sizing != NONE:
        count, machine.asked, machine.answer = s.pool.resources, profile, inf
        need, cpu = s.needs[profile * count :], cost.default_cpu(s, profile, row)
        for step in range(machine.steps, machine.steps + machine.step_count):
            if fits(need, cpu, s.rooms[step * count :], count):
                machine.answer = s.times[step]
                break
    return machine.answer


@compiled
def find_first_end(s: State, machine: MachineRow) -> None:
    """Find when the first of its tasks is expected to end. A whole forecast is much slower."""
    now, occupant = s.pool.now, machine.last_occupant
    machine.first_end = machine.first_due = inf
    while occupant != NONE:
        task = s.tasks[occupant]
        end = task.due if task.due >= now else task.due + _GUESS * _allowance(task, now)
        machine.first_end = min(machine.first_end, end)
        machine.first_due, occupant = min(machine.first_due, task.due), task.before


@compiled
def longest_now(s: State, row: int, profile: int) -> float:
    """Return how long such a task could run if it started now, or -1 if it could not start."""
    machine, now, count = s.machines[row], s.pool.now, s.pool.resources
    need, cpu = s.needs[profile * count :], cost.default_cpu(s, profile, row)
    if not fits(need, cpu, s.free[row * count :], count):
        return -1.0
    if machine.is_reserved:
        _refresh(s, machine, row)
        for step in range(machine.steps, machine.steps + machine.step_count):
            if not fits(need, cpu, s.rooms[step * count :], count):
                return s.times[step] - now if s.times[step] > now else -1.0
    return inf


@compiled
def has_slipped(s: State, row: int, start: float) -> bool:
    """Whether a start that `earliest` gave is only a guess at when an overdue task will end."""
    machine, now = s.machines[row], s.pool.now
    if not machine.has_capacity or start <= now or machine.valid_from == -inf:
        return False
    occupant = machine.last_occupant
    while occupant != NONE:
        task = s.tasks[occupant]
        if task.due < now and start == task.due + _GUESS * _allowance(task, now):
            return True
        occupant = task.before
    return False


@compiled
def reserve(s: State, row: int, profile: int, start: float, finish: float) -> None:
    machine = s.machines[row]
    reservation = s.reservations[row * MAX_RESERVATIONS + machine.reservations]
    reservation.profile = profile
    reservation.cpu = cost.need(s, profile, row, CPU)
    reservation.memory = cost.need(s, profile, row, MEMORY)
    reservation.start, reservation.finish = start, max(finish, just_after(start))
    machine.reservations += 1
    machine.is_reserved = machine.is_stale = True
    set_bit(s.reserved, row, True)


@compiled
def _allowance(task: TaskRow, now: float) -> float:
    """Return a task's overrun, rounded up by doubling so that the timeline is seldom rebuilt."""
    extra = max(grace(task), _LEAST_GRACE)
    while task.due + extra < now:
        extra *= 2
    return extra


@compiled
def _refresh(s: State, machine: MachineRow, row: int) -> None:
    if machine.is_stale or not machine.valid_from <= s.pool.now <= machine.valid_until:
        _rebuild(s, machine, row)


@compiled
def _rebuild(s: State, machine: MachineRow, row: int) -> None:
    changes, size, count = s.sorting, _list_changes(s, machine, row), s.pool.resources
    step, machine.asked = machine.steps, NONE
    s.times[step] = -inf
    for resource in range(count):
        s.rooms[step * count + resource] = s.free[row * count + resource]
    while size:
        change, before = changes[0], step
        if change.sort_key > s.times[step]:
            step += 1
            s.times[step] = change.sort_key
        for resource in range(count):
            freed = change.tie * _amount(s, change, resource)
            if s.overdrafts[row * count + resource]:  # it is too overfull to foresee any room
                freed = 0
            s.rooms[step * count + resource] = s.rooms[before * count + resource] + freed
        size = heaps.pop(changes, size)
    machine.step_count, machine.is_stale = step - machine.steps + 1, False


@compiled
def _amount(s: State, change: HeapEntry, resource: int) -> int:
    if resource == CPU:
        return change.number
    if resource == MEMORY:
        return change.following
    return s.needs[change.row * s.pool.resources + resource]


@compiled
def _list_changes(s: State, machine: MachineRow, row: int) -> int:
    """Fill the heap `s.sorting` with the times at which room is freed or taken.

    An entry's `row` is a profile, and `tie` is 1 to free or -1 to take. Tasks of one profile may be
    booked differently, so `number` holds the cpu and `following` the memory.
    """
    changes, size, now = s.sorting, 0, s.pool.now
    machine.valid_from, machine.valid_until = -inf, inf
    occupant = machine.last_occupant
    while occupant != NONE:
        task = s.tasks[occupant]
        end = valid_until = task.due
        if end < now:
            extra = _allowance(task, now)
            end, valid_until, machine.valid_from = task.due + _GUESS * extra, task.due + extra, now
        machine.valid_until = min(machine.valid_until, valid_until)
        freed = heaps.new_entry(changes, size, end, cost.held(s, task, CPU), 1, task.profile)
        freed.following = task.memory
        size = heaps.push(changes, size, freed)
        occupant = task.before
    for at in range(2 * machine.reservations):
        one = s.reservations[row * MAX_RESERVATIONS + (at >> 1)]
        time, sign = (one.finish, 1) if at & 1 else (one.start, -1)
        change = heaps.new_entry(changes, size, time, one.cpu, sign, one.profile)
        change.following = one.memory
        size = heaps.push(changes, size, change)
    return size
