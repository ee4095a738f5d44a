"""What an operator can set of the online loop."""

import math
from dataclasses import dataclass, fields

_MAY_BE_ZERO = frozenset({"critic_warm_up", "windows", "generations", "entropy_weight"})


@dataclass(frozen=True)
class OnlineSettings:
    # PPO, as in Algorithm 2 of the GOODRL paper, on branches from the pool's live state.
    window: int = 128  # decisions that branch, for one update
    discount: float = 0.99  # of the critic's value where a branch stops
    batch: int = 256
    clip: float = 0.4
    entropy_weight: float = 0.0
    actor_learning_rate: float = 0.015
    critic_learning_rate: float = 1e-3
    critic_epochs: int = 4  # for each one of the actor
    critic_warm_up: int = 1  # windows in which only the critic learns
    gradient_control: bool = True
    gradient_limit: float = 0.15  # on the mean of the tensors' norms

    # A round: PPO, then evolution strategies, and then the gate.
    round_decisions: int = 3000  # new decisions that start one
    windows: int = 1
    generations: int = 8  # at 0, PPO is the only learner
    recent_workflows: int = 300
    scenario_tasks: int = 1000  # for each 50 slots of the pool; twice as many at the gate
    gate_scenarios: int = 32

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is not bool):
            value, may_be_zero = getattr(self, name), name in _MAY_BE_ZERO
            if not 0 <= value < math.inf or not (value or may_be_zero):
                raise ValueError(f"{name} must be {'0 or more' if may_be_zero else 'above 0'}")
        if self.discount > 1:
            raise ValueError("discount must be at most 1")
        if self.gate_scenarios < 8:
            raise ValueError("gate_scenarios must be at least 8")
