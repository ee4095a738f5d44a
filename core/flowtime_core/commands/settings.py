"""The commands that set a pool's clock and its settings."""

from collections.abc import Mapping
from math import inf

from flowtime_core import limits
from flowtime_core.commands.context import Context
from flowtime_core.errors import ConflictError, InvalidInputError, quoted
from flowtime_core.state import events
from flowtime_core.state.rewind import TOLERANCE


def set_clock(context: Context, wall_time: float, at: float | None = None) -> None:
    """Advance the clock. Call this first, or just after the `configure` that creates the pool."""
    pool, context.wall_time = context.pool, wall_time
    if pool.settings.clock == "wall":
        if at is not None:
            raise InvalidInputError(
                f"pool {quoted(pool.name)} runs on the wall clock, so `at` is refused",
                code="wall_clock",
            )
        if wall_time < pool.now - TOLERANCE:
            context.emit(events.Rewound(wall_time))
        at = max(wall_time, pool.now)
    elif at is None:
        return
    elif not 0 <= at <= limits.MAX_TIME:
        raise InvalidInputError(f"`at` is {at}; it must be from 0 to {limits.MAX_TIME:g}")
    elif at < pool.now:
        raise ConflictError(
            f"`at` is {at}, but the pool's clock is at {pool.now} and never goes back",
            code="clock_went_back",
        )
    if at != pool.now:
        context.emit(events.Tick(float(at)))


def configure(context: Context, changes: Mapping[str, object]) -> None:
    """Change the settings named. The first call on a pool creates it."""
    pool = context.pool
    settings = pool.settings.changed(changes)
    if pool.configured and settings.clock != pool.settings.clock:
        raise ConflictError(
            f"pool {quoted(pool.name)} has a {pool.settings.clock} clock, fixed at creation",
            code="clock_fixed",
        )
    if settings.dispatch == "queue" and (limited := pool.fleet.with_capacity):
        spec = pool.fleet.specs[limited.bit_length() - 1]
        raise ConflictError(
            f"`dispatch` cannot be `queue`: machine {quoted(spec and spec.id)} has a "
            "`capacity`, and such a machine has no queue",
            code="needs_hold",
        )
    if (settings.heartbeat_timeout or inf) < (pool.settings.heartbeat_timeout or inf):
        # Machines had no reason to send heartbeats so often until now.
        for machine in pool.machines:
            context.emit(events.Heartbeat(machine))
    if settings != pool.settings or not pool.configured:
        context.emit(events.Configured(settings))
