"""The gauges that describe one pool as it is now."""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

from flowtime_core.learning.health import HealthState
from flowtime_core.records.amounts import write_amounts
from flowtime_core.records.attempt import Assignment, Cause
from flowtime_core.records.machine_spec import MachineState
from flowtime_core.state.machine import Machine
from flowtime_core.state.pool import Pool
from flowtime_core.state.uptime import bill
from flowtime_core.state.waiting import demand
from flowtime_service.deadlines import lateness_of
from flowtime_service.forecasts import Ends
from flowtime_service.metrics.groups import GROUP_GAUGES, measure_groups
from flowtime_service.store.archive import time_of

_LEAST_OVERDUE_SECONDS = 60.0
_MOST_OTHER_RESOURCES = 32

Values = dict[str, float | Mapping[str, float]]

# Each has its meaning, and its label besides `pool`. A gauge with a label has a mapping of values.
POOL_GAUGES = {
    "tasks": ("Tasks of running workflows.", "state"),
    "machines": ("Registered machines.", "state"),
    "machines_by_health": ("Machines that are not down.", "health"),
    "overdue_assignments": ("Those far past their expected finish.",),
    "failed_attempts": ("Those reported as failed since the pool was made.", "cause"),
    "slots": ("Slots of the machines that are up.",),
    "utilisation_ratio": ("The largest share held of slots or a resource.",),
    "resource_capacity": ("What the machines that are up have.", "resource"),
    "resource_held": ("What tasks hold of it.", "resource"),
    "resource_occupied": ("What others use of it.", "resource"),
    "resource_demand": ("What ready tasks need, unless they are paused.", "resource"),
    "cost": ("Of the attempts ended since the pool was made.",),
    "bill": ("The machines' prices for all the time that they were not down.",),
    "cpu_core_seconds": ("Of the attempts that have reported their cores.", "amount"),
    "memory_byte_seconds": ("Of the attempts that have reported their memory.", "amount"),
    "workflows_running": ("Running workflows.",),
    "workflows_late": ("Running workflows that are past their deadline.",),
    "workflows_at_risk": ("Running workflows that are expected to miss their deadline.",),
    "oldest_workflow_age_seconds": ("The oldest running one's age.",),
    "active_model": ("1 for the model that places the tasks.", "version"),
    **GROUP_GAUGES,
}


def measure(pool: Pool, active_model: str | None, ends: Ends) -> Values:
    """Give a value for each of `POOL_GAUGES`."""
    machines, now = pool.machines.values(), time_of(pool)
    states = Counter(machine.state for machine in machines)
    health = Counter(
        m.health.state if m.health else "healthy" for m in machines if m.state != "down"
    )
    up = [machine for machine in machines if machine.state == "up"]
    slots = sum(machine.spec.slots for machine in up)
    busy_slots = slots - sum(machine.idle_slots for machine in up)
    capacity, held, occupied = _resource_use(up)
    shares = (held[name] / amount for name, amount in capacity.items() if amount)
    oldest = min((one.submitted_at for one in pool.workflows.values()), default=now)
    tally = pool.uses.total()
    lateness = Counter(lateness_of(pool, one, ends) for one in pool.workflows.values())
    return {
        "tasks": {str(state): count for state, count in pool.task_counts.items()},
        "machines": {state: states[state] for state in get_args(MachineState)},
        "machines_by_health": {state: health[state] for state in get_args(HealthState)},
        "overdue_assignments": sum(_is_overdue(one, now) for one in pool.assignments.values()),
        "failed_attempts": dict.fromkeys((*get_args(Cause), "unknown"), 0) | pool.totals.failures,
        "slots": slots,
        "utilisation_ratio": min(1.0, max([busy_slots / max(slots, 1), *shares])),
        "resource_capacity": capacity,
        "resource_held": held,
        "resource_occupied": occupied,
        "resource_demand": _demand(pool, capacity),
        "cost": pool.totals.cost,
        "bill": bill(pool.uptime, pool.machines.values(), now),
        "cpu_core_seconds": {
            "requested": tally.requested_core_seconds,
            "booked": tally.booked_core_seconds,
            "used": tally.used_core_seconds,
        },
        "memory_byte_seconds": {
            "requested": tally.requested_byte_seconds,
            "booked": tally.booked_byte_seconds,
            "used": tally.used_byte_seconds,
        },
        "workflows_running": len(pool.workflows),
        "workflows_late": lateness["late"],
        "workflows_at_risk": lateness["at_risk"],
        "oldest_workflow_age_seconds": now - oldest,
        "active_model": {active_model: 1} if active_model else {},
        **measure_groups(pool),
    }


def _resource_use(up: list[Machine]) -> list[dict[str, float]]:
    """Sum what the machines have, what tasks hold of it, and what others use.

    Only names in a capacity count: a pool has a limited number of those, and tasks may name any.
    """
    capacity, held, occupied = Counter[str](), Counter[str](), Counter[str]()
    for machine in up:
        if machine.spec.capacity:
            capacity.update(dict(machine.spec.capacity))
            held.update(machine.held)
            occupied.update(dict(machine.spec.occupied))
    return [
        write_amounts(tuple((name, amounts[name]) for name in sorted(capacity)))
        for amounts in (capacity, held, occupied)
    ]


def _is_overdue(assignment: Assignment, now: float) -> bool:
    margin = max(assignment.duration, _LEAST_OVERDUE_SECONDS)
    return assignment.started_at is not None and now > assignment.due + margin


def _demand(pool: Pool, capacity: dict[str, float]) -> dict[str, float]:
    """Give the demand for each resource that machines have, and for a few that none has."""
    wanted = write_amounts(tuple(demand(pool).items()))
    others = [name for name in wanted if name not in capacity][:_MOST_OTHER_RESOURCES]
    return {name: wanted.get(name, 0) for name in (*capacity, *others)}
