"""What DQN keeps of each decision of an exploring run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from flowtime_model.actor import actor_of
from flowtime_model.model_file import BadModelError, Model
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Objective, Scenario, Scenarios
from flowtime_model.system_graph import time_unit
from flowtime_model.training.costs import Reward, cost_so_far
from flowtime_planner.policy import Planner
from flowtime_planner.schedule.decision import Decision, Observation
from flowtime_planner.simulate import rollout
from flowtime_planner.tables.rows import Float32s


@dataclass(slots=True)
class Step:
    seen: Observation
    action: int  # a place among `seen.rows`
    reward: float = 0.0  # of this decision, and of all that happens until the next


class Trajectory(NamedTuple):
    steps: Sequence[Step]
    following: Step | None  # the decision at the cut-off, or None if the run came to its end


@dataclass(frozen=True)
class Recording:
    reward: Reward = "dense"
    objective: Objective = "flowtime"
    max_steps: int | None = None
    epsilon: float = 0.0  # the chance of any candidate, in place of the best


def record(scenario: Scenario, model: Model, recording: Recording, seed: int) -> Trajectory:
    """Play the scenario with an exploring model, and record each decision and its reward."""
    s = rollout_of(scenario).start(actor_of(model))
    rng, steps, paid = np.random.default_rng(seed), list[Step](), 0.0

    def charge_last_step() -> None:
        nonlocal paid
        before, paid = paid, cost_so_far(s, s.pool.now, recording.reward, recording.objective)
        if steps and paid != before:
            # Workflows that were all said to take no time give no unit but the cost itself.
            steps[-1].reward = (before - paid) / max(time_unit(s), abs(paid - before) / 1e3)

    for decision in rollout.decisions(s):
        charge_last_step()
        scores, is_random = finite_scores(decision), rng.random() < recording.epsilon
        action = rng.integers(len(scores)) if is_random else scores.argmin()
        step = Step(decision.observation(), int(action))
        if len(steps) == recording.max_steps:
            return Trajectory(steps, step)
        steps.append(step)
        decision.take(step.action)
    charge_last_step()
    return Trajectory(steps, None)


def record_drawn(scenarios: Scenarios, model: Model, recording: Recording, seed: int) -> Trajectory:
    """Draw the scenario and record it, so that an executor's worker need not be sent it."""
    return record(scenarios.draw(seed), model, recording, seed)


def watch(scenario: Scenario, planner: Planner, max_steps: int) -> Iterator[Decision]:
    return islice(rollout.decisions(rollout_of(scenario).start(planner)), max_steps)


def finite_scores(decision: Decision) -> Float32s:
    if not np.isfinite(scores := decision.scores).all():
        raise BadModelError("the model's scores are not finite; lower the learning rate")
    return scores
