"""Forecasts when a machine with no capacity could start one more task.

The forecast is a heap of lanes, one for each slot: the time when that slot is free of the whole
queue. A second heap follows it, in which this call extends overdue tasks and counts held-back ones.
"""

from math import inf

from flowtime_planner.schedule.cost import duration, grace, just_after, revised_due
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.heaps import sift_down
from flowtime_planner.tables.rows import Table
from flowtime_planner.tables.state import NONE, MachineRow, State

# A longer queue behind an overdue task is shifted as a whole, to bound a call's time.
_LONGEST_EXACT = 16


@compiled
def refresh_start(s: State, machine: MachineRow) -> None:
    """Set `machine.start`, and drop the machine's reservations."""
    now, machine.is_reserved = s.pool.now, False
    if machine.occupants < machine.slots:
        machine.start = now
        return
    lanes = s.times[machine.steps :]
    if machine.is_stale:
        machine.is_stale, machine.valid_until = False, _fill_lanes(s, machine, lanes, -inf)
    start = lanes[0]
    if machine.valid_until < now:
        if machine.occupants == 1:
            overrun = now - machine.valid_until
            start += overrun + max(grace(s.tasks[machine.last_occupant]), overrun)
        else:
            start = _revised_lanes(s, machine)[0]
    machine.start = max(start, just_after(now) if s.pool.hold else now)


@compiled
def extend(s: State, machine: MachineRow, seconds: float) -> float:
    """Add one task to an up-to-date forecast, and return that task's finish."""
    lanes = s.times[machine.steps :]
    finish = lanes[0] + seconds
    sift_down(lanes, machine.slots, 0, finish)
    machine.is_stale = False
    return finish


@compiled
def reserve(s: State, machine: MachineRow, seconds: float) -> None:
    """Count a held-back task against the busy machine that it waits for."""
    lanes = s.times[machine.steps + machine.slots :]
    if not machine.is_reserved:
        machine.is_reserved = True
        _revised_lanes(s, machine)
        for lane in range(machine.slots):
            lanes[lane] = max(lanes[lane], just_after(s.pool.now))
    sift_down(lanes, machine.slots, 0, lanes[0] + seconds)
    machine.start = lanes[0]


@compiled
def _revised_lanes(s: State, machine: MachineRow) -> Table[float]:
    now, lanes = s.pool.now, s.times[machine.steps + machine.slots :]
    if machine.queued <= _LONGEST_EXACT:
        _fill_lanes(s, machine, lanes, now)
        return lanes
    overrun, row = 0.0, machine.last_occupant
    while row != NONE:
        overrun += revised_due(s.tasks[row], now) - s.tasks[row].due
        row = s.tasks[row].before
    for lane in range(machine.slots):
        lanes[lane] = max(now, s.times[machine.steps + lane] + overrun / machine.slots)
    return lanes


@compiled
def _fill_lanes(s: State, machine: MachineRow, lanes: Table[float], now: float) -> float:
    """Fill the lanes of a full machine, and give the time at which its first task is due."""
    first_due, row, lane = inf, machine.last_occupant, machine.slots
    while row != NONE:
        task = s.tasks[row]
        due, first_due = revised_due(task, now), min(first_due, task.due)
        if lane:
            lane -= 1
            sift_down(lanes, machine.slots, lane, due)
        elif due > lanes[0]:  # on an overfull machine, only the last tasks to end free a slot
            sift_down(lanes, machine.slots, 0, due)
        row = task.before
    row = machine.first_queued
    while row != NONE:
        sift_down(lanes, machine.slots, 0, lanes[0] + duration(s.tasks[row], machine.speed))
        row = s.tasks[row].after
    return first_due
