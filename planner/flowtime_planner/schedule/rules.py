"""The placement rules. The lowest score wins.

A tie goes to the machine with the fewest free cores, and then to the one registered first.
"""

from math import inf

from flowtime_planner.names import EST, KUBE, PEFT, SLACK, SLACK_TERMS
from flowtime_planner.schedule import cost, scarcity
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import CPU, MEMORY, Offer, State, TaskRow

LATENESS_WEIGHT = 0.1
FAST_MACHINE_WEIGHT = 0.3
KEPT_WEIGHT = 0.5
_TOLERATED_ERROR = 0.05
SCARCITY_WEIGHT = 6.0
SHARED_SCARCITY_WEIGHT = 0.5  # with capacities, a task takes only a part of its machine

_TERM_COUNT = len(SLACK_TERMS)
_DELAY, _LATENESS, _FAST, _DATA, _PRICE, _SCARCITY = range(_TERM_COUNT)


@compiled
def score_by_slack(s: State, task: TaskRow, explains: bool) -> None:
    """Score each offer by `slack`. With `explains`, also add each term to `s.terms`."""
    pool, top, best, end = s.pool, s.pool.top_speed, s.call.best_finish, s.call.end
    tail = task.tail / top
    for at in range(s.call.offers):
        offer = s.offers[at]
        share = s.machines[offer.machine].speed / top
        offer.score = (
            _term(s, explains, at, _DELAY, max(offer.finish + tail - end, 0.0))
            + _term(s, explains, at, _LATENESS, LATENESS_WEIGHT * (offer.finish - best))
            + _term(s, explains, at, _FAST, FAST_MACHINE_WEIGHT * offer.run * (share * share))
        )
    if pool.has_bandwidths:
        cost.locate_outputs(s, task)
        for at in range(s.call.offers):
            offer, machine = s.offers[at], s.machines[s.offers[at].machine]
            saved = KEPT_WEIGHT * machine.kept_bytes / machine.bandwidth
            offer.score += _term(s, explains, at, _DATA, offer.fetch - saved)
    if pool.cost_weight:
        for at in range(s.call.offers):
            offer = s.offers[at]
            rate = pool.cost_weight * cost.price(s, task, offer.machine)
            offer.score += _term(s, explains, at, _PRICE, rate * (offer.fetch + offer.run))
    if pool.error > _TOLERATED_ERROR:  # Wrong estimates make spare time unreliable.
        weight = pool.error - _TOLERATED_ERROR
        for at in range(s.call.offers):
            offer = s.offers[at]
            offer.score += _term(s, explains, at, _LATENESS, weight * (offer.finish - best))
    if pool.has_scarce:
        _charge_for_scarcity(s, explains)


@compiled
def _term(s: State, explains: bool, offer: int, term: int, value: float) -> float:
    """Return the value, and record it under its term if the score is being explained."""
    if explains:
        s.terms[offer * _TERM_COUNT + term] += value
    return value


@compiled
def _charge_for_scarcity(s: State, explains: bool) -> None:
    """Charge for time on a machine by how far its pressure is above the lowest on offer."""
    weight = SHARED_SCARCITY_WEIGHT if s.pool.has_capacities else SCARCITY_WEIGHT
    least = inf
    for at in range(s.call.offers):
        least = min(least, scarcity.pressure(s, s.machines[s.offers[at].machine]))
    for at in range(s.call.offers):
        offer = s.offers[at]
        rate = weight * (scarcity.pressure(s, s.machines[offer.machine]) - least)
        offer.score += _term(s, explains, at, _SCARCITY, rate * (offer.fetch + offer.run))


@compiled
def score(s: State, task: TaskRow) -> None:
    """Give each offer the score of the policy's rule."""
    rule = s.policy.rule
    if rule == SLACK:
        score_by_slack(s, task, False)
        return
    for at in range(s.call.offers):
        offer = s.offers[at]
        machine = s.machines[offer.machine]
        is_idle = offer.start == s.pool.now and machine.occupants < machine.slots
        start = machine.idle_since if s.policy.from_last_finish and is_idle else offer.start
        if rule == KUBE:
            offer.score = -_room_left(s, task, offer.machine)
        elif rule == EST:
            offer.score = start
        else:
            offer.score = start + (offer.fetch + offer.run)
            if rule == PEFT:
                offer.score += task.shortest_tail / machine.speed


@compiled
def best_offer(s: State) -> int:
    best, lowest = 0, s.offers[0].score
    for at in range(1, s.call.offers):
        offer = s.offers[at]
        if offer.score < lowest or (offer.score == lowest and _wins_tie(s, offer, s.offers[best])):
            best, lowest = at, offer.score
    return best


@compiled
def _wins_tie(s: State, offer: Offer, other: Offer) -> bool:
    if s.policy.rule == EST:
        mine = offer.score + (offer.fetch + offer.run)
        theirs = other.score + (other.fetch + other.run)
        if mine != theirs:
            return mine < theirs
    if not s.pool.has_capacities or s.policy.rule == KUBE:
        return False
    count = s.pool.resources
    return s.free[offer.machine * count + CPU] < s.free[other.machine * count + CPU]


@compiled
def _room_left(s: State, task: TaskRow, row: int) -> float:
    """Return the mean free share of cores and memory after this task, or else that of the slots."""
    machine, count = s.machines[row], s.pool.resources
    total, counted = 0.0, 0
    for resource in (CPU, MEMORY):
        capacity = s.capacities[row * count + resource]
        if capacity:
            left = s.free[row * count + resource] - cost.need(s, task.profile, row, resource)
            total, counted = total + left / capacity, counted + 1
    return total / counted if counted else 1 - (machine.occupants + 1) / machine.slots
