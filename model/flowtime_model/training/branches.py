"""Measures what a decision costs, for PPO. It needs no torch.

One decision's effect is lost in the noise of its return. So where the policy is in doubt, the state
is copied, each likely candidate is taken in one copy, and all are played on with the same later
arrivals and runtimes.
"""

from collections.abc import Callable
from math import exp, inf, isfinite
from typing import NamedTuple

import numpy as np

from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model
from flowtime_model.scenario import Focus, Objective
from flowtime_model.system_graph import SystemGraph, system_graph, time_unit
from flowtime_model.training.costs import charges
from flowtime_model.training.experience import finite_scores
from flowtime_model.training.stages import Ppo
from flowtime_planner.schedule.decision import Decision, Observation
from flowtime_planner.simulate import rollout
from flowtime_planner.tables.compiler import compile_entries, entry
from flowtime_planner.tables.rows import Float32s, Floats, Ints
from flowtime_planner.tables.state import State

STOPS = (1.0, 1.5, 2.0)  # in horizons, so a cost counts in full for one, and then fades
MOST_BRANCHES = 3

_LEAST_CHANCE = 0.03  # of a candidate that is worth a branch
_MOST_IN_A_BURST = 5  # arrivals
_TO_THE_END = 1e4  # typical critical paths
_BRANCH_OVERHEAD = 100  # what making one costs, in decisions

Advance = Callable[[State, float], bool]  # `rollout.advance`, or the worker's, which has pauses


class Fork(NamedTuple):
    """A decision, and what came of each candidate that was tried."""

    seen: Observation
    scores: Float32s
    tried: Ints
    costs: Floats  # for each branch and stop, in seconds or as a share of a burst's flowtime
    left: list[SystemGraph]  # the states there, in the same order; none without a critic
    units: Floats  # of the critic's values at each stop


def forks_in(
    played: rollout.Rollout,
    model: Model,
    ppo: Ppo,
    goal: Objective,
    seed: int,
    advance: Advance = rollout.advance,
) -> list[Fork]:
    """Play greedily, and spend up to `ppo.effort` decisions on branches for each one."""
    s, rng, forks = played.start(actor_of(model)), np.random.default_rng(seed), list[Fork]()
    spare, arrivals = rollout.branch(s), s.arrays["arrivals"][: s.run.arrivals]
    # Once arrivals have stopped, a pool is unlike one that goes on.
    is_stream = goal == "flowtime" and np.ptp(arrivals["at"]) and ppo.focus != "bursts"
    until = arrivals["at"][-1] if is_stream and len(arrivals) > _MOST_IN_A_BURST else inf
    least_gap, decision = arrivals["task_count"].sum() / ppo.steps, Decision(s)
    due, wait = 0.0, rng.exponential()  # in decisions, and in stakes
    sifts = ppo.sifted and s.pool.hold
    eagerness = 20 if ppo.focus == "bursts" else 1  # A burst takes longer to draw than to play.
    s.policy.pauses = s.policy.observes = True
    while len(forks) < ppo.steps and advance(s, until):
        wait -= eagerness * _stake(s, model.temperature, due, 0.15 if sifts else 0.05)
        if wait <= 0:
            tried = _worth_trying(decision, model.temperature, rng, ppo.focus)
            wait = rng.exponential()
            if len(tried) == 1:
                continue
            if sifts and len({_placed_after(s, one, spare, advance) for one in tried}) == 1:
                continue
            fork, decisions = _branch_out(decision, tried, spare, ppo, goal, advance)
            forks.append(fork)
            due += max((decisions + _BRANCH_OVERHEAD * len(tried)) / ppo.effort, least_gap)
    return forks


