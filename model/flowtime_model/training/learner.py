"""The interface between a training run and the learner of each of its stages."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple, Protocol

import numpy as np

from flowtime_model.model_file import Model
from flowtime_model.scenario import Objective, Scenarios
from flowtime_model.training.validation import Validation
from flowtime_planner.actor.layout import MAX_CANDIDATES
from flowtime_planner.tables.rows import Float32s

State = dict[str, Float32s]
Figures = dict[str, float]

COLDEST, HOTTEST = 1e-5, 1e3


class Learner(Protocol):
    """A round depends on nothing but the state and its number, which counts from 0."""

    @property
    def model(self) -> Model: ...

    def learn(self, round: int) -> Figures: ...

    def state(self) -> State: ...

    def restore(self, state: State, rounds_done: int) -> None: ...


class StageContext(NamedTuple):
    """What the run gives to a stage's learner."""

    scenarios: Scenarios
    validation: Validation
    objective: Objective
    executor: Executor
    seed: int  # the stage's own

    def rng(self, round: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, round, 0])

    def seeds(self, round: int, count: int) -> list[int]:
        """Seeds for the round's scenarios. All are higher than any validation scenario's."""
        rng = np.random.default_rng([self.seed, round, 1])
        return [int(seed) for seed in rng.integers(2**32, 2**62, count)]


def softmax(scores: Sequence[Float32s], temperature: float) -> Float32s:
    """One row for each decision's scores, with zeros past its last candidate."""
    return _softmax(_regrets(scores), temperature)


def temperature_for(scores: Sequence[Float32s], entropy: float) -> float:
    """The temperature at which draws from these decisions' scores have this mean entropy."""
    regrets, low, high = _regrets(scores), COLDEST, HOTTEST
    for _ in range(16):
        middle = (low * high) ** 0.5
        chances = _softmax(regrets, middle)
        found = -(chances * np.log(chances + 1e-30)).sum(axis=1).mean()
        low, high = (middle, high) if found < entropy else (low, middle)
    return low


def _regrets(scores: Sequence[Float32s]) -> Float32s:
    regrets = np.full((len(scores), MAX_CANDIDATES), np.inf, np.float32)
    for row, decision in zip(regrets, scores, strict=True):
        row[: len(decision)] = decision - decision.min()
    return regrets


def _softmax(regrets: Float32s, temperature: float) -> Float32s:
    shares = np.exp(-regrets / np.float32(temperature))
    chances: Float32s = shares / shares.sum(axis=1, keepdims=True)
    return chances
