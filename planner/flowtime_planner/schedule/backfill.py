"""Makes the reservations of held-back tasks, in a pool with capacities.

A held-back task reserves room on a machine's timeline, and later tasks may only fit around that. No
reservation outlives its call, so each call works them out afresh from the running tasks.

A reservation has slipped when it waits for a task that is overdue. The estimates on that machine
have then proved wrong, and the next task to be backfilled could overrun too. So the reservation
starts at once, and the machine drains until the waiting task fits.
"""

from flowtime_planner.schedule import cost, eligible, queues, timelines
from flowtime_planner.tables.bits import next_bit, set_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import MAX_RESERVATIONS, NONE, Offer, State, TaskRow


@compiled
def reset(s: State) -> None:
    """Cancel the last call's reservations."""
    for row in range(s.pool.machines if s.call.held else 0):
        machine = s.machines[row]
        if machine.reservations:
            machine.is_reserved, machine.is_draining, machine.is_stale = False, False, True
        machine.reservations = machine.contenders = 0


@compiled
def claim(s: State, task: TaskRow, offer: Offer) -> None:
    """Reserve room for the current task on the machine of this offer."""
    machine = s.machines[offer.machine]
    if machine.has_capacity:
        nearer = _nearer_slipped_offer(s, task, offer)
        if timelines.has_slipped(s, offer.machine, offer.start):
            _drain(s, task, offer)
        else:
            timelines.reserve(s, offer.machine, task.profile, offer.start, offer.finish)
        if nearer != NONE:
            _drain(s, task, s.offers[nearer])
            eligible.refresh_machine(s, s.offers[nearer].machine)
    else:
        queues.reserve(s, machine, offer.fetch + offer.run)
    _count_contender(s)


@compiled
def _drain(s: State, task: TaskRow, offer: Offer) -> None:
    s.machines[offer.machine].is_draining = True
    timelines.reserve(s, offer.machine, task.profile, s.pool.now, offer.finish)


@compiled
def _nearer_slipped_offer(s: State, task: TaskRow, chosen: Offer) -> int:
    """Find the slipped offer that lacks least room, if it lacks less than the chosen one.

    A machine whose tasks have only just started always looks soonest. Unless the machine that has
    drained furthest is kept too, the task could move from one to the next and never start. One
    such machine is enough, so there is none to find if the task may use one that drains already.
    """
    for at in range(s.call.offers):
        if s.machines[s.offers[at].machine].is_draining:
            return NONE
    nearest, least = NONE, _shortfall(s, task, chosen.machine)
    for at in range(s.call.offers):
        offer = s.offers[at]
        lacking = _shortfall(s, task, offer.machine)
        if lacking < least and timelines.has_slipped(s, offer.machine, offer.start):
            nearest, least = at, lacking
    return nearest


@compiled
def _shortfall(s: State, task: TaskRow, row: int) -> float:
    """Return the largest share of any of its needs that the task lacks on this machine now."""
    count, lacking = s.pool.resources, 0.0
    for resource in range(count):
        need = cost.need(s, task.profile, row, resource)
        if need:
            lacking = max(lacking, 1 - s.free[row * count + resource] / need)
    return lacking


@compiled
def _count_contender(s: State) -> None:
    """Count a held-back task against each machine that it may use, to limit waits by machine."""
    end = s.pool.machines
    row = next_bit(s.allowed, 0, end)
    while row < end:
        s.machines[row].contenders += 1
        if s.machines[row].contenders == MAX_RESERVATIONS:
            set_bit(s.reservable, row, False)
        row = next_bit(s.allowed, row + 1, end)
