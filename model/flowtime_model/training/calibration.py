"""Find the highest temperature at which exploring costs no more than a stated share."""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model
from flowtime_model.rollouts import cost_of, rollout_of
from flowtime_model.scenario import Objective, Scenarios
from flowtime_model.training.learner import COLDEST, HOTTEST, Figures, StageContext, State
from flowtime_model.training.stages import Calibrate
from flowtime_model.training.validation import geometric_mean
from flowtime_planner.actor.layout import tensors_of


class Calibration:
    """Bisects the temperature. The model has the lowest one until a higher one proves cheap."""

    def __init__(self, start: Model, stage: Calibrate, context: StageContext) -> None:
        self._start, self._stage, self._context = start, stage, context
        self._range = np.array([COLDEST, HOTTEST], np.float32)

    @property
    def model(self) -> Model:
        return with_small_scores(replace(self._start, temperature=float(self._range[0])))

    def learn(self, round: int) -> Figures:
        tried = float(np.sqrt(self._range.prod()))
        extra = self._cost(tried) / self._greedy_cost - 1
        self._range[int(extra > self._stage.cost)] = tried
        return {"tried": tried, "exploring_cost": extra, "temperature": float(self._range[0])}

    def state(self) -> State:
        return {"range": self._range.copy()}

    def restore(self, state: State, rounds_done: int) -> None:
        self._range = state["range"].copy()

    @cached_property
    def _greedy_cost(self) -> float:
        return self._cost(None)

    def _cost(self, temperature: float | None) -> float:
        # The checkpoint was chosen for its luck on the first seeds, which exploring would undo.
        validation, model = self._context.validation, replace(self._start, critic={})
        seeds = range(2**31, 2**31 + self._stage.scenarios)
        run = partial(_cost, validation.scenarios, model, self._context.objective, temperature)
        return geometric_mean(self._context.executor.map(run, seeds))


def with_small_scores(model: Model) -> Model:
    """Evolution inflates the scores, and float32 then keeps few of their decimals.

    Dividing them and the temperature by a power of two is exact, so no decision changes.
    """
    shrink = 2.0 ** -max(0, math.ceil(math.log2(model.temperature)))
    weights = model.weights.copy()
    for name in ("out.weight", "out.bias", "skip.weight"):
        tensors_of(weights)[name][:] *= shrink
    return replace(model, weights=weights, temperature=model.temperature * shrink)


def _cost(
    scenarios: Scenarios, model: Model, objective: Objective, temperature: float | None, seed: int
) -> float:
    scenario = scenarios.draw(seed)
    has_capacities = any(machine.capacity for machine in scenario.fleet)
    rollout = rollout_of(scenario if has_capacities else scenario._replace(dispatch="queue"))
    if temperature is None:
        return cost_of(rollout, actor_of(model), objective)
    return cost_of(rollout, actor_of(replace(model, temperature=temperature)), objective, seed)
