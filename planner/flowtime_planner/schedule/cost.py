"""What a task takes on a machine: time, data, money and room."""

from math import ceil, expm1, isnan, nan

from flowtime_core.learning.runtimes import MAX_KINDS_LEARNT
from flowtime_core.limits import MAX_SLOTS
from flowtime_planner.tables.bits import has_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.rows import Table
from flowtime_planner.tables.state import (
    ASSIGNED,
    CPU,
    MEMORY,
    NONE,
    Link,
    MachineRow,
    State,
    TaskRow,
)

WHOLE = 2**40  # shares are whole numbers, so that their sums do not depend on the order
WHOLE_AREA = 2**60
OVERDUE_SHARE = 0.1
MOST_COMPARED = 32  # A child with more parents does not draw them to each other's machines.


@compiled
def estimate(s: State, task: TaskRow) -> float:
    """Return the task's runtime at speed 1, as best known now."""
    known = s.types[task.type]
    if not isnan(task.given):
        return task.given * known.factor
    if follows_ancestors(s, task):
        return max(expm1(typical_log(s, task) + s.trends[task.type].lift), 0.0)
    return s.pool.mean_runtime if isnan(known.runtime) else known.runtime


@compiled
def follows_ancestors(s: State, task: TaskRow) -> bool:
    return not isnan(task.signal) and s.trends[task.type].slope != 0


@compiled
def typical_log(s: State, task: TaskRow) -> float:
    """The log runtime that its type's trend gives for its signal."""
    trend = s.trends[task.type]
    return min(max(trend.intercept + trend.slope * task.signal, trend.low), trend.high)


@compiled
def varies_by_kind(s: State, task: TaskRow) -> bool:
    return task.kind_count > 0 or (isnan(task.given) and s.types[task.type].kind_count > 0)


@compiled
def kind_run(s: State, task: TaskRow, machine: MachineRow, truly: bool) -> float:
    """Return the task's given or else measured seconds on this kind of machine, or NaN."""
    first = task.links + task.child_count + task.parent_count + truly * task.kind_count
    for link in range(first, first + task.kind_count):
        if s.links[link].target == machine.kind:
            return s.links[link].amount
    if isnan(task.given):
        for at in range(s.types[task.type].kind_count):
            measured = s.type_kinds[task.type * MAX_KINDS_LEARNT + at]
            if measured.target == machine.kind:
                mean = s.types[task.type].runtime
                factor = estimate(s, task) / mean if mean and follows_ancestors(s, task) else 1.0
                return measured.amount * factor / machine.speed
    return nan


@compiled
def run_time(runtime: float, on_kind: float, speed: float) -> float:
    return runtime / speed if isnan(on_kind) else on_kind


@compiled
def fetch_time(machine: MachineRow, inputs: float) -> float:
    """Call this between `locate_inputs`, which gives `inputs`, and `forget_inputs`."""
    return (inputs - machine.local_bytes) / machine.bandwidth if inputs else 0.0


@compiled
def duration(task: TaskRow, speed: float) -> float:
    """Return how long an assigned task is expected to occupy its slot."""
    return task.fetch + run_time(task.estimate, task.kind_run, speed)


@compiled
def grace(task: TaskRow) -> float:
    """Return the least extra time that a task is given once it is overdue."""
    return OVERDUE_SHARE * duration(task, task.speed)


@compiled
def revised_due(task: TaskRow, now: float) -> float:
    """Return when a task should end. An overdue one gets the longer of its overrun and grace."""
    return task.due if task.due >= now else now + max(grace(task), now - task.due)


@compiled
def just_after(now: float) -> float:
    """Return a time just after now, so that a busy slot always loses a tie with an idle one."""
    return now + max(1e-9, now * 1e-15)


@compiled
def default_cpu(s: State, profile: int, row: int) -> int:
    """Return the cpu that this machine books for the profile if that names no resources."""
    return s.machines[row].default_cpu if s.profiles[profile].names_nothing else 0


@compiled
def need(s: State, profile: int, row: int, resource: int) -> int:
    """Return how much of a resource a task of this profile would take on this machine."""
    named = s.needs[profile * s.pool.resources + resource]
    return named + default_cpu(s, profile, row) if resource == CPU else named


@compiled
def shortfall(s: State, profile: int, default_cpu: int, free: Table[int]) -> float:
    """Return the largest share of any of its needs that such a task lacks in this room."""
    count, lacking = s.pool.resources, 0.0
    for resource in range(count):
        need = s.needs[profile * count + resource] + default_cpu * (resource == CPU)
        if need:
            lacking = max(lacking, 1 - free[resource] / need)
    return lacking


@compiled
def sharers(s: State, profile: int, row: int) -> int:
    """Return how many other tasks one that asks for no cpu would share a core with."""
    machine = s.machines[row]
    if not machine.has_capacity or default_cpu(s, profile, row):
        return 0
    if machine.cores:
        return machine.occupants // machine.cores
    is_unbounded = machine.slots == MAX_SLOTS and s.profiles[profile].asks_nothing
    return machine.occupants if is_unbounded else 0


