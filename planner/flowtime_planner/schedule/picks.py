"""Picks the few machines of a large fleet with capacities that make offers for a task.

Machines of one family are alike, so only two of them are worth scoring: the roomiest, and either a
tight fit or else the one that has room soonest. Machines that have the task's data are picked too.
The actor's features sum over all machines, so the others are left as sums in `s.shortlists`.

Bundles only speed these searches up. The picks must not depend on how the rows fall into words,
since a state that is loaded afresh has no rows for deleted machines.
"""

from math import inf, nan

from flowtime_planner.names import KUBE
from flowtime_planner.schedule import bundles, cost, eligible, scarcity, timelines
from flowtime_planner.tables.bits import has_bit, set_bit
from flowtime_planner.tables.compiler import compiled, count_bits, trailing_zeros
from flowtime_planner.tables.state import CPU, NONE, Shortlist, State, TaskRow

_FITS_COMPARED = 16  # The tight fit is the tightest of the first so many.


@compiled
def pick(s: State, task: TaskRow, inputs: float, may_wait: bool) -> bool:
    """Fill `s.picked`, or return False if every machine is to make an offer."""
    pool, can_start = s.pool, False
    if not pool.families or s.policy.rule == KUBE or s.policy.from_last_finish:
        return False
    for word in range(pool.words):
        s.picked[word] = s.draining[word]
    if pool.has_bandwidths:
        _pick_near_data(s, task)
    for family in range(pool.families):
        can_start |= _pick_from(s, task, family, inputs, may_wait)
    if may_wait and not can_start and not eligible.allows_any(s, s.draining):
        _pick_nearest_slipped(s, task, inputs)
    s.call.summed_shortlists = pool.families
    return True


@compiled
def _pick_from(s: State, task: TaskRow, family: int, inputs: float, may_wait: bool) -> bool:
    """Pick a family's machines, and return whether one can start the task now."""
    rest = s.shortlists[family]
    rest.slots = rest.idle = rest.backlog = 0.0
    if not s.machines[rest.first].has_capacity:
        for at in range(s.families[family], s.families[family + 1]):
            s.picked[s.bundles[at].word] |= s.bundles[at].members
        return False
    roomiest = _sum_up(s, rest, family, may_wait)
    if not rest.slots:
        return False
    best, start = _tight_fit(s, task, family, inputs), s.pool.now
    if best == NONE and not may_wait:
        rest.slots = rest.idle = 0.0
        return False
    if best == NONE:
        best, start = _soonest(s, task, family, inputs)
    else:
        _take(s, rest, roomiest)
    _take(s, rest, best)
    places = 1 / cost.machine_share(s, task.profile, rest.first)
    rest.slots, rest.idle = places * max(rest.slots, 0.0), places * max(rest.idle, 0.0)
    rest.backlog = rest.slots * (start - s.pool.now) if start < inf else 0.0
    return start == s.pool.now


@compiled
def _take(s: State, rest: Shortlist, row: int) -> None:
    if row != NONE and not has_bit(s.picked, row):
        set_bit(s.picked, row, True)
        rest.slots, rest.idle = rest.slots - 1, rest.idle - s.free_shares[row] / bundles.EMPTY


@compiled
def _sum_up(s: State, rest: Shortlist, family: int, may_wait: bool) -> int:
    """Count the machines that could offer, and their free shares. Return the roomiest."""
    count, free, roomiest, most = 0, 0, NONE, -1
    for at in range(s.families[family], s.families[family + 1]):
        bundle = s.bundles[at]
        word = bundle.word
        rows = s.allowed[word] & bundle.members
        count += count_bits(rows & (s.with_room[word] | (s.reservable[word] if may_wait else 0)))
        is_whole = rows == bundle.members
        if is_whole:
            rows = 1 << (bundle.roomiest & 63)
        while rows:
            row = 64 * word + trailing_zeros(rows)
            rows &= rows - 1
            free += bundle.free_share if is_whole else s.free_shares[row]
            if s.free_shares[row] > most:
                roomiest, most = row, s.free_shares[row]
    rest.slots, rest.idle = count, free / bundles.EMPTY
    return roomiest


