"""How good a model is on scenarios that it was not trained on."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from flowtime_model.actor import actor_of
from flowtime_model.batch.bound import least_makespan
from flowtime_model.model_file import Model
from flowtime_model.rollouts import cost_of, rollout_of
from flowtime_model.scenario import Objective, Scenarios
from flowtime_planner.policy import RULES
from flowtime_simulator.results import lower_bound

_RULES: dict[Objective, tuple[str, ...]] = {"flowtime": ("slack",), "makespan": ("slack", "heft")}


class Validation:
    """Measures models by geometric means, so that no one scenario's scale dominates."""

    def __init__(
        self, scenarios: Scenarios, count: int, objective: Objective, executor: Executor
    ) -> None:
        self.scenarios = scenarios
        self.seeds = range(count)
        self._objective, self._executor = objective, executor

    def cost(self, model: Model) -> float:
        measure = partial(_model_cost, self.scenarios, replace(model, critic={}), self._objective)
        return geometric_mean(self._executor.map(measure, self.seeds))

    @cached_property
    def baselines(self) -> dict[str, float]:
        """The rules' costs and the lower bound, on the same scenarios."""
        measure = partial(_baselines, self.scenarios, self._objective)
        rows = list(self._executor.map(measure, self.seeds))
        return {name: geometric_mean(row[name] for row in rows) for name in rows[0]}


def geometric_mean(costs: Iterable[float]) -> float:
    return float(np.exp(np.log(np.maximum(list(costs), 1e-12)).mean()))


def _model_cost(scenarios: Scenarios, model: Model, objective: Objective, seed: int) -> float:
    return cost_of(rollout_of(scenarios.draw(seed)), actor_of(model), objective)


def _baselines(scenarios: Scenarios, objective: Objective, seed: int) -> dict[str, float]:
    scenario = scenarios.draw(seed)
    rollout = rollout_of(scenario)
    costs = {rule: cost_of(rollout, RULES[rule], objective) for rule in _RULES[objective]}
    if objective == "makespan":
        return costs | {"lower_bound": least_makespan(scenario.trace, scenario.fleet)}
    return costs | {"lower_bound": lower_bound(scenario.trace, scenario.fleet)}
