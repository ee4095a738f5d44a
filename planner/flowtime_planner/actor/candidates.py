"""Picks the offers that the actor scores: the best by `slack` of each speed, and a few others."""

from math import inf

from flowtime_planner.actor.layout import MAX_MACHINES, MAX_TIERS
from flowtime_planner.schedule import cost, rules, scarcity
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, Offer, State, TaskRow

_LATER, _NOW, _NEAR_DATA, _CHEAP, _UNWANTED, _SMALL, _ROOMY, _CRITERIA = range(8)


@compiled
def gather(s: State, task: TaskRow) -> None:
    """Fill `s.candidates` from the scored offers, and set `call.choice` to the rule's choice."""
    call, count = s.call, 0
    call.choice = rules.best_offer(s)
    _scan_tiers(s, task)
    s.tiers[s.machines[s.offers[call.choice].machine].tier].offer = call.choice
    faster_idle, faster_soonest = 0.0, inf
    for at in range(MAX_TIERS):
        tier = s.tiers[at]
        if tier.offer != NONE:
            faster_idle += tier.idle
            tier.faster_idle, tier.faster_soonest = faster_idle, faster_soonest
            faster_soonest = min(faster_soonest, tier.soonest)
            s.candidates[count] = tier.offer
            count += 1
        else:  # Only an offer of another size can be in it.
            tier.slots, tier.faster_idle, tier.faster_soonest = 1.0, faster_idle, faster_soonest
    for criterion in range(_CRITERIA):
        if count < min(call.offers, MAX_MACHINES) and _differ(s, task, criterion):
            s.candidates[count] = found = _best(s, task, criterion)
            is_new = True
            for c in range(count):
                is_new &= s.candidates[c] != found
            count += is_new
    for at in range(call.offers, call.offers + call.sized_offers):
        s.candidates[count] = at
        count += 1
    call.candidates = count


@compiled
def _scan_tiers(s: State, task: TaskRow) -> None:
    for at in range(MAX_TIERS):
        tier = s.tiers[at]
        tier.offer, tier.slots, tier.idle = NONE, 0.0, 0.0
        tier.score = tier.soonest = tier.second = inf
    for at in range(s.call.summed_shortlists):
        rest = s.shortlists[at]
        s.tiers[s.machines[rest.first].tier].slots += rest.slots
        s.tiers[s.machines[rest.first].tier].idle += rest.idle
    for at in range(s.call.offers, s.call.offers + s.call.sized_offers):
        _count_places(s, task, s.offers[at].machine)
    for at in range(s.call.offers):
        offer = s.offers[at]
        machine = s.machines[offer.machine]
        _count_places(s, task, offer.machine)
        tier, idle = s.tiers[machine.tier], machine.free_tasks
        if offer.score < tier.score:
            tier.offer, tier.score = at, offer.score
        tier.slots += machine.max_tasks
        tier.idle += idle
        tier.second = min(tier.second, offer.start if idle > 1 else max(offer.start, tier.soonest))
        tier.soonest = min(tier.soonest, offer.start)


@compiled
def _count_places(s: State, task: TaskRow, row: int) -> None:
    machine, count = s.machines[row], s.pool.resources
    machine.max_tasks = machine.slots
    machine.free_tasks = max(machine.slots - machine.occupants, 0)
    for resource in range(1, count * machine.has_capacity):
        need, at = cost.need(s, task.profile, row, resource), row * count + resource
        if need:
            machine.max_tasks = min(machine.max_tasks, max(s.capacities[at] / need, 1.0))
            machine.free_tasks = min(machine.free_tasks, max(s.free[at], 0) / need)


@compiled
def _differ(s: State, task: TaskRow, criterion: int) -> bool:
    pool = s.pool
    if criterion == _LATER:
        return not task.attempts  # a moved or retried task has lost time already
    if criterion == _NOW:
        waits = s.offers[s.call.choice].start > pool.now
        return waits and (pool.has_capacities or pool.has_bandwidths)
    if criterion == _NEAR_DATA:
        return pool.has_bandwidths
    if criterion == _CHEAP:
        return pool.has_prices and pool.cost_weight > 0
    if criterion == _UNWANTED:
        return pool.has_scarce
    return pool.has_capacities


@compiled
def _best(s: State, task: TaskRow, criterion: int) -> int:
    """Return the offer that is lowest by this criterion. The rule's score breaks ties."""
    rule_choice = s.offers[s.call.choice]
    best, tier = s.call.choice, s.machines[rule_choice.machine].tier
    lowest = inf if criterion == _LATER else _measure(s, task, rule_choice, criterion)
    for at in range(s.call.offers):
        offer = s.offers[at]
        if criterion == _LATER:  # a later start leaves the rule's machine for another task
            is_later = offer.start > rule_choice.start and s.machines[offer.machine].tier == tier
            measure = 0.0 if is_later else inf
        else:
            measure = _measure(s, task, offer, criterion)
        if measure < lowest or (measure == lowest < inf and offer.score < s.offers[best].score):
            best, lowest = at, measure
    return best


@compiled
def _measure(s: State, task: TaskRow, offer: Offer, criterion: int) -> float:
    machine = s.machines[offer.machine]
    if criterion == _NEAR_DATA:
        return offer.fetch - machine.kept_bytes / machine.bandwidth
    if criterion == _CHEAP:
        return cost.price(s, task, offer.machine) * (offer.fetch + offer.run)
    if criterion == _UNWANTED:
        return scarcity.pressure(s, machine)
    if offer.start > s.pool.now:
        return inf
    if criterion == _ROOMY:
        return -machine.free_tasks
    return machine.max_tasks if criterion == _SMALL else 0.0