@entry
def _stake(s: State, temperature: float, due: float, planned: float) -> float:
    """How often such a decision should branch: more for a long task, and never without doubt.

    `planned` is the weight of one in which no likely candidate starts the task now.
    """
    if s.run.decisions + s.call.placed < due:
        return 0.0
    lowest, total = inf, 0.0
    for c in range(s.call.candidates):
        lowest = min(lowest, float(s.scores[c]))
    for c in range(s.call.candidates):
        total += exp((lowest - s.scores[c]) / temperature)
    if not isfinite(total):
        return inf  # so that it is looked at, and refused
    likely, start, soonest, latest = 0, inf, inf, -inf
    for c in range(s.call.candidates):
        if exp((lowest - s.scores[c]) / temperature) > _LEAST_CHANCE * total:
            offer = s.offers[s.candidates[c]]
            likely, start = likely + 1, min(start, offer.start)
            soonest, latest = min(soonest, offer.finish), max(latest, offer.finish)
    stake = min(0.02 + 4 * (latest - start) / time_unit(s), 3.0) if likely > 1 else 0.0
    # Such branches mostly end alike.
    is_tie, is_only_planned = soonest == latest, s.pool.hold and start > s.pool.now
    return stake * (0.4 if is_tie else 1.0) * (planned if is_only_planned else 1.0)


def _worth_trying(
    decision: Decision, temperature: float, rng: np.random.Generator, focus: Focus
) -> Ints:
    """The best candidate and a few likely ones. For sizes, each has a size of its own."""
    scores = finite_scores(decision).astype(np.float64)
    chances = np.exp((scores.min() - scores) / temperature)
    likely = np.flatnonzero(chances > _LEAST_CHANCE * chances.sum())
    turns = rng.exponential(size=len(likely)) / chances[likely] * (likely != scores.argmin())
    ranked = likely[turns.argsort()]
    if focus == "sizes":
        sizes = np.maximum(decision.candidates[ranked], decision.state.call.offers - 1)
        ranked = ranked[np.sort(np.unique(sizes, return_index=True)[1])]
    return np.array(ranked[:MOST_BRANCHES], np.int64)


def _take(s: State, candidate: int, branch: State) -> None:
    branch.become(s)
    branch.policy.pauses = branch.policy.observes = False
    Decision(branch).take(candidate)


def _placed_after(s: State, candidate: int, branch: State, advance: Advance) -> bytes:
    """What runs where once the call has ended. A plan for a task that waits leaves no trace."""
    _take(s, candidate, branch)
    advance(branch, s.pool.now)
    rows = np.sort(branch.arrays["running"]["row"][: branch.run.running])
    tasks = branch.arrays["tasks"]
    return np.array([rows, *(tasks[name][rows] for name in ("machine", "cpu", "memory"))]).tobytes()


def _branch_out(
    decision: Decision, tried: Ints, branch: State, ppo: Ppo, goal: Objective, advance: Advance
) -> tuple[Fork, int]:
    s, costs, left, units, decisions = decision.state, [], [], [], 0
    now, finishes = s.pool.now, decision.offers["finish"][decision.candidates[tried]]
    horizon = max(ppo.horizon * time_unit(s), (finishes.max() - now) / 2)
    if ppo.focus == "bursts":
        horizon = _TO_THE_END * time_unit(s)
    for candidate in tried:
        _take(s, candidate, branch)
        if ppo.handover < 1:
            advance(branch, now + ppo.handover * horizon)
            branch.policy.is_actor = False
        if goal == "makespan":
            advance(branch, inf)
            costs += [branch.run.last_end] * len(STOPS)
        for at in (now + stop * horizon for stop in STOPS if goal == "flowtime"):
            advance(branch, at)
            delay, flowtimes, waited, _ = charges(branch, at)
            costs.append(delay if ppo.reward == "dense" else flowtimes + waited)
            if ppo.discount:
                left.append(system_graph(branch, at, ppo.critic_nodes))
                units.append(time_unit(branch))
        decisions += int(branch.run.decisions - s.run.decisions)
        # Or the next branch would have to lengthen its tables again.
        if branch.pool.task_room > s.pool.task_room or branch.pool.link_room > s.pool.link_room:
            s.make_room(branch.pool.tasks - s.pool.tasks, branch.pool.links - s.pool.links)
    table = np.reshape(costs, (len(tried), len(STOPS)))
    if ppo.focus == "bursts" and goal == "flowtime":  # so that those of all bursts compare
        table = table / (flowtimes or 1.0)
    found = table - table.mean(axis=0), left, np.array(units[: len(STOPS)] or [0.0] * len(STOPS))
    return Fork(decision.observation(), decision.scores, tried, *found), decisions


compile_entries()
