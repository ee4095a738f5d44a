"""Makes the reservations of held-back tasks, in a pool with capacities.

A held-back task reserves room on a machine's timeline, and later tasks may only fit around that. No
reservation outlives its call, so each call works them out afresh from the running tasks.

A reservation has slipped when it waits for a task that is overdue. The estimates on that machine
have then proved wrong, and the next task to be backfilled could overrun too. So the reservation
starts at once, and the machine drains until the waiting task fits.
"""

from flowtime_planner.schedule import cost, eligible, queues, timelines
from flowtime_planner.tables.bits import has_bit, set_bit
from flowtime_planner.tables.compiler import compiled, trailing_zeros
from flowtime_planner.tables.state import CONTENDER_DIGITS, NONE, Offer, State, TaskRow


@compiled
def reset(s: State) -> None:
    """Cancel the last call's reservations."""
    for word in range(s.pool.words if s.call.held else 0):
        rows, s.reserved[word], s.draining[word] = s.reserved[word], 0, 0
        while rows:
            machine = s.machines[64 * word + trailing_zeros(rows)]
            rows &= rows - 1
            machine.is_reserved, machine.is_stale, machine.reservations = False, True, 0
        for digit in range(CONTENDER_DIGITS):
            s.contenders[word * CONTENDER_DIGITS + digit] = 0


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
    set_bit(s.draining, offer.machine, True)
    timelines.reserve(s, offer.machine, task.profile, s.pool.now, offer.finish)


@compiled
def _nearer_slipped_offer(s: State, task: TaskRow, chosen: Offer) -> int:
    """Find the slipped offer that lacks least room, if it lacks less than the chosen one.

    A machine whose tasks have only just started always looks soonest. Unless the machine that has
    drained furthest is kept too, the task could move from one to the next and never start. One
    such machine is enough, so there is none to find if the task may use one that drains already.
    """
    for at in range(s.call.offers):
        if has_bit(s.draining, s.offers[at].machine):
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
    cpu = cost.default_cpu(s, task.profile, row)
    return cost.shortfall(s, task.profile, cpu, s.free[row * s.pool.resources :])


@compiled
def _count_contender(s: State) -> None:
    """Count a held-back task against each machine that it may use, to limit waits by machine.

    Each binary digit of the counts is a bit set, so 64 machines are counted in one step. A carry
    out of the last digit means that a machine's count has reached `MAX_RESERVATIONS`.
    """
    for word in range(s.pool.words):
        digits, carry = s.contenders[word * CONTENDER_DIGITS :], s.allowed[word]
        for digit in range(CONTENDER_DIGITS):
            digits[digit], carry = digits[digit] ^ carry, digits[digit] & carry
        s.reservable[word] &= ~carry
