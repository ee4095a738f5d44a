"""Each kind of stage, and its hyperparameters. docs/training.md describes them."""

from dataclasses import dataclass
from typing import Literal

from flowtime_model.system_graph import NODES
from flowtime_model.training.evolution import EvolutionSettings
from flowtime_model.training.rewards import Reward


@dataclass(frozen=True)
class Stage:
    rounds: int = 1
    validate_every: int = 1
    keep: Literal["best", "last"] = "best"


@dataclass(frozen=True)
class Imitate(Stage):
    rounds: int = 6
    teacher: str = "slack"  # a rule, or a model file
    entropy: float = 0.3  # of the labels, on average; at 0 only the teacher's pick counts
    graph: bool = True  # without it, the GAT layers stay as they are
    scenarios: int = 16  # in each round
    steps: int = 1500  # the most decisions in each scenario
    stride: int = 4  # one decision in this many is kept, since neighbours are much alike
    epochs: int = 6
    batch: int = 128
    learning_rate: float = 0.005


@dataclass(frozen=True)
class Evolve(Stage, EvolutionSettings):
    rounds: int = 200  # generations
    validate_every: int = 25


@dataclass(frozen=True)
class Ppo(Stage):
    rounds: int = 30
    validate_every: int = 3
    reward: Reward = "dense"
    scenarios: int = 8
    steps: int = 1024
    entropy: float = 0.3  # the temperature is set to give this at the start; 0 leaves it alone
    entropy_weight: float = 0.0
    discount: float = 0.99
    decay: float = 0.9  # GAE's lambda
    clip: float = 0.2
    max_kl: float = 0.03  # a round's actor stops after an epoch above this
    warm_up: int = 1  # rounds in which only the critic learns
    epochs: int = 4
    critic_epochs: int = 2
    critic_nodes: int = NODES
    batch: int = 256
    learning_rate: float = 0.0003
    critic_learning_rate: float = 0.002


@dataclass(frozen=True)
class Dqn(Stage):
    rounds: int = 60
    validate_every: int = 3
    reward: Reward = "dense"
    scenarios: int = 8
    steps: int = 512
    epsilon: float = 0.05  # the chance of a random machine, which falls to this from 1
    epsilon_rounds: int = 5  # over this many rounds
    discount: float = 0.9
    lookahead: int = 1  # rewards summed before the target network is asked
    buffer_rounds: int = 10  # the replay buffer holds this many rounds' decisions
    updates: int = 200  # in each round
    target_every: int = 100  # updates between copies to the target network
    averaged: int = 200  # the model is a fading mean over about this many updates
    margin: float = 0.0  # by which the starting model's pick is pressed to lead; 0 ignores it
    batch: int = 128
    learning_rate: float = 0.002


@dataclass(frozen=True)
class Calibrate(Stage):
    rounds: int = 9  # each halves the range of temperatures
    validate_every: int = 1000
    keep: Literal["best", "last"] = "last"
    cost: float = 0.0015  # the share by which exploring may be worse than not
    scenarios: int = 96


KINDS: dict[str, type[Stage]] = {
    kind.__name__.lower(): kind for kind in (Imitate, Evolve, Ppo, Dqn, Calibrate)
}


def kind_of(stage: Stage) -> str:
    return type(stage).__name__.lower()
