"""Evolution strategies on paired traces: try a change and its opposite on the same scenario.

Nearly all of a run's flowtime is decided by its trace, and pairing cancels that. It needs no torch.
"""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model
from flowtime_model.rollouts import cost_of, rollout_of
from flowtime_model.scenario import Scenarios
from flowtime_model.training.directions import Directions, contests_in, directions_for
from flowtime_model.training.stages import Evolve
from flowtime_planner.actor.layout import HEAD_WEIGHTS, WEIGHT_COUNT
from flowtime_planner.tables.rows import Float32s

# Differences below this share of the cost count as small, however alike a scenario's runs are.
_SMALL_DIFFERENCE = 0.003
_MOMENTUM = 0.8
_GENERATIONS_WATCHED = 3  # as many scenarios as these have are watched, to find the directions


class Evolution:
    """Runs evolution strategies. A seed gives the same weights on any executor, or with none."""

    def __init__(self, start: Model, settings: Evolve, executor: Executor | None = None) -> None:
        self.settings = settings
        self._start = start
        self._map = map if executor is None else executor.map
        self.generation = 0
        self.weights = start.weights.copy()
        self.average = start.weights.copy()
        self.momentum = np.zeros(WEIGHT_COUNT, np.float32)
        self._directions: Directions | None = None

    @property
    def model(self) -> Model:
        return replace(self._start, weights=self.average.copy())

    def step(self, scenarios: Scenarios) -> float:
        """Run one generation, and return the mean share by which the runs of a pair differed."""
        settings = self.settings
        first = (settings.seed << 32) + self.generation * settings.scenarios
        centre = replace(self._start, weights=self.weights, critic={})
        if self._directions is None:
            watched = range(first, first + _GENERATIONS_WATCHED * settings.scenarios)
            contests = self._map(partial(contests_in, scenarios, centre), watched)
            self._directions = directions_for(list(contests))
        probe = partial(_probe, centre, self._directions, scenarios, settings)
        slopes, spreads = zip(
            *self._map(probe, range(first, first + settings.scenarios)), strict=True
        )
        slope = np.sum(slopes, axis=0) / np.sqrt(settings.scenarios * settings.pairs)
        self.momentum = (_MOMENTUM * self.momentum + (1 - _MOMENTUM) * slope).astype(np.float32)
        self.weights = self.weights - np.float32(settings.learning_rate) * self.momentum
        self.generation += 1
        self.average += (self.weights - self.average) / min(self.generation, settings.averaged)
        return float(np.mean(spreads))

    def state(self) -> dict[str, Float32s]:
        """What `restore` needs to carry on as if never stopped."""
        generation = np.array([self.generation], np.float32)
        arrays = {"weights": self.weights, "average": self.average, "momentum": self.momentum}
        directions = {} if self._directions is None else self._directions._asdict()
        return {"generation": generation, **arrays, **directions}

    def restore(self, state: dict[str, Float32s], rounds_done: int = 0) -> None:
        self.generation = int(state["generation"][0])
        self.weights, self.average, self.momentum = (
            state[name].copy() for name in ("weights", "average", "momentum")
        )
        if "mean" in state:
            self._directions = Directions(*(state[name] for name in Directions._fields))


def _probe(
    centre: Model,
    directions: Directions,
    scenarios: Scenarios,
    settings: Evolve,
    seed: int,
) -> tuple[Float32s, float]:
    """The direction in which this scenario's cost rises, with about unit variance for each pair."""
    rollout = rollout_of(scenarios.draw(seed))
    noise = np.random.default_rng(seed).standard_normal((settings.pairs, WEIGHT_COUNT), np.float32)
    changes = np.array([directions.shaped(one) for one in noise])
    if not settings.graph:
        changes[:, HEAD_WEIGHTS:] = 0
    differences = np.zeros(settings.pairs, np.float32)
    for pair, change in enumerate(np.float32(settings.sigma) * changes):
        more, less = (
            cost_of(rollout, actor_of(replace(centre, weights=weights)), settings.objective)
            for weights in (centre.weights + change, centre.weights - change)
        )
        differences[pair] = np.log(more / less) if more > 0 and less > 0 else 0.0
    spread = float(np.sqrt(np.mean(differences**2)))
    direction = differences @ changes / np.float32(np.hypot(spread, _SMALL_DIFFERENCE))
    return direction.astype(np.float32, copy=False), spread
