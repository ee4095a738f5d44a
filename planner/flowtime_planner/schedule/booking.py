"""Whether ready tasks are booked their request or their size, in a pool with `sizing`.

Such a pool gives each type its own profiles, and a call begins by setting their `needs`. So the
rest of the planner sees only what a task would be booked. A task that is placed keeps its amounts
in its own row, because its profile's may change while it runs.
"""

from flowtime_core.records.amounts import ONE
from flowtime_planner.tables.bits import next_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import CPU, MEMORY, NONE, ProfileRow, State

SPARE = 0.25  # Requests are booked while this share of the pool would still be free.
_WHOLE = 2**30  # Shares are whole numbers, so that their sum does not depend on the order.


@compiled
def refresh(s: State) -> None:
    """Set the needs of each profile that can be sized and has ready tasks."""
    pool, count = s.pool, s.pool.resources
    has_spare = not pool.cost_weight and _has_spare(s, CPU) and _has_spare(s, MEMORY)
    for at in range(pool.profiles):
        profile = s.profiles[at]
        if profile.ready and profile.sizing != NONE:
            request = s.needs[profile.as_requested * count :]
            cpu, memory = request[CPU], request[MEMORY]
            if not (has_spare and _all_fit_now(s, profile)):
                cpu = _cut(cpu, s.sizes[profile.sizing].cpu, pool.cpu_unit)
                memory = _cut(memory, s.sizes[profile.sizing].memory, pool.memory_unit)
            s.needs[at * count + CPU], s.needs[at * count + MEMORY] = cpu, memory


@compiled
def _cut(request: int, thousandths: int, unit: int) -> int:
    """The smaller of a request and a size. A large size would overflow if it were scaled first."""
    return thousandths * unit if 0 < thousandths <= (request - 1) // unit else request


@compiled
def _has_spare(s: State, resource: int) -> bool:
    """Whether enough of a resource would be free if every ready task were booked its request."""
    pool, total, free = s.pool, 0.0, 0.0
    row = next_bit(s.up, 0, pool.machines)
    while row < pool.machines:
        if s.machines[row].has_capacity:
            total += s.capacities[row * pool.resources + resource]
            free += max(s.free[row * pool.resources + resource], 0)
        row = next_bit(s.up, row + 1, pool.machines)
    if not total:
        return True
    wanted = 0
    for at in range(pool.profiles):
        profile = s.profiles[at]
        if profile.ready and s.masks[profile.mask].share:
            need = s.needs[profile.as_requested * pool.resources + resource]
            if profile.names_nothing and resource == CPU:
                need = ONE * pool.cpu_unit
            wanted += profile.ready * int(min(need / total, 1.0) * _WHOLE)
    return free / total - wanted / _WHOLE >= SPARE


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
