"""Whether ready tasks are booked their request or their size, in a pool with `sizing`.

Such a pool gives each type its own profiles, and a call begins by setting their `needs`. So the
rest of the planner sees only what a task would be booked. A task that is placed keeps its amounts
in its own row, because its profile's may change while it runs.

An actor may choose other sizes for a type with enough reports: see `actor.sizes`. The bounds on
those are here, so they hold for any weights. Between its decisions, a profile's needs are the least
that it may choose.
"""

from math import ceil

from flowtime_core.learning.sizes import (
    CORES_MARGIN,
    LEAST_CORES,
    LEAST_OF_A_SIZE,
    REPORTS_FOR_TIGHT,
)
from flowtime_core.records.amounts import ONE
from flowtime_planner.tables.bits import next_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import CPU, MEMORY, NONE, ProfileRow, SizeRow, State

SPARE = 0.25  # Requests are booked while this share of the pool would still be free.
RUNS_FOR_A_KILL = 250  # A type with more kills than one in so many runs gets no tight memory.
_WHOLE = 2**30  # Shares are whole numbers, so that their sum does not depend on the order.


@compiled
def refresh(s: State) -> None:
    """Set the needs of each profile that can be sized and has ready tasks."""
    pool, call, count = s.pool, s.call, s.pool.resources
    call.busy_cores, spare_cores = _room(s, CPU)
    call.busy_memory, spare_memory = _room(s, MEMORY)
    call.crowding = 1 - min(spare_cores, spare_memory)
    has_spare = not pool.cost_weight and min(spare_cores, spare_memory) >= SPARE
    # Tasks are preempted to make room for a known size.
    chooses = s.policy.is_actor and s.policy.chooses_sizes and pool.hold and not pool.preemptible
    for at in range(pool.profiles):
        profile = s.profiles[at]
        if profile.ready and profile.sizing != NONE:
            request, known = s.needs[profile.as_requested * count :], s.sizes[profile.sizing]
            if has_spare and _all_fit_now(s, profile):
                profile.has_choice = False
                book(s, at, request[CPU], request[MEMORY])
            else:
                profile.has_choice = chooses and known.runs >= REPORTS_FOR_TIGHT
                book_least(s, at)


@compiled
def book(s: State, profile: int, cpu: int, memory: int) -> None:
    needs = s.needs[profile * s.pool.resources :]
    needs[CPU], needs[MEMORY] = cpu, memory


@compiled
def book_least(s: State, at: int) -> None:
    """Book the least that any task of this profile may get, so that none is passed over."""
    profile = s.profiles[at]
    cpu, memory = safe(s, profile)
    if profile.has_choice:
        cpu, memory = least_cores(s, profile), tight(s, profile)[1]
    book(s, at, cpu, memory)


@compiled
def safe(s: State, profile: ProfileRow) -> tuple[int, int]:
    """The cores and memory of the profile's size."""
    return _cut_request(s, profile, s.sizes[profile.sizing].cpu, s.sizes[profile.sizing].memory)


@compiled
def tight(s: State, profile: ProfileRow) -> tuple[int, int]:
    """The size with next to no margins. A resource keeps its margin while its use is in doubt."""
    known = s.sizes[profile.sizing]
    cpu, memory = known.cpu, known.memory
    if _may_cut_cores(known):
        cpu = ceil(max(usual_cores(known), ONE * LEAST_CORES))
    if known.tight_memory and known.kills * RUNS_FOR_A_KILL <= known.runs:
        memory = known.tight_memory
    return _cut_request(s, profile, cpu, memory)


@compiled
def least_cores(s: State, profile: ProfileRow) -> int:
    """The fewest cores that a task may be squeezed into."""
    known = s.sizes[profile.sizing]
    cpu = known.cpu
    if _may_cut_cores(known):
        most = min(known.cpu, ONE * known.requested_cores)
        cpu = ceil(max(LEAST_OF_A_SIZE * most, ONE * LEAST_CORES))
    return _cut_request(s, profile, cpu, 0)[0]


@compiled
def usual_cores(known: SizeRow) -> float:
    """What the type's tasks keep busy, in thousandths."""
    return min(known.cpu / CORES_MARGIN, ONE * known.requested_cores)


@compiled
def _may_cut_cores(known: SizeRow) -> bool:
    return known.core_count >= REPORTS_FOR_TIGHT and not known.held_in_a_row


@compiled
def _cut_request(s: State, profile: ProfileRow, cpu: int, memory: int) -> tuple[int, int]:
    pool, request = s.pool, s.needs[profile.as_requested * s.pool.resources :]
    return _cut(request[CPU], cpu, pool.cpu_unit), _cut(request[MEMORY], memory, pool.memory_unit)


@compiled
def _cut(request: int, thousandths: int, unit: int) -> int:
    """The smaller of a request and a size. A large size would overflow if it were scaled first."""
    return thousandths * unit if 0 < thousandths <= (request - 1) // unit else request


@compiled
def _room(s: State, resource: int) -> tuple[float, float]:
    """The share that is booked, and the share left if each ready task were booked its request."""
    pool, total, free = s.pool, 0.0, 0.0
    row = next_bit(s.up, 0, pool.machines)
    while row < pool.machines:
        if s.machines[row].has_capacity:
            total += s.capacities[row * pool.resources + resource]
            free += max(s.free[row * pool.resources + resource], 0)
        row = next_bit(s.up, row + 1, pool.machines)
    if not total:
        return 0.0, 1.0
    wanted = 0
    for at in range(pool.profiles):
        profile = s.profiles[at]
        if profile.ready and s.masks[profile.mask].share:
            need = s.needs[profile.as_requested * pool.resources + resource]
            if profile.names_nothing and resource == CPU:
                need = ONE * pool.cpu_unit
            wanted += profile.ready * int(min(need / total, 1.0) * _WHOLE)
    return 1 - free / total, free / total - wanted / _WHOLE


@compiled
def _all_fit_now(s: State, profile: ProfileRow) -> bool:
    """The spare room may be in pieces that are too small, or on machines that they cannot use."""
    pool, members = s.pool, s.mask_bits[profile.mask * s.pool.words :]
    request, left = s.needs[profile.as_requested * pool.resources :], profile.ready
    row = next_bit(members, 0, pool.machines)
    while left and row < pool.machines:
        copies = left
        for resource in (CPU, MEMORY):
            if request[resource]:
                free = max(s.free[row * pool.resources + resource], 0)
                copies = min(copies, free // request[resource])
        left -= copies
        row = next_bit(members, row + 1, pool.machines)
    return not left
