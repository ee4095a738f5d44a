"""Machines' queues in the compiled rollout: linked lists, whose first tasks hold the slots.

This follows the core's `Machine` and `Fleet` sum for sum, so that times round the same way.
"""

import numpy as np

from flowtime_core.fleet import (
    DUE,
    FREE,
    GRACE,
    IDLE_SLOTS,
    QUEUED,
    SLOTS,
    SPEED,
    UTILISATION,
    Floats,
)
from flowtime_core.machine import LONGEST_EXACT_REPLAN, OVERDUE_SHARE, USAGE_MEMORY
from flowtime_model.inference.compiled import compiled
from flowtime_model.rollout.world import NONE, World


@compiled()
def enqueue(world: World, lanes: Floats, row: int, number: int, now: float) -> None:
    table, host, task = world.table, world.hosts[row], world.tasks[number]
    task.host, task.before, task.after = row, host.last, NONE
    if host.last == NONE:
        host.head = number
    else:
        world.tasks[host.last].after = number
    host.last = number
    run = task.runtime / table[SPEED, row]
    if table[IDLE_SLOTS, row]:
        _seat(world, row, number, now)
        finish = task.due
    else:
        host.first_waiting = number if host.first_waiting == NONE else host.first_waiting
        finish = table[FREE, row] + run
    table[QUEUED, row] += 1
    _review_slots(world, row)
    if not table[IDLE_SLOTS, row]:
        table[FREE, row] = finish if table[SLOTS, row] == 1 else plan(world, lanes, row, -np.inf)
    host.work = USAGE_MEMORY * host.work + run
    host.span = USAGE_MEMORY * host.span + table[SLOTS, row] * max(0.0, finish - host.reach)
    host.reach = max(host.reach, finish)
    table[UTILISATION, row] = min(1.0, host.work / host.span) if host.span > 0 else 0.0


@compiled()
def release(world: World, lanes: Floats, number: int, now: float) -> None:
    tasks, table, task = world.tasks, world.table, world.tasks[number]
    row, host = task.host, world.hosts[task.host]
    if task.before == NONE:
        host.head = task.after
    else:
        tasks[task.before].after = task.after
    if task.after == NONE:
        host.last = task.before
    else:
        tasks[task.after].before = task.before
    if host.first_waiting != NONE:
        _seat(world, row, host.first_waiting, now)
        host.first_waiting = tasks[host.first_waiting].after
    table[QUEUED, row] -= 1
    _review_slots(world, row)
    if table[IDLE_SLOTS, row]:
        table[FREE, row] = now
    elif table[SLOTS, row] > 1 or (
        now != task.due and table[QUEUED, row] - 1 <= LONGEST_EXACT_REPLAN
    ):
        table[FREE, row] = plan(world, lanes, row, -np.inf)
    else:
        table[FREE, row] += now - task.due


@compiled()
def start_on(world: World, lanes: Floats, row: int, now: float) -> float:
    """When this machine could start one more task."""
    table = world.table
    start: float = max(table[FREE, row], now)
    if table[DUE, row] < now:
        if table[SLOTS, row] > 1:
            return plan(world, lanes, row, now)
        overrun = now - table[DUE, row]
        start = max(table[FREE, row] + (overrun + max(table[GRACE, row], overrun)), now)
    return start


@compiled()
def plan(world: World, lanes: Floats, row: int, now: float) -> float:
    """Fill a full machine's lanes with its slots' free times, and give the first."""
    host, speed = world.hosts[row], world.table[SPEED, row]
    number = host.head
    for lane in range(host.lanes, host.lanes + int(world.table[SLOTS, row])):
        task = world.tasks[number]
        lanes[lane] = task.due
        if task.due < now:
            lanes[lane] = now + max(OVERDUE_SHARE * (task.runtime / speed), now - task.due)
        number = task.after
    while number != NONE:
        lanes[first_lane(world, lanes, row)] += world.tasks[number].runtime / speed
        number = world.tasks[number].after
    return np.float64(lanes[first_lane(world, lanes, row)])


@compiled()
def first_lane(world: World, lanes: Floats, row: int) -> int:
    first: int = world.hosts[row].lanes
    for lane in range(first + 1, first + int(world.table[SLOTS, row])):
        if lanes[lane] < lanes[first]:
            first = lane
    return first


@compiled()
def _seat(world: World, row: int, number: int, now: float) -> None:
    task, speed = world.tasks[number], world.table[SPEED, row]
    task.due = now + task.runtime / speed
    task.ends = now + task.true_runtime / speed


@compiled()
def _review_slots(world: World, row: int) -> None:
    """Find the running task that is due first, and the one that will really end first."""
    table, host = world.table, world.hosts[row]
    table[IDLE_SLOTS, row] = max(0.0, table[SLOTS, row] - table[QUEUED, row])
    table[DUE, row] = host.next_end = np.inf
    number = host.head
    while number != NONE and number != host.first_waiting:
        task = world.tasks[number]
        if task.ends < host.next_end or (task.ends == host.next_end and number < host.next_to_end):
            host.next_end, host.next_to_end = task.ends, number
        if task.due < table[DUE, row] and not table[IDLE_SLOTS, row]:
            table[DUE, row] = task.due
            table[GRACE, row] = OVERDUE_SHARE * (task.runtime / table[SPEED, row])
        number = task.after
