"""The placement rules. The lowest score wins.

A tie goes to the machine with the fewest free cores, and then to the one registered first.
"""

from math import inf

from flowtime_planner.names import EST, KUBE, PEFT, SLACK
from flowtime_planner.schedule import cost, scarcity
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import CPU, MEMORY, MachineRow, Offer, State, TaskRow

LATENESS_WEIGHT = 0.1
FAST_MACHINE_WEIGHT = 0.3
KEPT_WEIGHT = 0.5
_TOLERATED_ERROR = 0.05
SCARCITY_WEIGHT = 6.0
SHARED_SCARCITY_WEIGHT = 0.5  # with capacities, a task takes only a part of its machine


@compiled
def score_by_slack(s: State, task: TaskRow) -> None:
    """Pay for delaying the workflow, a little for lateness, and for using up a fast machine."""
    top, best, end = s.pool.top_speed, s.call.best_finish, s.call.end
    tail = task.tail / top
    for at in range(s.call.offers):
        offer = s.offers[at]
        share = s.machines[offer.machine].speed / top
        offer.score = (
            max(offer.finish + tail - end, 0.0)
            + LATENESS_WEIGHT * (offer.finish - best)
            + FAST_MACHINE_WEIGHT * offer.run * (share * share)
        )
    if s.pool.has_bandwidths or s.pool.cost_weight:
        charge_for_data_and_price(s, task)
    if s.pool.error > _TOLERATED_ERROR:
        charge_for_doubt(s)
    if s.pool.has_scarce:
        charge_for_scarcity(s)


@compiled
def charge_for_data_and_price(s: State, task: TaskRow) -> None:
    pool = s.pool
    if pool.has_bandwidths:
        cost.locate_outputs(s, task)
    for at in range(s.call.offers):
        offer = s.offers[at]
        machine = s.machines[offer.machine]
        if pool.has_bandwidths:
            offer.score += offer.fetch - KEPT_WEIGHT * machine.kept_bytes / machine.bandwidth
        if pool.cost_weight:
            price = cost.price(s, task, offer.machine)
            offer.score += pool.cost_weight * price * (offer.fetch + offer.run)


@compiled
def charge_for_doubt(s: State) -> None:
    """With wrong estimates, time to spare is not to be trusted, so lateness weighs more."""
    weight = s.pool.error - _TOLERATED_ERROR
    for at in range(s.call.offers):
        s.offers[at].score += weight * (s.offers[at].finish - s.call.best_finish)


@compiled
def charge_for_scarcity(s: State) -> None:
    """Pay for time on a machine that is more wanted than the least wanted one on offer."""
    weight = SHARED_SCARCITY_WEIGHT if s.pool.has_capacities else SCARCITY_WEIGHT
    least = inf
    for at in range(s.call.offers):
        least = min(least, scarcity.pressure(s, s.machines[s.offers[at].machine]))
    for at in range(s.call.offers):
        offer = s.offers[at]
        excess = scarcity.pressure(s, s.machines[offer.machine]) - least
        offer.score += weight * excess * (offer.fetch + offer.run)


@compiled
def score(s: State, task: TaskRow) -> None:
    """Give each offer the score of the policy's rule."""
    rule = s.policy.rule
    if rule == SLACK:
        score_by_slack(s, task)
        return
    for at in range(s.call.offers):
        offer = s.offers[at]
        machine = s.machines[offer.machine]
        start = _start(s, offer, machine)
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
        mine, theirs = (
            offer.score + (offer.fetch + offer.run),
            other.score + (other.fetch + other.run),
        )
        if mine != theirs:
            return mine < theirs
    if not s.pool.has_capacities or s.policy.rule == KUBE:
        return False
    count = s.pool.resources
    return s.free[offer.machine * count + CPU] < s.free[other.machine * count + CPU]


@compiled
def _start(s: State, offer: Offer, machine: MachineRow) -> float:
    is_idle = offer.start == s.pool.now and machine.occupants < machine.slots
    return machine.idle_since if s.policy.from_last_finish and is_idle else offer.start


@compiled
def _room_left(s: State, task: TaskRow, row: int) -> float:
    """The mean free share of cores and memory after this task, or else that of the slots."""
    machine, count = s.machines[row], s.pool.resources
    total, counted = 0.0, 0
    for resource in (CPU, MEMORY):
        capacity = s.capacities[row * count + resource]
        if capacity:
            left = s.free[row * count + resource] - cost.need(s, task.profile, row, resource)
            total, counted = total + left / capacity, counted + 1
    return total / counted if counted else 1 - (machine.occupants + 1) / machine.slots
