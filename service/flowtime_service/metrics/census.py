"""Each pool's current counts. A scrape reads them from Redis, so all processes agree."""

import asyncio
import contextlib
from collections import Counter
from typing import NamedTuple, get_args

from flowtime_core.learning.health import HealthState
from flowtime_core.records.amounts import write_amounts
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.machine_spec import MachineState
from flowtime_core.state.machine import Machine
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import demand
from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.service import Service
from flowtime_service.store.archive import time_of
from flowtime_service.store.durability import has_free_memory
from flowtime_service.store.link import Link, UnavailableError
from flowtime_service.store.turn import Turn

_PATIENCE_SECONDS = 3.0  # under a scrape's timeout: the metrics matter most when Redis hangs
_POOLS_AT_ONCE = 8
_LEAST_OVERDUE_SECONDS = 60.0
_MOST_OTHER_RESOURCES = 32


class PoolCensus(NamedTuple):
    tasks: dict[str, int]
    machines: dict[str, int]
    slots: int
    busy_slots: int
    workflows: int
    oldest_age: float
    active_model: str | None
    capacity: dict[str, float]
    held: dict[str, float]
    occupied: dict[str, float]
    cost: float
    health: dict[str, int]
    overdue: int
    demand: dict[str, float]

    @property
    def utilisation(self) -> float:
        """The largest share that tasks hold of the slots, or of any resource."""
        shares = (self.held[name] / amount for name, amount in self.capacity.items() if amount)
        return min(1.0, max([self.busy_slots / max(self.slots, 1), *shares]))


class Census(NamedTuple):
    pools: dict[str, PoolCensus]
    unreadable: int
    left_out: int  # past the limit, or too slow to read
    writable: bool
    full: bool
    polls: int


async def take_census(service: Service) -> Census | None:
    """Count the pools that have metrics. Returns None if Redis cannot be reached."""

    async def view(turn: Turn) -> PoolCensus | None:
        if not turn.pool_exists:
            return None
        await service.policies.for_pool(turn.pool)  # takes up a model that has just been promoted
        return _census_of(turn.pool, service)

    store, pools, unreadable = service.store, {}, set(service.unreadable)
    deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS
    try:
        async with asyncio.timeout_at(deadline):
            names = await store.names()
            writable, full = await _state_of_writes(store.link)
    except (UnavailableError, TimeoutError):
        return None

    shown = service.metrics.choose_pools(names)
    settled, remaining = set[str](), iter(shown)

    async def read_in_turn() -> None:
        for name in remaining:
            try:
                if found := await store.read(name, view):
                    pools[name] = found
                unreadable.discard(name)
            except UnreadableDataError:
                unreadable.add(name)
            except UnavailableError:
                continue
            settled.add(name)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await asyncio.gather(*(read_in_turn() for _ in range(_POOLS_AT_ONCE)))
    service.metrics.forget_deleted_pools()
    counts = len(unreadable.intersection(names)), len(set(names) - settled)
    return Census(dict(sorted(pools.items())), *counts, writable, full, service.polls.waiting)


async def _state_of_writes(link: Link) -> tuple[bool, bool]:
    """Whether Redis takes writes, and whether it is full."""
    try:
        return True, not await has_free_memory(link)
    except UnavailableError:
        return False, False


def slot_use(pool: Pool) -> tuple[int, int]:
    """The busy slots of the machines that are up, and all their slots."""
    up: list[Machine] = [machine for machine in pool.machines.values() if machine.state == "up"]
    slots = sum(machine.spec.slots for machine in up)
    return slots - sum(machine.idle_slots for machine in up), slots


def _resource_use(pool: Pool) -> list[dict[str, float]]:
    """What the machines that are up have, what tasks hold of it, and what others use.

    Only names in a capacity count: a pool has a limited number of those, and tasks may name any.
    """
    capacity, held, occupied = Counter[str](), Counter[str](), Counter[str]()
    for machine in pool.machines.values():
        if machine.state == "up" and machine.spec.capacity:
            capacity.update(dict(machine.spec.capacity))
            held.update(machine.held)
            occupied.update(dict(machine.spec.occupied))
    return [
        write_amounts(tuple((name, amounts[name]) for name in sorted(capacity)))
        for amounts in (capacity, held, occupied)
    ]


def _census_of(pool: Pool, service: Service) -> PoolCensus:
    states = Counter(machine.state for machine in pool.machines.values())
    in_use = (machine for machine in pool.machines.values() if machine.state != "down")
    health = Counter(machine.health.state if machine.health else "healthy" for machine in in_use)
    now, (busy_slots, slots) = time_of(pool), slot_use(pool)
    capacity, held, occupied = _resource_use(pool)
    return PoolCensus(
        tasks={str(state): count for state, count in pool.task_counts.items()},
        machines={state: states[state] for state in get_args(MachineState)},
        slots=slots,
        busy_slots=busy_slots,
        workflows=len(pool.workflows),
        oldest_age=now - min((one.submitted_at for one in pool.workflows.values()), default=now),
        active_model=service.policies.live_version(pool),
        capacity=capacity,
        held=held,
        occupied=occupied,
        cost=pool.totals.cost,
        health={state: health[state] for state in get_args(HealthState)},
        overdue=sum(_is_overdue(one, now) for one in pool.assignments.values()),
        demand=_demand(pool, capacity),
    )


def _is_overdue(assignment: Assignment, now: float) -> bool:
    margin = max(assignment.duration, _LEAST_OVERDUE_SECONDS)
    return assignment.started_at is not None and now > assignment.due + margin


def _demand(pool: Pool, capacity: dict[str, float]) -> dict[str, float]:
    """Of every resource that machines have, and of a limited number that none has yet."""
    wanted = write_amounts(tuple(demand(pool).items()))
    others = [name for name in wanted if name not in capacity][:_MOST_OTHER_RESOURCES]
    return {name: wanted.get(name, 0) for name in (*capacity, *others)}