@compiled
def held(s: State, task: TaskRow, resource: int) -> int:
    """What an assigned task holds of a resource."""
    if resource == CPU:
        return task.cpu + task.default_cpu
    if resource == MEMORY:
        return task.memory
    return s.needs[task.profile * s.pool.resources + resource]


@compiled
def is_sized(s: State, profile: int, cpu: int, memory: int) -> bool:
    """Whether these amounts are less than such a task requests."""
    request = s.needs[s.profiles[profile].as_requested * s.pool.resources :]
    return cpu < request[CPU] or memory < request[MEMORY]


@compiled
def booked_weight(s: State, profile: int, cpu: int, memory: int) -> int:
    """The share of the pool that such a task holds with these amounts, over `WHOLE`."""
    if not is_sized(s, profile, cpu, memory):
        return s.profiles[profile].weight
    share, needs = 0.0, s.needs[profile * s.pool.resources :]
    for resource in range(s.pool.resources):
        amount = cpu if resource == CPU else memory if resource == MEMORY else needs[resource]
        if s.totals[resource]:
            share = max(share, amount / s.totals[resource])
    return ceil(min(share, 1.0) * WHOLE)


@compiled
def ready_weight(s: State, profile: int) -> int:
    """The share of the pool that a ready task would be booked in this call, over `WHOLE`."""
    needs = s.needs[profile * s.pool.resources :]
    return booked_weight(s, profile, needs[CPU], needs[MEMORY])


@compiled
def machine_share(s: State, profile: int, row: int) -> float:
    """Return the largest share that such a task takes of the machine's slots or any resource."""
    share, count = 1.0 / s.machines[row].slots, s.pool.resources
    for resource in range(count):
        capacity = s.capacities[row * count + resource]
        if capacity:
            share = max(share, need(s, profile, row, resource) / capacity)
    return min(share, 1.0)


@compiled
def price(s: State, task: TaskRow, row: int) -> float:
    """Return the price of running the task on this machine for one second."""
    return s.machines[row].price * machine_share(s, task.profile, row)


@compiled
def area(s: State, task: TaskRow) -> int:
    """Return runtime times share of the pool, as a fixed-point fraction of the workflow's work."""
    total = s.workflows[task.workflow].total_work
    share = s.profiles[task.profile].weight / WHOLE
    return int(task.runtime / total * share * WHOLE_AREA) if total else 0


@compiled
def edge_bytes(link: Link, parent: TaskRow) -> float:
    return parent.output_bytes if isnan(link.amount) else link.amount


@compiled
def locate_inputs(s: State, task: TaskRow) -> float:
    """Add each parent's output to its machine's `local_bytes`, and return the total bytes."""
    first, total = s.workflows[task.workflow].first, 0.0
    parents = s.links[task.links + task.child_count :]
    for link in range(task.parent_count):
        parent = s.tasks[first + parents[link].target]
        size = edge_bytes(parents[link], parent)
        total += size
        if parent.machine != NONE:
            s.machines[parent.machine].local_bytes += size
    return total


@compiled
def forget_inputs(s: State, task: TaskRow) -> None:
    first, parents = s.workflows[task.workflow].first, s.links[task.links + task.child_count :]
    for link in range(task.parent_count):
        row = s.tasks[first + parents[link].target].machine
        if row != NONE:
            s.machines[row].local_bytes = 0.0


@compiled
def locate_outputs(s: State, task: TaskRow) -> None:
    """Set each offer's `kept_bytes`: what the task's children would not have to fetch there."""
    pool, first, children = s.pool, s.workflows[task.workflow].first, s.links[task.links :]
    for offer in range(s.call.offers):
        s.machines[s.offers[offer].machine].kept_bytes = 0.0
    for link in range(task.child_count):
        child, size = s.tasks[first + children[link].target], edge_bytes(children[link], task)
        if size and child.status < ASSIGNED:
            s.masks[s.profiles[child.profile].mask].kept_bytes += size / child.parent_count
            if child.parent_count <= MOST_COMPARED:
                _join_other_parents(s, child, size)
    for link in range(task.child_count):
        mask = s.profiles[s.tasks[first + children[link].target].profile].mask
        size = s.masks[mask].kept_bytes
        if size:
            s.masks[mask].kept_bytes = 0.0
            fits = s.mask_bits[mask * pool.words :]
            for offer in range(s.call.offers):
                if has_bit(fits, s.offers[offer].machine):
                    s.machines[s.offers[offer].machine].kept_bytes += size


@compiled
def _join_other_parents(s: State, child: TaskRow, size: float) -> None:
    first, parents = s.workflows[child.workflow].first, s.links[child.links + child.child_count :]
    fits = s.mask_bits[s.profiles[child.profile].mask * s.pool.words :]
    for link in range(child.parent_count):
        other = s.tasks[first + parents[link].target]
        row = other.machine
        if row != NONE and has_bit(fits, row):
            s.machines[row].kept_bytes += min(size, edge_bytes(parents[link], other))
