"""Measures how much a machine is needed by tasks that have few other machines.

The measure adds two things: the live work of such tasks, spread over the machines that each may
use, and the share of the machine's recent time that went to such tasks.
"""

from flowtime_planner.schedule.cost import WHOLE
from flowtime_planner.tables.bits import next_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import MachineRow, State

_LIVE_WEIGHT = 0.03
_TICKS = 1024  # per millisecond; sums of whole ticks do not depend on their order
_MOST_DEMAND = 2.0**44


@compiled
def refresh_demand(s: State) -> None:
    """Bring each machine's `demand` up to date."""
    pool = s.pool
    for at in range(pool.profiles):
        profile = s.profiles[at]
        mask = s.masks[profile.mask]
        if profile.work and 0 < mask.share < 1:
            each = profile.work * (profile.weight / WHOLE) / mask.share
            mask.demand += int(min(_TICKS * each * (1 - mask.share), _MOST_DEMAND))
    for at in range(pool.masks):
        mask = s.masks[at]
        rise = mask.demand - mask.demand_applied
        if rise:
            members = s.mask_bits[at * pool.words :]
            row = next_bit(members, 0, pool.machines)
            while row < pool.machines:
                s.machines[row].demand += rise
                row = next_bit(members, row + 1, pool.machines)
        mask.demand, mask.demand_applied = 0, mask.demand


@compiled
def pressure(s: State, machine: MachineRow) -> float:
    """Return 0 if no constrained task needs the machine, and nearer 1 the more they do."""
    pool = s.pool
    live = machine.demand / (1000 * _TICKS * max(pool.typical_path, 1e-30))
    spent, busy_until = _really_spent(machine)
    span = spent * machine.span + machine.slots * max(0.0, pool.now - busy_until)
    wanted = _LIVE_WEIGHT * live + (spent * machine.constrained_work / span if span > 0 else 0.0)
    return wanted / (1 + wanted)


@compiled
def drop_unspent_time(machine: MachineRow) -> None:
    """Correct the machine's usage before a placement adds to it."""
    spent, machine.busy_until = _really_spent(machine)
    machine.work *= spent
    machine.span *= spent
    machine.constrained_work *= spent


@compiled
def _really_spent(machine: MachineRow) -> tuple[float, float]:
    """Give the share of the remembered time that was really spent, and when it ended.

    Usage is counted from estimates. If a machine fell idle sooner than they said, it would
    otherwise be kept free for hours on account of work that it never did.
    """
    early = machine.slots * (machine.busy_until - machine.idle_since)
    if machine.occupants or early <= 0 or machine.constrained_work <= 0 or machine.span <= 0:
        return 1.0, machine.busy_until
    return max(0.0, 1 - early / machine.span), machine.idle_since
