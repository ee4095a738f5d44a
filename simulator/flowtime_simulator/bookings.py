"""What its booking does to a simulated task, and what use the task reports."""

from typing import NamedTuple

from flowtime_core.learning.sizes import KILLED_AFTER
from flowtime_core.records.amounts import Requests
from flowtime_core.records.task import Task
from flowtime_core.records.use import cores_and_bytes


class Effect(NamedTuple):
    slowdown: float = 1.0
    killed_after: float | None = None  # the share of its run after which it runs out of memory
    used: dict[str, float] | None = None


NO_EFFECT = Effect()


def effect_of(task: Task, booking: Requests) -> Effect:
    """A task is held to its booking, and use above its request counts as the request."""
    if task.used is None:
        return NO_EFFECT
    requested_cores, requested_bytes = cores_and_bytes(task.resources)
    booked_cores, booked_bytes = cores_and_bytes(booking)
    cores = min(task.used.cpu or 0.0, requested_cores)
    is_killed = min(task.used.memory or 0.0, requested_bytes) > booked_bytes
    most = {"cpu": booked_cores, "memory": booked_bytes}
    return Effect(
        cores / booked_cores if cores > booked_cores else 1.0,
        KILLED_AFTER if is_killed else None,
        {name: min(used, most[name] or used) for name, used in task.used.to_spec().items()},
    )
