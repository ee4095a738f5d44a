"""Plays a pool's scenarios in slices."""

from collections.abc import Iterator

import numpy as np

from flowtime_core.state.pool import Pool
from flowtime_model.online.scenarios import PoolScenarios
from flowtime_model.online.slices import Slices
from flowtime_planner.policy import Planner
from flowtime_planner.schedule.decision import Decision
from flowtime_planner.simulate.rollout import FutureWorkflow, Rollout


def rollout_from(scenarios: PoolScenarios, seed: int, pool: Pool | None = None) -> Rollout:
    """The scenario of this seed, arriving at `pool` as it is now, or else at the idle pool."""
    pool = pool or scenarios.idle
    future = [FutureWorkflow(pool.now + at, *past) for at, past in scenarios.draw(seed)]
    return Rollout(pool, future)


def cost_of(rollout: Rollout, planner: Planner, slices: Slices) -> float:
    """The mean flowtime of the workflows that arrive, plus their weighted price."""
    slices.advance(s := rollout.start(planner))
    arrivals = s.arrays["arrivals"][: s.run.arrivals]
    flowtimes = s.arrays["ends"][arrivals["outcome"]] - arrivals["at"]
    return float(np.nanmean(flowtimes) + s.pool.cost_weight * s.run.cost / len(arrivals))


def watch(rollout: Rollout, planner: Planner, slices: Slices) -> Iterator[Decision]:
    """Play, and give each decision in which the actor has a choice."""
    s = rollout.start(planner)
    s.policy.pauses = s.policy.observes = True
    decision = Decision(s)
    while slices.advance(s):
        if decision.by_actor and len(decision.scores) > 1:
            yield decision
