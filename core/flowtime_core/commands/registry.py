"""What a request says of a machine, checked against the pool's limits."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, TooLargeError, quoted
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.state.machine import Machine
from flowtime_core.state.pool import Pool


def changed_spec(
    known: Machine | None,
    id: str,
    speed: float | None,
    slots: int | None,
    labels: Mapping[str, str] | None,
    others: dict[str, Any],
) -> MachineSpec:
    if known is not None:
        old = known.spec
    elif speed is None:
        raise InvalidInputError(f"machine {quoted(id)} is new, so it needs a `speed`")
    else:
        old = MachineSpec(id, speed)
    limited = others.get("capacity", old.capacity) is not None
    if slots is None:  # the default is one slot, or with a capacity no limit
        was_default = old.slots == (1 if old.capacity is None else limits.MAX_SLOTS)
        slots = (limits.MAX_SLOTS if limited else 1) if was_default else old.slots
    if not limited:
        others = {"occupied": (), **others}
    speed = float(old.speed if speed is None else speed)
    labels = old.labels if labels is None else dict(labels)
    return replace(old, speed=speed, slots=slots, labels=labels, **others)


def make_way_for(pool: Pool, spec: MachineSpec) -> list[str]:
    """The machines to forget first: in a full pool, those down for longer than its retention."""
    names = {*pool.fleet.resources, *dict(spec.capacity)} if spec.capacity else ()
    if len(names) > limits.MAX_POOL_RESOURCES:
        raise TooLargeError(
            f"machine {quoted(spec.id)} would bring the pool's capacities to "
            f"{len(names)} resource names; the limit is {limits.MAX_POOL_RESOURCES}"
        )
    if spec.id in pool.machines or len(pool.machines) < limits.MAX_MACHINES:
        return []
    cutoff = pool.now - pool.settings.retention
    gone = [
        id for id, one in pool.machines.items() if one.state == "down" and one.last_seen < cutoff
    ]
    if not gone:
        raise TooLargeError(f"a pool may have at most {limits.MAX_MACHINES:,} machines")
    return sorted(gone)
