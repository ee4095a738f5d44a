"""Drops the offers that no policy should take, in a pool with capacities.

They are dropped before anything is scored, so this binds the actor as well as the rules.
"""

from math import inf

from flowtime_planner.names import KUBE
from flowtime_planner.schedule import cost
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import CPU, Offer, State, TaskRow

# A task takes up to this much longer elsewhere, to keep off a scarce resource that it does not use.
TOLERATED_DELAY = 0.2
_LONG = 600.0  # seconds; a shorter task cannot keep a scarce resource idle for long


@compiled
def drop_offers(s: State, task: TaskRow) -> None:
    """Shorten `s.offers`. At least one offer is left, if there was any."""
    if not s.needs[task.profile * s.pool.resources + CPU]:
        _drop_crowded(s, task)
    if s.pool.has_scarce_resources and s.policy.rule != KUBE:
        _drop_scarce(s, task)


@compiled
def _drop_crowded(s: State, task: TaskRow) -> None:
    """A task with no cpu still shares a core, so keep a full machine only if it is fastest."""
    call, fastest, kept = s.call, inf, 0
    for at in range(call.offers):
        offer = s.offers[at]
        if offer.start == s.pool.now:
            sharers = cost.sharers(s, task.profile, offer.machine)
            fastest = min(fastest, (1 + sharers) * (offer.run or 1.0))
    for at in range(call.offers):
        offer = s.offers[at]
        sharers = cost.sharers(s, task.profile, offer.machine)
        if not sharers or (1 + sharers) * (offer.run or 1.0) <= fastest:
            s.offers[kept] = offer
            kept += 1
    call.offers = kept


@compiled
def _drop_scarce(s: State, task: TaskRow) -> None:
    """A task that took a GPU machine's cores would strand its GPUs, whoever needs them later.

    So it goes there only to be spared a real delay. If it is long, and could start elsewhere at
    once, it must also leave half of that machine's cores free.
    """
    call, unused, now = s.call, ~s.profiles[task.profile].asks, s.pool.now
    elsewhere, starts_elsewhere, kept = inf, False, 0
    for at in range(call.offers):
        if not s.machines[s.offers[at].machine].scarce & unused:
            elsewhere = min(elsewhere, _expense(s, task, s.offers[at], now))
            starts_elsewhere |= s.offers[at].start == now
    for at in range(call.offers):
        offer = s.offers[at]
        if not s.machines[offer.machine].scarce & unused or (
            elsewhere > (1 + TOLERATED_DELAY) * _expense(s, task, offer, now)
            and (not starts_elsewhere or offer.run <= _LONG or _leaves_half(s, task, offer.machine))
        ):
            s.offers[kept] = offer
            kept += 1
    call.offers = kept


@compiled
def _expense(s: State, task: TaskRow, offer: Offer, now: float) -> float:
    """Return the seconds until the task would finish, plus those that its price counts as."""
    seconds, weight = offer.finish - now, s.pool.cost_weight
    if weight:
        seconds += weight * cost.price(s, task, offer.machine) * (offer.fetch + offer.run)
    return seconds


@compiled
def _leaves_half(s: State, task: TaskRow, machine: int) -> bool:
    at = machine * s.pool.resources + CPU
    need = s.needs[task.profile * s.pool.resources + CPU]
    need += cost.default_cpu(s, task.profile, machine)
    return s.free[at] - need >= s.capacities[at] / 2
