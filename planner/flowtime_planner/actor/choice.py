"""Lets the actor decide: it scores a few candidates, and takes the best or samples one."""

from math import exp, isfinite

import numpy as np

from flowtime_planner import names
from flowtime_planner.actor import candidates, features, graph, kernel, sizes
from flowtime_planner.schedule import cost, rules, scarcity
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import State, TaskRow

_FAINT_PRESSURE = 0.01
_MOST_HELD_BY_ACTOR = 2


@compiled
def must_wait(s: State) -> bool:
    """Whether the task can only wait behind others. The rule then stands in, to save time."""
    if s.call.held < _MOST_HELD_BY_ACTOR:
        return False
    for at in range(s.call.offers + s.call.sized_offers):  # noqa: SIM110, as numba has no any
        if s.offers[at].start <= s.pool.now:
            return False
    return True


@compiled
def choose(s: State, task: TaskRow) -> bool:
    """Ask the actor, and return whether it chose. If it did not, the rule must."""
    call, policy = s.call, s.policy
    answers = policy.is_actor and not (policy.left_to_rule and _is_left_to_rule(s, task))
    if not (answers or policy.observes):
        return False
    score_by_slack(s, task, False)
    candidates.gather(s, task)
    features.describe(s, task)
    for c in range(call.candidates if call.sized_offers else 0):
        if s.candidates[c] >= call.offers:
            sizes.describe(s, task, s.candidates[c], s.own[c])
    if policy.reads_graph or policy.observes:
        graph.gather(s, task)
    if not policy.is_actor:
        return False
    kernel.score(s)
    best = 0
    for c in range(call.candidates):
        answers &= isfinite(s.scores[c])
        if s.scores[c] < s.scores[best]:
            best = c
    if answers:
        picked = _draw(s, task, best) if policy.explores else best
        call.choice, call.gives_way = s.candidates[picked], s.own[picked].gives_way != 0
    call.by_actor = answers
    return answers


@compiled
def score_by_slack(s: State, task: TaskRow, explains: bool) -> None:
    """Score the offers of every size."""
    s.call.offers += s.call.sized_offers
    rules.score_by_slack(s, task, explains)
    s.call.offers -= s.call.sized_offers


@compiled
def _is_left_to_rule(s: State, task: TaskRow) -> bool:
    """Whether the model's file leaves this kind of decision to the rule."""
    pool, left = s.pool, s.policy.left_to_rule
    if pool.has_scarce and left & names.SCARCITY:
        for at in range(s.call.offers):
            if scarcity.pressure(s, s.machines[s.offers[at].machine]) > _FAINT_PRESSURE:
                return True
    present = names.CAPACITIES * pool.has_capacities + names.DATA * pool.has_bandwidths
    present += names.KINDS * cost.varies_by_kind(s, task)
    return left & (present + names.PRICES * (pool.has_prices and pool.cost_weight > 0)) != 0


@compiled
def _draw(s: State, task: TaskRow, best: int) -> int:
    """Sample a candidate from the softmax of the negated scores."""
    call, temperature, lowest, total = s.call, s.policy.temperature, np.float64(s.scores[best]), 0.0
    for c in range(call.candidates):
        total += exp((lowest - s.scores[c]) / temperature)
    left = _uniform(s, task) * total
    for c in range(call.candidates):
        left -= exp((lowest - s.scores[c]) / temperature)
        if left < 0:
            return c
    return best


@compiled
def _uniform(s: State, task: TaskRow) -> float:
    """Hash this attempt at this task to a number in [0, 1) by SplitMix64, so that runs repeat."""
    workflow, mixed = s.workflows[task.workflow], np.uint64(s.pool.salt)
    for part in (workflow.number, s.call.task - workflow.first, task.attempts):
        mixed += np.uint64(part) + np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        mixed ^= mixed >> np.uint64(31)
    return float(mixed >> np.uint64(11)) / 2.0**53
