"""Spares a decision most machines of a large pool whose machines differ only in speed.

Among machines of one speed, a policy can prefer only the two that start soonest, or the first that
starts later than the soonest. So only those make offers. The actor's features sum over all
machines, so the others are kept as sums. A list is rebuilt only when one of its machines changes.
"""

from math import inf

from flowtime_planner.names import KUBE
from flowtime_planner.schedule import cost
from flowtime_planner.tables.bits import set_bit
from flowtime_planner.tables.compiler import compiled, trailing_zeros
from flowtime_planner.tables.state import NONE, Shortlist, State, TaskRow


@compiled
def narrow(s: State, task: TaskRow) -> None:
    """Leave only the shortlists in `s.allowed`, if nothing but its speed tells machines apart."""
    pool, policy = s.pool, s.policy
    s.call.summed_shortlists = 0
    if not pool.shortlists or pool.has_scarce or pool.has_failures or s.call.is_restricted:
        return
    if policy.pauses or policy.from_last_finish or policy.rule == KUBE:
        return
    fits_nowhere = not s.masks[s.profiles[task.profile].mask].share
    if cost.varies_by_kind(s, task) or not s.call.runtime or fits_nowhere:
        return
    s.call.summed_shortlists = pool.shortlists
    for word in range(pool.words):
        s.allowed[word] = 0
    for at in range(pool.shortlists):
        shortlist = s.shortlists[at]
        if shortlist.is_stale:
            _make(s, shortlist, at)
        for row in (shortlist.first, shortlist.second, shortlist.later):
            if row != NONE:
                set_bit(s.allowed, row, True)


@compiled
def _make(s: State, shortlist: Shortlist, at: int) -> None:
    first = second = later = NONE
    first_start = second_start = later_start = inf
    shortlist.slots = shortlist.idle = shortlist.backlog = 0.0
    for word in range(s.pool.words):
        rows = s.speed_bits[at * s.pool.words + word]
        while rows:
            row = 64 * word + trailing_zeros(rows)
            rows &= rows - 1
            start = s.machines[row].start
            _count(s, shortlist, row, 1)
            if start < first_start:
                later, later_start = first, first_start
                second, second_start = first, first_start
                first, first_start = row, start
                continue
            if start < second_start:
                second, second_start = row, start
            if first_start < start < later_start:
                later, later_start = row, start
    shortlist.first, shortlist.second = first, second
    shortlist.later = NONE if later == second else later
    for row in (first, second, shortlist.later):
        if row != NONE:
            _count(s, shortlist, row, -1)
    shortlist.is_stale = False


@compiled
def _count(s: State, shortlist: Shortlist, row: int, sign: int) -> None:
    machine = s.machines[row]
    shortlist.slots += sign * machine.slots
    shortlist.idle += sign * max(machine.slots - machine.occupants, 0)
    shortlist.backlog += sign * machine.slots * (machine.start - s.pool.now)
