"""What a pool's tasks requested and used, and what each group has used. The page asks seldom."""

from collections import defaultdict
from heapq import nsmallest

from msgspec import Struct

from flowtime_client.api.task_types import TaskType
from flowtime_core.records.amounts import ONE
from flowtime_core.records.consumption import Consumption, consumption_of
from flowtime_core.state.pool import Pool
from flowtime_service.large_work import off_loop
from flowtime_service.store.archive import Summary, time_of
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.web.history import history_of
from flowtime_simulator.task_types import type_view, waste_rank

_PERIOD = 24 * 3600.0
_MOST_GROUPS = 6


class Booking(Struct):
    """One resource's amounts times seconds, over the attempts that reported their use of it."""

    resource: str
    requested: float = 0.0
    booked: float = 0.0
    used: float = 0.0
    at_size: float = 0.0  # what the same runs would book at their types' present sizes


class Group(Struct):
    name: str | None  # None for the workflows that name no group
    hours: float
    cost: float
    mean_wait: float | None


class Accounts(Struct):
    bookings: list[Booking]
    wasteful: TaskType | None
    groups: list[Group] = []  # those that used the most
    group_count: int = 0
    hours: float = 0.0  # of all the groups
    unit: str = "task"  # `core` if tasks book cores


async def accounts_of(locked: LockedPool) -> Accounts:
    pool, since = locked.pool, time_of(locked.pool) - _PERIOD
    records = pool.uses.records
    worst = min(records, key=lambda key: waste_rank(key, records[key]), default=None)
    accounts = Accounts(_bookings(pool), type_view(worst, records[worst], None) if worst else None)
    ended = [one for one in (await history_of(locked)).ended if one.retained_from >= since]
    if any(pool.group_sizes) or any(one.group for one in ended):
        tasks = sum(len(one.attempts) for one in pool.workflows.values())
        await off_loop(tasks + len(ended), _add_groups, accounts, pool, ended)
    return accounts


def _bookings(pool: Pool) -> list[Booking]:
    cpu, memory = Booking("cpu"), Booking("memory")

    def add(total: Booking, asked: float, size: int, seconds: tuple[float, ...]) -> None:
        requested, booked, used = seconds
        total.requested += requested
        total.booked += booked
        total.used += used
        total.at_size += requested * (min(1.0, size / ONE / asked) if size and asked else 1.0)

    for (name, cores, size), record in pool.uses.records.items():
        t, (most_cores, most_bytes) = record.tally, record.size if name else (0, 0)
        of_cpu = (t.requested_core_seconds, t.booked_core_seconds, t.used_core_seconds)
        of_memory = (t.requested_byte_seconds, t.booked_byte_seconds, t.used_byte_seconds)
        add(cpu, cores, most_cores, of_cpu)
        add(memory, size, most_bytes, of_memory)
    return [one for one in (cpu, memory) if one.requested]


def _add_groups(accounts: Accounts, pool: Pool, ended: list[Summary]) -> None:
    uses, now = defaultdict[str, Consumption](Consumption), time_of(pool)
    for workflow in pool.workflows.values():
        uses[workflow.group].add(consumption_of(workflow, until=now))
    for summary in ended:
        uses[summary.group or ""].add(summary.use or Consumption())
    by_cores = any(use.held.get("cpu") for use in uses.values())
    groups = [
        Group(
            name or None,
            (use.held.get("cpu", 0.0) if by_cores else use.seconds) / 3600,
            use.cost,
            use.waited / use.starts if use.starts else None,
        )
        for name, use in sorted(uses.items())
    ]
    accounts.groups = nsmallest(_MOST_GROUPS, groups, key=lambda one: -one.hours)
    accounts.group_count, accounts.hours = len(groups), sum(one.hours for one in groups)
    accounts.unit = "core" if by_cores else "task"
