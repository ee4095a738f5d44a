"""Sums up a large fleet in bundles, so that a search passes over 64 machines in one step.

A bundle is the machines of one family that lie in one word of a bit set. Only a large fleet with
capacities has any: see `tables.families`. A machine that changes marks its bundle as stale.
"""

from math import inf

from flowtime_planner.schedule import scarcity, timelines
from flowtime_planner.tables.compiler import compiled, trailing_zeros
from flowtime_planner.tables.rows import Table
from flowtime_planner.tables.state import CPU, MEMORY, SLOTS, Bundle, State

EMPTY = 2**30  # a machine's free share when it runs nothing; whole numbers sum in any order
_LARGEST = 2**62


@compiled
def start_call(s: State) -> None:
    pool = s.pool
    if pool.now < pool.ends_as_of:  # A rollback has taken the clock back.
        for row in range(pool.machines):
            s.machines[row].first_end, s.bundles[s.machines[row].bundle].is_stale = -inf, True
    pool.ends_as_of = pool.now
    for at in range(pool.bundles):
        if s.bundles[at].is_stale:
            _measure_room(s, at)


@compiled
def refresh_machine(s: State, row: int) -> None:
    at = s.machines[row].bundle
    if s.bundles[at].is_stale:
        _measure_room(s, at)
        if s.pool.has_scarce:
            measure_pressure(s, s.bundles[at])


@compiled
def may_fit(s: State, at: int, need: Table[int]) -> bool:
    """If this is false, no machine of the bundle has these amounts free."""
    return timelines.fits(need, 0, s.most_free[at * s.pool.resources :], s.pool.resources)


@compiled
def all_fit(s: State, at: int, need: Table[int]) -> bool:
    return timelines.fits(need, 0, s.least_free[at * s.pool.resources :], s.pool.resources)


@compiled
def measure_pressure(s: State, bundle: Bundle) -> None:
    bundle.least_pressure, rows = inf, bundle.members
    while rows and bundle.least_pressure:
        machine = s.machines[64 * bundle.word + trailing_zeros(rows)]
        rows &= rows - 1
        bundle.least_pressure = min(bundle.least_pressure, scarcity.pressure(s, machine))


@compiled
def refresh_ends(s: State, bundle: Bundle) -> None:
    """Make `first_end` a time, not yet past, before which no task is expected to end here."""
    if bundle.first_end >= s.pool.now:
        return
    bundle.first_end, bundle.first_due, rows = inf, inf, bundle.members
    while rows:
        machine = s.machines[64 * bundle.word + trailing_zeros(rows)]
        rows &= rows - 1
        if machine.first_end < s.pool.now:
            timelines.find_first_end(s, machine)
        bundle.first_end = min(bundle.first_end, machine.first_end)
        bundle.first_due = min(bundle.first_due, machine.first_due)


@compiled
def _measure_room(s: State, at: int) -> None:
    bundle, count = s.bundles[at], s.pool.resources
    most, least, rows = s.most_free[at * count :], s.least_free[at * count :], bundle.members
    bundle.is_stale, bundle.first_end = False, -inf
    bundle.free_share, bundle.roomiest = 0, 64 * bundle.word + trailing_zeros(rows)
    is_measured = s.machines[bundle.roomiest].has_capacity  # Otherwise any machine may have room.
    for resource in range(count):
        most[resource], least[resource] = (0, _LARGEST) if is_measured else (_LARGEST, 0)
    while rows and is_measured:
        row = 64 * bundle.word + trailing_zeros(rows)
        rows &= rows - 1
        free, capacity, share = s.free[row * count :], s.capacities[row * count :], 1.0
        for resource in range(count):
            most[resource] = max(most[resource], free[resource])
            least[resource] = min(least[resource], free[resource])
        for resource in (SLOTS, CPU, MEMORY):
            if free[resource] < capacity[resource] != 0:
                share = min(share, max(free[resource], 0) / capacity[resource])
        s.free_shares[row] = int(share * EMPTY)
        bundle.free_share += s.free_shares[row]
        if s.free_shares[row] > s.free_shares[bundle.roomiest]:
            bundle.roomiest = row