@compiled
def _tight_fit(s: State, task: TaskRow, family: int, inputs: float) -> int:
    """Of the machines that can start the task now, give the least wanted, and then the fullest."""
    pool, count = s.pool, s.pool.resources
    need = s.needs[task.profile * count :]
    best, compared, best_sharers, best_pressure = NONE, 0, 0, 0.0
    for at in range(s.families[family], s.families[family + 1]):
        bundle = s.bundles[at]
        least_pressure = bundle.least_pressure if pool.has_scarce else 0.0
        rows = s.allowed[bundle.word] & s.with_room[bundle.word] & bundle.members
        while rows and (compared < _FITS_COMPARED or least_pressure < best_pressure):
            row = 64 * bundle.word + trailing_zeros(rows)
            rows &= rows - 1
            if not _starts_now(s, task, row, inputs):
                rows = rows if bundles.may_fit(s, at, need) else 0
                continue
            sharers = 0 if need[CPU] else cost.sharers(s, task.profile, row)
            pressure = scarcity.pressure(s, s.machines[row]) if pool.has_scarce else 0.0
            if best == NONE or sharers != best_sharers:
                is_better = best == NONE or sharers < best_sharers
            elif pressure != best_pressure or compared >= _FITS_COMPARED:
                is_better = pressure < best_pressure
            else:
                is_better = s.free[row * count + CPU] < s.free[best * count + CPU]
            if is_better:
                best, best_sharers, best_pressure = row, sharers, pressure
            compared += not sharers
        if compared >= _FITS_COMPARED and not best_pressure:
            break
    return best


@compiled
def _starts_now(s: State, task: TaskRow, row: int, inputs: float) -> bool:
    count, cpu = s.pool.resources, cost.default_cpu(s, task.profile, row)
    if not timelines.fits(s.needs[task.profile * count :], cpu, s.free[row * count :], count):
        return False
    return not s.machines[row].is_reserved or _start(s, task, row, inputs) == s.pool.now


@compiled
def _soonest(s: State, task: TaskRow, family: int, inputs: float) -> tuple[int, float]:
    """No machine of the family can start the task now, so none can before one of its tasks ends."""
    best, soonest = NONE, inf
    for at in range(s.families[family], s.families[family + 1]):
        bundle = s.bundles[at]
        rows = s.allowed[bundle.word] & s.reservable[bundle.word] & bundle.members
        if rows:
            bundles.refresh_ends(s, bundle)
        while rows and bundle.first_end < soonest:
            row = 64 * bundle.word + trailing_zeros(rows)
            rows &= rows - 1
            if s.machines[row].first_end < soonest:
                start = _start(s, task, row, inputs)
                if start < soonest:
                    best, soonest = row, start
    return best, soonest


@compiled
def _pick_nearest_slipped(s: State, task: TaskRow, inputs: float) -> None:
    """The task will be held back, and `backfill` may then drain this machine for it."""
    now, count, nearest, least = s.pool.now, s.pool.resources, NONE, 1.0
    for at in range(s.pool.bundles):
        bundle = s.bundles[at]
        rows = s.allowed[bundle.word] & s.reservable[bundle.word] & bundle.members
        if rows and cost.shortfall(s, task.profile, 0, s.most_free[at * count :]) < least:
            bundles.refresh_ends(s, bundle)
            while rows and bundle.first_due < now:
                row = 64 * bundle.word + trailing_zeros(rows)
                rows &= rows - 1
                cpu = cost.default_cpu(s, task.profile, row)
                lacking = cost.shortfall(s, task.profile, cpu, s.free[row * count :])
                may_do = lacking < least and s.machines[row].has_capacity
                if may_do and timelines.has_slipped(s, row, _start(s, task, row, inputs)):
                    nearest, least = row, lacking
    if nearest != NONE:
        set_bit(s.picked, nearest, True)


@compiled
def _start(s: State, task: TaskRow, row: int, inputs: float) -> float:
    machine = s.machines[row]
    on_kind = cost.kind_run(s, task, machine, False) if cost.varies_by_kind(s, task) else nan
    run = cost.run_time(s.call.runtime, on_kind, machine.speed)
    return timelines.earliest(s, row, task.profile, cost.fetch_time(machine, inputs) + run)


@compiled
def _pick_near_data(s: State, task: TaskRow) -> None:
    """Pick the machines of the task's parents, and of its children's other parents."""
    first = s.workflows[task.workflow].first
    _pick_parents(s, task)
    for link in range(task.links, task.links + task.child_count):
        child = s.tasks[first + s.links[link].target]
        if cost.edge_bytes(s.links[link], task) and child.parent_count <= cost.MOST_COMPARED:
            _pick_parents(s, child)


@compiled
def _pick_parents(s: State, task: TaskRow) -> None:
    first, parents = s.workflows[task.workflow].first, s.links[task.links + task.child_count :]
    for link in range(task.parent_count):
        parent = s.tasks[first + parents[link].target]
        if parent.machine != NONE and cost.edge_bytes(parents[link], parent):
            set_bit(s.picked, parent.machine, True)
