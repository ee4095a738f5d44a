"""Each kind of stage, and its hyperparameters. docs/training.md describes them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from flowtime_model.scenario import Focus, Objective
from flowtime_model.system_graph import MAX_NODES, NODES
from flowtime_model.training.costs import Reward

# The ranges are checked when a recipe is read.
Count = Annotated[int, Meta(ge=1, le=1_000_000)]
CountOrZero = Annotated[int, Meta(ge=0, le=1_000_000)]
SmallCount = Annotated[int, Meta(ge=1, le=1000)]
Amount = Annotated[float, Meta(ge=0, le=10)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]


@dataclass(frozen=True)
class Stage:
    rounds: Count = 1
    validate_every: Count = 1
    keep: Literal["best", "last"] = "best"


@dataclass(frozen=True)
class Imitate(Stage):
    rounds: Count = 6
    teacher: str = "slack"  # a rule, or a model file
    entropy: Amount = 0.3  # of the labels, on average; at 0 only the teacher's pick counts
    graph: bool = True  # without it, the GAT layers stay as they are
    scenarios: Count = 16  # in each round
    steps: Count = 1500  # the most decisions in each scenario
    stride: Count = 4  # one decision in this many is kept, since neighbours are much alike
    epochs: Count = 6
    batch: Count = 128
    learning_rate: Amount = 0.005


@dataclass(frozen=True)
class Evolve(Stage):
    rounds: Count = 200  # generations
    validate_every: Count = 25
    scenarios: Count = 8  # in each generation
    pairs: SmallCount = 4  # of opposite changes, on each scenario
    sigma: Amount = 0.06  # the size of a trial change
    learning_rate: Amount = 0.01  # the size of a generation's step, on the same scale
    averaged: Count = 30  # the model is a fading mean over about this many generations
    graph: bool = True  # without it, the GAT layers stay as they are
    objective: Objective = "flowtime"
    seed: Seed = 0


@dataclass(frozen=True)
class Ppo(Stage):
    rounds: Count = 30
    validate_every: Count = 3
    reward: Reward = "dense"
    scenarios: Count = 8
    shrunk: Fraction = 0.0  # the share of them that is moved to a few machines
    focus: Focus = "all"  # learn in one situation, and change no decision outside it
    caution: Annotated[float, Meta(ge=0, le=100)] = 0.0  # a new pool's losses count this much more
    steps: Count = 1024  # the most decisions that branch, in each scenario
    effort: Count = 60  # decisions played on branches, for each one of the scenario
    horizon: Amount = 1.0  # typical critical paths for which a branch's cost counts in full
    handover: Fraction = 1.0  # of the horizon, after which `slack` plays a branch on; 1 is never
    sifted: bool = False  # under `hold`, branch only where the choice changes what is placed now
    entropy: Amount = 0.3  # the temperature is set to give this at the start; 0 leaves it alone
    entropy_weight: Amount = 0.0
    anchor: Amount = 0.0  # the weight of the divergence from the model that the stage starts with
    discount: Fraction = 0.99  # of the critic's value where a branch stops; 0 uses no critic
    decay: Fraction = 0.9  # each later stop counts this much less
    graph: bool = True  # without it, the GAT layers stay as they are
    averaged: Count = 1  # the model is a fading mean over about this many rounds
    clip: Fraction = 0.2
    max_kl: Amount = 0.03  # a round's actor stops after an epoch above this
    warm_up: CountOrZero = 1  # rounds in which only the critic learns
    epochs: Count = 4
    critic_epochs: Count = 2
    critic_nodes: Annotated[int, Meta(ge=1, le=MAX_NODES)] = NODES
    batch: Count = 256
    learning_rate: Amount = 0.0003
    critic_learning_rate: Amount = 0.002
    halved_after: CountOrZero = 0  # rounds; twice as many leave a third. 0 keeps the learning rates


@dataclass(frozen=True)
class Dqn(Stage):
    rounds: Count = 60
    validate_every: Count = 3
    reward: Reward = "dense"
    scenarios: Count = 8
    steps: Count = 512
    epsilon: Fraction = 0.05  # the chance of a random machine, which falls to this from 1
    epsilon_rounds: CountOrZero = 5  # over this many rounds
    discount: Fraction = 0.9
    lookahead: Count = 1  # rewards summed before the target network is asked
    buffer_rounds: SmallCount = 10  # the replay buffer holds this many rounds' decisions
    updates: Count = 200  # in each round
    target_every: Count = 100  # updates between copies to the target network
    averaged: Count = 200  # the model is a fading mean over about this many updates
    margin: Amount = 0.0  # by which the starting model's pick is pressed to lead; 0 ignores it
    batch: Count = 128
    learning_rate: Amount = 0.002


@dataclass(frozen=True)
class Calibrate(Stage):
    rounds: Count = 9  # each halves the range of temperatures
    validate_every: Count = 1000
    keep: Literal["best", "last"] = "last"
    cost: Fraction = 0.0015  # the share by which exploring may be worse than not
    scenarios: Count = 96


KINDS: dict[str, type[Stage]] = {
    kind.__name__.lower(): kind for kind in (Imitate, Evolve, Ppo, Dqn, Calibrate)
}


def kind_of(stage: Stage) -> str:
    return type(stage).__name__.lower()
