"""Evolution strategies on the actor's linear layer, which has one weight for each feature.

Each trial changes all of those weights at random, and plays the change and its opposite on one
scenario. With so few weights, a hundred trials find what a pool needs. It needs no torch.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model
from flowtime_model.online.playing import cost_of, rollout_from, watch
from flowtime_model.online.scenarios import PoolScenarios
from flowtime_model.online.slices import Slices
from flowtime_planner.actor.layout import CANDIDATE_FEATURES, tensors_of
from flowtime_planner.tables.rows import Float32s, Floats

_TRIALS = 16  # in a generation
_AVERAGED = 3  # The candidate is a fading mean over about this many generations.
# These two are shares of the usual gap between the scores of the two best candidates.
_TRIAL_SIZE = 0.1
_STEP_SIZE = 0.006  # for each trial
_SMALL_DIFFERENCE = 0.003  # of the cost. Smaller ones move the weights less, however clear.

_DECISIONS_WATCHED = 2000
_UNUSED, _FAINT = 0.01, 0.1  # spreads of a feature: it is left alone, or amplified no further
_FIRST_SEED = 2**40  # past any of PPO's


class LinearEvolution:
    """Holds the candidate's weights, which PPO changes too."""

    def __init__(self, start: Model, slices: Slices) -> None:
        self._start, self._slices = start, slices
        self.generation = 0
        self.weights, self.average = start.weights.copy(), start.weights.copy()
        self._units: tuple[PoolScenarios, Floats] | None = None

    @property
    def model(self) -> Model:
        return replace(self._start, weights=self.average.copy())

    def step(self, scenarios: PoolScenarios) -> None:
        """Run one generation."""
        first = _FIRST_SEED + self.generation * _TRIALS
        if self._units is None or self._units[0] is not scenarios:
            self._units = scenarios, self._measure_units(scenarios, first)
        signs = np.random.default_rng(first).choice([-1, 1], (_TRIALS, CANDIDATE_FEATURES))
        changes, differences = signs * self._units[1], np.zeros(_TRIALS)
        for trial, change in enumerate(_TRIAL_SIZE * changes):
            rollout = rollout_from(scenarios, first + trial)
            more, less = (
                cost_of(rollout, actor_of(replace(self._start, weights=weights)), self._slices)
                for weights in (self._changed(change), self._changed(-change))
            )
            differences[trial] = np.log(more / less) if more > 0 and less > 0 else 0.0
        spread = np.hypot(np.sqrt(np.mean(differences**2)), _SMALL_DIFFERENCE)
        self.weights = self._changed(-_STEP_SIZE * differences @ changes / spread)
        self.average += (self.weights - self.average) / _AVERAGED
        self.generation += 1

    def state(self) -> dict[str, Float32s]:
        generation = np.array([self.generation], np.float32)
        return {"generation": generation, "weights": self.weights, "average": self.average}

    def restore(self, state: dict[str, Float32s]) -> None:
        self.generation = int(state["generation"][0])
        self.weights, self.average = state["weights"].copy(), state["average"].copy()

    def _changed(self, change: Floats) -> Float32s:
        weights = self.weights.copy()
        tensors_of(weights)["skip.weight"][0] += change.astype(np.float32)
        return weights

    def _measure_units(self, scenarios: PoolScenarios, seed: int) -> Floats:
        """For each weight, the change that would about close the gap between the two best."""
        squares, gaps, total = np.zeros(CANDIDATE_FEATURES), 0.0, 0.0
        decisions = watch(rollout_from(scenarios, seed), actor_of(self.model), self._slices)
        for decision in islice(decisions, _DECISIONS_WATCHED):
            scores, s = decision.scores, decision.state
            if not s.call.runtime:
                continue
            best, second = np.argsort(scores)[:2]
            own = decision.observation().own[:, :CANDIDATE_FEATURES]
            stake = s.call.runtime / max(s.pool.typical_path, s.call.runtime / 2)
            squares += stake * (own[best] - own[second]) ** 2
            gaps, total = gaps + stake * float(scores[second] - scores[best]), total + stake
        spreads, gap = np.sqrt(squares / (total or 1.0)), gaps / total if gaps else 1.0
        return np.where(spreads > _UNUSED, gap / np.maximum(spreads, _FAINT), 0.0)
