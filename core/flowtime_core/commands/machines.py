"""The commands that register, change and remove machines, and that apply timeouts."""

from collections.abc import Mapping
from math import inf
from typing import Any

from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.commands import endings
from flowtime_core.commands.context import Context
from flowtime_core.commands.settings import configure
from flowtime_core.errors import (
    InvalidInputError,
    TooLargeError,
    quoted,
)
from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_core.state import events
from flowtime_core.state.machine import Machine, by_number
from flowtime_core.state.pool import Pool


def put_machine(
    context: Context,
    id: str,
    speed: float | None = None,
    slots: int | None = None,
    labels: Mapping[str, str] | None = None,
    state: MachineState | None = None,
    **others: Any,
) -> Machine:
    """Register a machine or change it. `others` are the rest of `MachineSpec`'s fields.

    A field that is left out keeps its value.
    """
    known = context.pool.machines.get(id)
    spec = _changed_spec(known, id, speed, slots, labels, others)
    return put_spec(context, spec, state or (known.state if known else "up"))


def put_spec(context: Context, spec: MachineSpec, state: MachineState) -> Machine:
    """Register a machine, or replace its whole description."""
    pool, known = context.pool, context.pool.machines.get(spec.id)
    spec.check()
    for id in _machines_to_evict(pool, spec):
        context.emit(events.MachineRemoved(id))
    if spec.capacity is not None and pool.settings.dispatch != "hold":
        configure(context, {"dispatch": "hold"})
    if known is not None and state == "down":
        endings.revoke(context, known.assignments(), "machine_down")
    elif known is not None and spec.capacity is not None and known.waiting:
        endings.revoke(context, list(known.waiting), "no_queue")
    context.emit(events.MachinePut(spec, state))
    return pool.machines[spec.id]


def delete_machine(context: Context, id: str) -> None:
    endings.revoke(context, context.pool.machine(id).assignments(), "machine_deleted")
    context.emit(events.MachineRemoved(id))


def clear_machine(context: Context, id: str) -> Machine:
    """Forget the machine's failures and its measured speed, as after a repair."""
    machine = context.pool.machine(id)
    context.emit(events.MachineCleared(id))
    return machine


def heartbeat(context: Context, id: str) -> Machine:
    machine = context.pool.machine(id)
    context.emit(events.Heartbeat(id))
    return machine


def expire_silent(context: Context, awake_since: float = 0.0) -> None:
    """Finish due `noop` tasks, mark silent machines `down`, and revoke tasks that have timed out.

    Time before `awake_since` does not count, because the service could hear nothing then.
    """
    pool, now = context.pool, context.pool.now
    endings.finish_noops(context)
    timeout = pool.settings.heartbeat_timeout
    if timeout is not None and now - awake_since > timeout:
        for machine in sorted(pool.machines.values(), key=by_number):
            if machine.state != "down" and now - machine.last_seen > timeout:
                endings.revoke(context, machine.assignments(), "heartbeat_timeout")
                context.emit(events.MachinePut(machine.spec, "down", is_heard=False))
    timeout = pool.settings.task_timeout
    if timeout is not None and now >= pool.next_timeout and now - awake_since >= timeout:
        running = [a for a in pool.assignments.values() if a.started_at is not None]
        pool.first_due = min((a.due for a in running if a.due + timeout > now), default=inf)
        endings.revoke(context, [a for a in running if a.due + timeout <= now], "timeout")


def _changed_spec(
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
    if slots is None:  # A machine has one slot by default, or no limit if it has a capacity.
        was_default = old.slots == (1 if old.capacity is None else limits.MAX_SLOTS)
        slots = (limits.MAX_SLOTS if limited else 1) if was_default else old.slots
    if not limited:
        others = {"occupied": (), **others}
    speed = float(old.speed if speed is None else speed)
    labels = old.labels if labels is None else dict(labels)
    return replace(old, speed=speed, slots=slots, labels=labels, **others)


def _machines_to_evict(pool: Pool, spec: MachineSpec) -> list[str]:
    """Check the pool's limits. A full pool evicts the machines that are down past its retention."""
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
